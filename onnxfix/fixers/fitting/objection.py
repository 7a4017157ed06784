"""Why a target cannot take a node."""

from __future__ import annotations

import math
from functools import cached_property

from onnxfix.fixers.fitting.node_forms import Operand, forms_of, main_operand, operands
from onnxfix.graph.contrib import is_onnxruntimes
from onnxfix.graph.dtypes import dtype_text
from onnxfix.graph.index import Index
from onnxfix.graph.patch import Patch, Value
from onnxfix.graph.schemas import is_known_opset
from onnxfix.rewrites.lowering import forms_of as reforms_of
from onnxfix.targets.target import FUNCTIONS, Target

# Parts of the reasons that static sizes can remove.
DYNAMIC, NEEDS_CONSTANT = "dynamic sizes", "needs a constant"
KNOWN_BUG = "has a known bug"  # which strikes only some of the nodes that have its form
_CONTROL = ("If", "Loop", "Scan")
_HAVE_WEIGHTS = ("Conv", "ConvTranspose", "Gather", "Gemm", "MatMul")


class Objector:
    def __init__(self, target: Target, index: Index) -> None:
        self.target, self.index = target, index

    def __call__(self, patch: Patch) -> str | None:
        reason = None if _is_folded_next(patch) else self._reason(patch)
        return reason and f"{self.target.name} {reason}"

    def unwanted_variables(self, patch: Patch) -> list[int]:
        """The positions of the inputs that would have to be constants."""
        forms = self.target.forms.get(patch.op, ())
        names = {form.removesuffix("=data") for form in forms if form.endswith("=data")}
        names.update(self.target.constants.get(patch.op, ()))
        positions = [at for at, value in enumerate(patch.inputs) if value]
        given = zip(positions, operands(patch), strict=False)
        return [at for at, operand in given if operand.is_variable and operand.name in names]

    def _reason(self, patch: Patch) -> str | None:
        target = self.target
        if patch.callee:
            return None if target.has(FUNCTIONS) else "has no local functions"
        if not target.has(patch.op):
            return f"lacks {patch.op}"
        if self._is_foreign(patch):
            return f"has no {patch.op} in opset {patch.version}"
        low, high = target.versions.get(patch.op, (patch.version, patch.version))
        if not low <= patch.version <= high:
            return f"has {patch.op} only in opsets {low} to {high}"
        given = operands(patch)
        reason = self._types(patch.op, given) or self._rank(given) or self._form(patch, given)
        return reason or self._bug(patch)

    def _is_foreign(self, patch: Patch) -> bool:
        """In the default domain, though not in its opset. onnxruntime has some of its own there."""
        if patch.domain or patch.schema or not is_known_opset("", patch.version):
            return False
        return not (self.target.release and patch.node and is_onnxruntimes(patch.node))

    def _bug(self, patch: Patch) -> str | None:
        workarounds = self.target.workarounds
        if "quantized_constants" in workarounds and self._is_quantized_constant(patch):
            return f"{KNOWN_BUG} with a quantized constant that is no weight"
        if "lone_erf" in workarounds and patch.op == "Erf" and not _is_in_gelu(patch):
            return "has Erf only within a Gelu"
        named = (form.form for form in reforms_of(patch) if form.form in workarounds)
        return next((f"{KNOWN_BUG} with this form of {patch.op} ({name})" for name in named), None)

    def _is_quantized_constant(self, patch: Patch) -> bool:
        if patch.op not in ("QuantizeLinear", "DequantizeLinear"):
            return False
        # Within a rewrite, another form of the same node is no cure.
        node = patch.node or patch.builder.attempts[0].patch.node
        if node is None or node.op != patch.op or not patch.required().is_constant:
            return False
        return not self._read_by_no_layer.isdisjoint(node.outputs)

    @cached_property
    def _read_by_no_layer(self) -> set[str]:
        others = (node for node in self.index.nodes() if node.op not in _HAVE_WEIGHTS)
        return {name for node in others for name in node.inputs}

    def _types(self, op: str, given: list[Operand]) -> str | None:
        has_sequence = any("sequence" in operand.fact.wrap for operand in given)
        if op in _CONTROL and has_sequence and not self.target.has("SequenceInsert"):
            return "has no sequences"
        has = self.target.element_types
        for operand in given:
            dtype = operand.fact.dtype
            if has is not None and dtype and dtype_text(dtype) not in has:
                return f"has no type {dtype_text(dtype)}"
        main, has = main_operand(given), self.target.types.get(op)
        if main and has is not None and main.fact.dtype and dtype_text(main.fact.dtype) not in has:
            return f"has no {op} for {dtype_text(main.fact.dtype)}"
        return None

    def _rank(self, given: list[Operand]) -> str | None:
        limit = self.target.max_rank
        rank = max((len(operand.fact.shape or ()) for operand in given), default=0)
        return f"takes ranks up to {limit}, not {rank}" if limit and rank > limit else None

    def _form(self, patch: Patch, given: list[Operand]) -> str | None:
        for operand in given:
            if operand.is_variable and operand.name in self.target.constants.get(patch.op, ()):
                return f"{NEEDS_CONSTANT} for its input '{operand.name}'"
        refused = self.target.forms.get(patch.op, ())
        words = forms_of(patch, given) if refused else set()
        matches = (form for form in sorted(refused) if words.issuperset(form.split()))
        return next((f"has no {patch.op} with {_in_prose(form)}" for form in matches), None)


def _is_in_gelu(patch: Patch) -> bool:
    """Whether its input is a float, not a dequantized one, divided by the root of 2."""
    scaling = _source(patch.required())
    factor = scaling.numbers(1) if scaling else None
    if not scaling or not factor or scaling.op not in ("Div", "Mul"):
        return False
    before = _source(scaling.required())
    root = 2 ** (0.5 if scaling.op == "Div" else -0.5)
    is_quantized = before is not None and before.op == "DequantizeLinear"
    return math.isclose(factor[0], root, rel_tol=1e-3) and not is_quantized


def _source(value: Value) -> Patch | None:
    producer = value.builder.scope.producer(value.name)
    return value.builder.patch(producer) if producer else value.source


def _in_prose(form: str) -> str:
    words = {"dynamic": DYNAMIC, "empty": "an empty tensor", "varying": "sizes from the data"}
    text = " and ".join(words.get(word, word) for word in form.split())
    return text.replace("!", "no ").replace("=data", " from the data")


def _is_folded_next(patch: Patch) -> bool:
    """A rewrite may use any operator on constants, since the next round makes a constant of it."""
    on_constants = all(value.is_constant for value in filter(None, patch.outputs))
    return patch.node is None and on_constants and patch.op != "DequantizeLinear"
