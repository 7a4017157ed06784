"""Write docs/lowerings.md from the registered rewrites and the function bodies of onnx."""

import inspect
from collections import defaultdict
from pathlib import Path

import onnx

from onnxfix.graph.schemas import standard_operators
from onnxfix.rewrites.inline import has_schema_body
from onnxfix.rewrites.lowering import all_rewrites

PAGE = Path(__file__).parents[1] / "docs" / "lowerings.md"
HEAD = """# Lowerings and forms

`make docs` writes this page from the code. A **lowering** writes an operator in others. A **form**
keeps the operator and says the same in another way. `--lower` takes the name of either, and
`--opset` and `--target` use them where they need to.

| Grade | Meaning |
|---|---|
| exact | the same bits, except that a zero may change its sign |
| rounding | the same mathematics in another order, or one step of a quantized output |
| approximate | anything else; it needs `--unsafe-fixes` |

A rewrite has the grade in its row unless its note says otherwise. Sizes stay dynamic unless it asks
for fixed ones, and the axes or pads that it has to know must be constants. One that does not apply
says why, and what would let it.

Each rewrite of a standard operator is run on ONNX's node tests: at opset 11, with dynamic sizes at
opset 27, and as the test stands. [refusals.toml](../tests/rewrites/refusals.toml) counts the cases
that are refused. `ALL_CASES=1 pytest tests/rewrites` runs all cases, and `make test` a few of each.
"""
BODIES = """## Defined by ONNX

These are written as the function body of their schema in the installed onnx, with the grade
rounding. With onnx {version} they are:

{ops}.
"""


def rows(is_form):
    """Each rewrite with its operators, by family."""
    ops = defaultdict(list)
    for op, rewrites in sorted(all_rewrites().items()):
        for rewrite in rewrites:
            if bool(rewrite.form) == is_form:
                ops[rewrite].append("any" if op == "*" else op)
    return sorted(ops.items(), key=lambda row: (row[0].form, row[1]))


def note(rewrite):
    return " ".join((inspect.getdoc(rewrite.function) or "").split())


def table(title, columns, lines):
    cells = [columns, ["---"] * len(columns), *lines]
    return "\n".join([f"## {title}\n", *(f"| {' | '.join(line)} |" for line in cells), ""])


def render():
    lowerings = defaultdict(list)
    for rewrite, ops in rows(is_form=False):
        is_contrib = ".contrib." in rewrite.function.__module__
        names = ", ".join(op.removeprefix("com.microsoft.") for op in ops)
        lowerings[is_contrib].append([names, rewrite.grade, note(rewrite)])
    forms = [
        [r.form if ops == ["any"] else f"`{r.form}`", ", ".join(ops), r.grade, note(r)]
        for r, ops in rows(is_form=True)
    ]
    lowered = {op for _, ops in rows(is_form=False) for op in ops}
    defined = sorted(op for op in standard_operators() - lowered if has_schema_body(op))
    version = ".".join(onnx.__version__.split(".")[:2])
    return "\n".join(
        [
            HEAD,
            table("Standard operators", ["Operator", "Grade", "Note"], lowerings[False]),
            table("onnxruntime's operators", ["Operator", "Grade", "Note"], lowerings[True]),
            table("Forms", ["Form", "Operators", "Grade", "Note"], forms),
            BODIES.format(version=version, ops=", ".join(defined)),
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(render())
