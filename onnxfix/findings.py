"""What a run reports."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

if TYPE_CHECKING:
    from onnxfix.options import StrPath

Severity = Literal["error", "warning", "note"]
# How close a rewrite's results are: the same bits, the same mathematics in another order, or less.
Grade = Literal["exact", "rounding", "approximate"]
Status = Literal["clean", "fixed", "faulty", "failed"]
Model = TypeVar("Model")


@dataclass(frozen=True, slots=True)
class Finding:
    """One thing that a rule found, and whether it was repaired."""

    rule: str
    severity: Severity
    location: str
    message: str
    fixed: bool = False
    details: dict[str, Any] = field(default_factory=dict)
    grade: Grade = "exact"  # of its repair


@dataclass(frozen=True)
class Verification:
    """The outcome of running the model before and after."""

    status: Literal["passed", "failed", "inconclusive"]
    message: str
    faulty: bool = False  # the model does not run as asked, but the repair did it no harm


@dataclass(frozen=True)
class Result(Generic[Model]):
    """The outcome for one model. Only `fix` sets `model`, so the results of files pickle small."""

    model: Model = field(repr=False)
    findings: list[Finding] = field(default_factory=list)
    input: Path | None = None
    output: Path | None = None  # None unless it was written
    error: str | None = None
    verification: Verification | None = None
    checked: bool = False  # a report only: nothing was repaired
    interface: list[tuple[str, str, str]] = field(default_factory=list)  # what, before, after

    @property
    def status(self) -> Status:
        outcome = self.verification or Verification("passed", "")
        if self.error is not None or (outcome.status == "failed" and not outcome.faulty):
            return "failed"
        faults = ("error", "warning") if self.checked else ("error",)
        if outcome.faulty or any(f.severity in faults and not f.fixed for f in self.findings):
            return "faulty"
        return "fixed" if any(finding.fixed for finding in self.findings) else "clean"

    @property
    def ok(self) -> bool:
        """Whether the command would exit with 0."""
        return self.status in ("clean", "fixed")

    @staticmethod
    def failure(source: StrPath, error: str) -> Result[None]:
        return Result(None, input=Path(source), error=error)


def shape_text(dims: Iterable[object] | None) -> str:
    if dims is None:
        return "[any rank]"
    return f"[{', '.join(map(_dim_text, dims))}]"


def _dim_text(dim: object) -> str:
    if not isinstance(dim, str):
        return "?" if dim is None else str(dim)
    if dim.lstrip("-").isdigit() or not any(map(str.isalnum, dim)):
        return f"'{dim}'"  # a name that would read as a number or as unset
    return dim if len(dim) <= 120 else f"{dim[:117]}..."


def names_text(names: Iterable[object], most: int = 8) -> str:
    quoted = [f"'{name}'" for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def count_text(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
