"""Reports for programs. docs/command.md documents both."""

import json

from onnxfix.findings import Finding, Result
from onnxfix.report.text import printable

_LEVELS = {"error": "error", "warning": "warning", "note": "notice"}


def json_line(result: Result[None], verifying: bool) -> str:
    record: dict[str, object] = {
        "input": result.input and str(result.input),
        "output": result.output and str(result.output),
        "status": result.status,
        "findings": list(map(_record, result.findings)),
        "error": result.error,
    }
    if verifying:
        record["verification"] = result.verification and vars(result.verification)
    return json.dumps(record, default=str)


def _record(finding: Finding) -> dict[str, object]:
    record = {name: getattr(finding, name) for name in finding.__slots__}
    if finding.grade == "exact":
        del record["grade"]
    return record


def github_lines(result: Result[None]) -> list[str]:
    """Workflow commands. What was repaired is a notice, whatever it was before."""
    notes = [
        (
            "notice" if f.fixed else _LEVELS[f.severity],
            f.rule,
            f"{'fixed: ' * f.fixed}{f.location}: {f.message}",
        )
        for f in result.findings
    ]
    if result.error:
        notes.append(("error", "onnxfix", result.error))
    if outcome := result.verification:
        level = {"passed": "notice", "inconclusive": "warning", "failed": "error"}[outcome.status]
        notes.append((level, "verification", f"{outcome.status}: {outcome.message}"))
    file = _escape(str(result.input)).replace(":", "%3A").replace(",", "%2C")
    return [f"::{level} file={file},title={title}::{_escape(text)}" for level, title, text in notes]


def _escape(text: str) -> str:
    return printable(text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A"))
