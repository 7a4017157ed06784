"""What a runtime takes. docs/targets.md describes each field, as the key of a file."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

# Words that stand for many operators, as in --lower.
CONTRIB, FUNCTIONS = "contrib", "functions"
# Those that a rule carries out. All others are the names of forms, as in --lower.
WORKAROUNDS = """dim_names empty_chunk lone_erf narrow_sizes output_sizes padded_twice proven_if
    quantized_constants split_sizes unpaired_quantization""".split()


@dataclass(frozen=True)
class Target:
    name: str = ""
    version: str = ""  # that was measured
    loader: str | None = None  # its key in loaders.LOADERS, if it can run here
    release: str | None = None  # of onnxruntime, as "1.17"
    ir_version: int | None = None
    opset: tuple[int, int] | None = None
    ml_opset: int | None = None
    static: bool = False
    fold: bool = False
    max_rank: int | None = None
    element_types: frozenset[str] | None = None
    operators: frozenset[str] | None = None
    lacks: frozenset[str] = frozenset()
    workarounds: frozenset[str] = frozenset()
    # By operator.
    versions: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    types: Mapping[str, frozenset[str]] = field(default_factory=dict)
    constants: Mapping[str, frozenset[str]] = field(default_factory=dict)
    forms: Mapping[str, frozenset[str]] = field(default_factory=dict)

    def has(self, op: str) -> bool:
        if op in self.lacks or (CONTRIB in self.lacks and op.startswith("com.microsoft.")):
            return False
        return self.operators is None or op in self.operators

    def opset_for(self, ops: Iterable[str], current: int) -> int:
        """The nearest opset in which it has all these operators, or else the nearest it loads."""
        low, high = self.opset or (1, sys.maxsize)
        for first, last in (self.versions[op] for op in sorted(ops) if op in self.versions):
            if max(low, first) <= min(high, last):
                low, high = max(low, first), min(high, last)
        return min(max(current, low), high)

    @property
    def opsets(self) -> dict[str, int]:
        """The highest, by domain."""
        limits = {"": self.opset[1] if self.opset else None, "ai.onnx.ml": self.ml_opset}
        return {domain: limit for domain, limit in limits.items() if limit}

    @property
    def folds(self) -> bool:
        return self.fold or self.static

    @property
    def constant_split(self) -> bool:
        return "split" in self.constants.get("Split", ())

    @property
    def split_sizes(self) -> bool:
        return "split_sizes" in self.workarounds

    @property
    def no_empty_chunk(self) -> bool:
        return "empty_chunk" in self.workarounds

    @property
    def plain_dim_names(self) -> bool:
        return "dim_names" in self.workarounds

    @property
    def static_outputs(self) -> bool:
        return self.static or "output_sizes" in self.workarounds

    @property
    def inline_if(self) -> bool:
        return self.folds or not self.has("If") or "proven_if" in self.workarounds
