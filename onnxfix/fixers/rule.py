"""What a rule is, and what it gets to work with."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeAlias

from onnxfix.findings import Finding, Severity
from onnxfix.graph.checker import find_refusal
from onnxfix.graph.edits import Editor
from onnxfix.graph.index import Index
from onnxfix.graph.patch import Patch
from onnxfix.graph.types import Declared, declared
from onnxfix.options import Options
from onnxfix.shapes import Facts, infer
from onnxfix.shapes.claims import Claim, collect_claims

Repair: TypeAlias = Patch | Callable[[Editor], object]
# What a rule's repairs outdate. A patch that inserts or removes nodes outdates all by itself.
Outdates: TypeAlias = Literal["nothing", "claims", "facts", "index"]


@dataclass(slots=True)
class Fault:
    """A finding as a rule yields it, with its repair if it has one."""

    location: object
    message: str
    repair: Repair | None = None
    severity: Severity | None = None  # where it is not the rule's own
    unsafe: bool = False
    details: dict[str, Any] = field(default_factory=dict)


Faults: TypeAlias = Iterator[Fault]


@dataclass
class Batching:
    """How far `--dynamic-batch` has come, and what a verification needs to know of it."""

    inputs: dict[str, int] = field(default_factory=dict)  # the batch axis of each
    outputs: dict[str, int] = field(default_factory=dict)
    size: int | None = None  # the only one that the original takes
    is_followed: bool = False


class Context:
    """The model in its present state. What is derived from it is computed on first use."""

    def __init__(self, index: Index, options: Options, invalid_text: dict[str, bytes]) -> None:
        self.index, self.options, self.target = index, options, options.runtime
        self.model = index.model
        self.findings: list[Finding] = []
        self.invalid_text = invalid_text  # spelled with escapes until the run ends
        self.original_inputs = self.inputs
        self.disputed: set[str] = set()  # values whose declared type may be the intended one
        self.batching = Batching()
        self.samples: list[dict[str, Any]] = []  # of --inputs

    @property
    def inputs(self) -> dict[str, Declared]:
        return {entry.name: declared(entry.type) for entry in self.model.graph.input}

    @property
    def input_dim_names(self) -> set[str]:
        return {d for kind in self.inputs.values() for d in kind.dims or () if isinstance(d, str)}

    @property
    def scalars(self) -> Collection[str]:
        """The inputs whose empty shape is taken at its word, as a static target does for all."""
        return self.inputs if self.target.static_outputs else self.options.input_shapes

    @cached_property
    def facts(self) -> Facts:
        return infer(self.index, scalars=self.scalars)

    @cached_property
    def claims(self) -> list[Claim]:
        return collect_claims(self.index, self.facts)

    @cached_property
    def refusal(self) -> str | None:
        """Why onnx's full checker refuses the model. Only for rules that run after all repairs."""
        return find_refusal(self.index.weights.weightless(self.model))

    def remaining_errors(self) -> list[Finding]:
        return [f for f in self.findings if f.severity == "error" and not f.fixed]

    def outdate(self, what: Outdates, index: Index) -> None:
        if what == "index" and index is self.index:
            index = Index(self.model, index.weights)
        if what == "facts" or index is not self.index:
            vars(self).pop("facts", None)
        if what != "nothing" or index is not self.index:
            vars(self).pop("claims", None)
        self.index = index


@dataclass(frozen=True)
class Rule:
    name: str
    severity: Severity
    find: Callable[[Context], Faults]
    outdates: Outdates
    repeats: bool  # one repair can bring the next fault to light
    requested: bool  # it carries out an option, so --select does not turn it off

    @property
    def explanation(self) -> str:
        return inspect.getdoc(self.find) or ""

    @property
    def summary(self) -> str:
        return self.explanation.partition("\n")[0]


def rule(
    name: str,
    severity: Severity,
    outdates: Outdates = "nothing",
    repeats: bool = False,
    requested: bool = False,
) -> Callable[[Callable[[Context], Faults]], Rule]:
    """The function's docstring is the rule's explanation, for `--explain` and the docs."""
    return lambda find: Rule(name, severity, find, outdates, repeats, requested)
