"""The report for people."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from onnxfix.findings import Finding, Result, count_text

_COLORS = {"error": 31, "warning": 33, "note": 36, "fixed": 32, "bold": 1, "passed": 32}
_COLORS |= {"failed": 31, "inconclusive": 33}
_SEVERITIES = ("error", "warning", "note")
_SHOWN_FIXED, _SHOWN_OPEN, _SHOWN_CHANGES = 2, 5, 8


def printable(text: object) -> str:
    """Names come from the model, and must not steer the terminal or start a line."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def grade_text(finding: Finding) -> str:
    return "" if finding.grade == "exact" else f" [{finding.grade}]"


@dataclass
class TextReport:
    color: bool = False
    verbose: bool = False
    quiet: bool = False

    def paint(self, text: str, style: str) -> str:
        return f"\x1b[{_COLORS[style]}m{text}\x1b[0m" if self.color else text

    def error(self, message: str) -> str:
        return f"{self.paint('error', 'error')}: {printable(message)}"

    def model(self, result: Result[None], brief: bool = False) -> list[str]:
        """With `brief`, as for one model of many, only the faults that remain are listed."""
        if self.quiet and result.ok:
            return []
        paths = " -> ".join(dict.fromkeys(printable(p) for p in (result.input, result.output) if p))
        findings = [f for f in result.findings if not (self.quiet and f.severity == "note")]
        lines = [f"{self.paint(paths, 'bold')}: {self._verdict(result, findings)}"]
        brief = (brief or self.quiet) and not self.verbose
        if brief:
            findings = [f for f in findings if not f.fixed and f.severity != "note"]
        for group in _grouped(findings):
            lines += self._group(group)
        if result.interface and not brief:
            lines += self._interface(result.interface)
        if outcome := result.verification:
            status = self.paint(outcome.status, outcome.status)
            lines.append(f"  verification {status}: {printable(outcome.message)}")
        return lines

    def _verdict(self, result: Result[None], findings: list[Finding]) -> str:
        if result.status == "failed":
            return self.paint("nothing written", "error")
        left = self._counts([finding for finding in findings if not finding.fixed])
        if result.checked and left:
            fixable = sum(finding.details["fixable"] for finding in findings)
            share = "all" if fixable == len(findings) else fixable or "none"
            return f"{left}; onnxfix can fix {share}"
        parts = []
        if fixed := self._counts([finding for finding in findings if finding.fixed]):
            grades = {finding.grade for finding in result.findings if finding.fixed} - {"exact"}
            inexact = f" [{', '.join(sorted(grades))}]" if grades else ""
            parts.append(f"{self.paint('fixed', 'fixed')} {fixed}{inexact}")
        if left:
            parts.append(f"{left} left")
        return "; ".join(parts) or self.paint("nothing to fix", "fixed")

    def _counts(self, findings: list[Finding]) -> str:
        counts = Counter[str](finding.severity for finding in findings)
        return ", ".join(self.paint(count_text(counts[s], s), s) for s in _SEVERITIES if counts[s])

    def _group(self, findings: Sequence[Finding]) -> list[str]:
        first = findings[0]
        label = self.paint(first.severity, first.severity)
        if first.fixed:
            label = f"{self.paint('fixed', 'fixed')} {label}"
        title = f"  {label} {self.paint(first.rule, 'bold')} ({len(findings)}){grade_text(first)}"
        if first.severity == "note" and not self.verbose:
            lead_in = ", such as" if len(findings) > 1 else ":"
            return [f"{title}{lead_in} {_line(first)}"]
        most = _SHOWN_FIXED if first.fixed else _SHOWN_OPEN
        return [title, *self._listed(list(map(_line, findings)), most)]

    def _interface(self, changes: list[tuple[str, str, str]]) -> list[str]:
        rows = [tuple(map(printable, row)) for row in changes]
        aligned = rows if self.verbose else rows[: _SHOWN_CHANGES + 1]
        widths = [max(len(row[column]) for row in aligned) for column in (0, 1)]
        lines = [f"{what:{widths[0]}}  {old:{widths[1]}} -> {new}" for what, old, new in rows]
        title = f"  {self.paint('inputs and outputs', 'bold')}"
        return [title, *self._listed(lines, _SHOWN_CHANGES)]

    def _listed(self, lines: list[str], most: int) -> list[str]:
        if not self.verbose and len(lines) > most + 1:
            lines = [*lines[:most], f"and {len(lines) - most} more (-v lists them)"]
        return [f"    {line}" for line in lines]

    def summary(self, statuses: Counter[str]) -> str:
        parts = [
            f"{statuses[s]} {s}" for s in ("clean", "fixed", "faulty", "failed") if statuses[s]
        ]
        return f"{count_text(statuses.total(), 'model')}: {', '.join(parts)}"


def _grouped(findings: list[Finding]) -> list[list[Finding]]:
    """By rule. What was repaired comes first, so that what remains is read last."""
    groups = defaultdict(list)
    for f in findings:
        groups[not f.fixed, _SEVERITIES.index(f.severity), f.rule, f.grade].append(f)
    return [groups[key] for key in sorted(groups, key=lambda key: key[:2])]


def _line(finding: Finding) -> str:
    return printable(f"{finding.location}: {finding.message}")
