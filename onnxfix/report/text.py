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
        """With `brief`, as in a batch, only what remains is listed."""
        if self.quiet and result.ok:
            return []
        paths = " -> ".join(dict.fromkeys(printable(p) for p in (result.input, result.output) if p))
        lines = [f"{self.paint(paths, 'bold')}: {self._verdict(result)}"]
        brief = (brief or self.quiet) and not self.verbose
        groups: dict[tuple[bool, int, str], list[Finding]] = defaultdict(list)
        for finding in result.findings:
            if not (brief and (finding.fixed or finding.severity == "note")):
                groups[not finding.fixed, _SEVERITIES.index(finding.severity), finding.rule].append(
                    finding
                )
        for key in sorted(groups, key=lambda key: key[:2]):
            lines += self._group(groups[key])
        if result.interface and not brief:
            lines += self._interface(result.interface)
        if outcome := result.verification:
            status = self.paint(outcome.status, outcome.status)
            lines.append(f"  verification {status}: {printable(outcome.message)}")
        return lines

    def _verdict(self, result: Result[None]) -> str:
        if result.status == "failed":
            return self.paint("nothing written", "error")
        fixed = sum(finding.fixed for finding in result.findings)
        left = Counter[str](finding.severity for finding in result.findings if not finding.fixed)
        counts = ", ".join(self.paint(count_text(left[s], s), s) for s in _SEVERITIES if left[s])
        if result.checked and counts:
            fixable = sum(finding.details["fixable"] for finding in result.findings)
            share = "all" if fixable == left.total() else fixable or "none"
            return f"{counts}; onnxfix can fix {share}"
        done = self.paint(f"{fixed} fixed" if fixed else "nothing to fix", "fixed")
        if not counts:
            return done
        return f"{done}; {counts} left" if fixed else f"{counts} left"

    def _group(self, findings: Sequence[Finding]) -> list[str]:
        first = findings[0]
        label = self.paint(first.severity, first.severity)
        label = f"{self.paint('fixed', 'fixed')} {label}" if first.fixed else label
        most = (
            len(findings)
            if self.verbose
            else _SHOWN_FIXED
            if first.fixed or first.severity == "note"
            else _SHOWN_OPEN
        )
        shown = findings if len(findings) <= most + 1 else findings[:most]
        lines = [f"  {label} {self.paint(first.rule, 'bold')} ({len(findings)})"]
        lines += [
            f"    {printable(f.location)}: {printable(f.message)}"
            + ("" if f.grade == "exact" else f" [{f.grade}]")
            for f in shown
        ]
        return lines + [f"    and {len(findings) - most} more (-v lists them)"] * (
            shown is not findings
        )

    def _interface(self, changes: list[tuple[str, str, str]]) -> list[str]:
        shown = [
            tuple(map(printable, row))
            for row in changes[: None if self.verbose else _SHOWN_CHANGES]
        ]
        widths = [max(len(row[column]) for row in shown) for column in (0, 1)]
        lines = [f"    {what:{widths[0]}}  {old:{widths[1]}} -> {new}" for what, old, new in shown]
        hidden = len(changes) - len(shown)
        return [
            f"  {self.paint('inputs and outputs', 'bold')}",
            *lines,
            *[f"    and {hidden} more"] * bool(hidden),
        ]

    def summary(self, statuses: Counter[str]) -> str:
        parts = [
            f"{statuses[s]} {s}" for s in ("clean", "fixed", "faulty", "failed") if statuses[s]
        ]
        return f"{count_text(statuses.total(), 'model')}: {', '.join(parts)}"
