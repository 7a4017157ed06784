"""Write docs/rules.md from the rules and their examples in models/."""

import difflib
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

import examples
import onnx

import onnxfix
from onnxfix.fixers import RULES
from onnxfix.graph.text import escape_text

PAGE = Path(__file__).parents[1] / "docs" / "rules.md"
HEAD = """# Rules

`make docs` writes this page from the rules and from their examples in `models/`. The rules run in
this order. `onnxfix --explain RULE` prints the same text.

An **error** is invalid or can give wrong results. A **warning** is valid, but real consumers trip
on it. A **note** is tidying. A rule's findings can be milder than the severity given here.
"""


def lines_of(path):
    model = onnx.load(path, load_external_data=False)
    escaped = escape_text(model)
    text = onnx.printer.to_text(model).replace("\\\\x", "\\x")
    for name, original in escaped.items():
        text = text.replace(name, original.decode("latin-1") + " (in Latin-1)")
    return [line.rstrip()[:160] for line in text.splitlines()]


def section(rule, folder):
    source, output, flags = folder / "in.onnx", folder / "out.onnx", examples.flags(rule.name)
    examples.save(rule.name, examples.model(rule.name), source)
    result = onnxfix.fix_file(source, output, **examples.keywords(flags))
    finding = next(finding for finding in result.findings if finding.rule == rule.name)
    if rule.name == "tensor-data":
        diff = ["  float[400] w, with the bytes of 300 elements"]
    else:
        diff = [
            line for line in difflib.ndiff(lines_of(source), lines_of(output)) if line[0] != "?"
        ]
    command = " ".join(filter(None, ["onnxfix in.onnx out.onnx", flags]))
    outcome = "repairs it" if finding.fixed else "leaves it and reports"
    return "\n".join(
        [
            f"## {rule.name}\n\n{rule.explanation}\n\n`{command}` {outcome}:\n",
            f"```text\n{finding.location}: {finding.message}\n```\n",
            "```diff",
            *(line.rstrip() for line in diff),
            "```\n",
        ]
    )


def render():
    table = ["| Rule | Severity | Finds |", "|---|---|---|"]
    table += [f"| [{r.name}](#{r.name}) | {r.severity} | {r.summary} |" for r in RULES.values()]
    sections = []
    for rule in RULES.values():
        with tempfile.TemporaryDirectory() as folder:
            sections.append(section(rule, Path(folder)))
    return "\n".join([HEAD, *table, "", *sections])


if __name__ == "__main__":
    PAGE.write_text(render())
