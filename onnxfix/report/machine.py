"""Reports for programs. docs/command.md documents both."""

import json
from collections import defaultdict
from collections.abc import Iterator

from onnxfix.findings import Finding, Result, Verification
from onnxfix.report.text import grade_text, printable

Annotation = tuple[str, str, str]  # level, title, text


def json_line(result: Result[None], verifying: bool) -> str:
    record: dict[str, object] = {
        "input": result.input and str(result.input),
        "output": result.output and str(result.output),
        "status": result.status,
        "findings": list(map(_record, result.findings)),
        "error": result.error,
    }
    if verifying:
        outcome = result.verification
        record["verification"] = outcome and {"status": outcome.status, "message": outcome.message}
    return json.dumps(record, default=str)


def _record(finding: Finding) -> dict[str, object]:
    record = {name: getattr(finding, name) for name in finding.__slots__}
    if finding.grade == "exact":
        del record["grade"]
    return record


def github_lines(result: Result[None], quiet: bool, verbose: bool) -> list[str]:
    """Workflow commands."""
    annotations = list(_of_findings(result.findings, verbose))
    if result.error:
        annotations.append(("error", "onnxfix", result.error))
    if result.verification:
        annotations.append(_of_verification(result.verification))
    file = _escape(str(result.input or "")).replace(":", "%3A").replace(",", "%2C")
    return [
        f"::{level} file={file},title={title}::{_escape(text)}"
        for level, title, text in annotations
        if not (quiet and level == "notice")
    ]


def _of_findings(findings: list[Finding], verbose: bool) -> Iterator[Annotation]:
    """Notes, and what was repaired, are notices: one for each rule."""
    notices = defaultdict(list)
    for finding in findings:
        text = f"{finding.location}: {finding.message}{grade_text(finding)}"
        if finding.fixed:
            notices[finding.rule].append(f"fixed: {text}")
        elif finding.severity == "note":
            notices[finding.rule].append(text)
        else:
            yield finding.severity, finding.rule, text
    for rule, texts in notices.items():
        if verbose or len(texts) == 1:
            yield from (("notice", rule, text) for text in texts)
        else:
            yield "notice", rule, f"{texts[0]} (and {len(texts) - 1} more)"


def _of_verification(outcome: Verification) -> Annotation:
    level = {"passed": "notice", "inconclusive": "warning", "failed": "error"}[outcome.status]
    text = f"{outcome.status}: {outcome.message}"
    return "error" if outcome.faulty else level, "verification", text


def _escape(text: str) -> str:
    return printable(text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A"))
