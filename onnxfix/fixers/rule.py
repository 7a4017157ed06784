"""What a rule is."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from onnxfix.findings import Grade, Severity
from onnxfix.fixers.context import Context
from onnxfix.graph.editor import Editor
from onnxfix.graph.patch import Patch

__all__ = ["Context", "Fault", "Faults", "Repair", "Rule", "rule"]

Repair: TypeAlias = Patch | list[Patch] | Callable[[Editor], object]


@dataclass(slots=True)
class Fault:
    """A finding as a rule yields it, with its repair if it has one."""

    location: object
    message: str
    repair: Repair | None = None
    severity: Severity | None = None  # where it is not the rule's own
    unsafe: bool = False
    details: dict[str, Any] = field(default_factory=dict)
    grade: Grade = "exact"  # of a repair that is a function; patches know their own


Faults: TypeAlias = Iterator[Fault]


@dataclass(frozen=True)
class Rule:
    name: str
    severity: Severity
    find: Callable[[Context], Faults]
    repeats: bool  # one repair can bring the next fault to light
    requested: bool  # it carries out an option, so --select does not turn it off

    @property
    def explanation(self) -> str:
        return inspect.getdoc(self.find) or ""

    @property
    def summary(self) -> str:
        return self.explanation.partition("\n")[0]


def rule(
    name: str, severity: Severity, *, repeats: bool = False, requested: bool = False
) -> Callable[[Callable[[Context], Faults]], Rule]:
    """The function's docstring is the rule's explanation, for `--explain` and the docs."""
    return lambda find: Rule(name, severity, find, repeats, requested)
