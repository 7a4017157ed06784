"""Graphs that were cut or joined by hand."""

from __future__ import annotations

from collections import defaultdict
from functools import partial

from onnxfix.errors import UsageError
from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.contrib import any_schema
from onnxfix.graph.dtypes import INT32, INT64, dtype_text
from onnxfix.graph.editor import Editor
from onnxfix.graph.types import Declared, all_entries, declared, type_proto


@rule("cut-input", "error", requested=True)
def cut_input(context: Context) -> Faults:
    """A piece that was cut out of a model reads a value that nothing produces.

    `--input-shape` makes it an input. Its element type is that of its annotation, or follows from
    its readers.
    """
    if not context.index.main.captures:
        return
    known, ties = _types(context)
    for name in context.index.main.captures:
        group, seen = [name], {name}
        for member in group:
            group += ties[member] - seen
            seen |= ties[member]
        dtypes = {known[name]} if name in known else {known[n] for n in group if n in known}
        if len(dtypes) != 1:
            raise UsageError(
                f"--input-shape: the type of '{name}' does not follow from its readers; add it to"
                " the inputs where the piece is cut out"
            )
        message = f"nothing produces it; make it an input of the type {dtype_text(min(dtypes))}"
        yield Fault(f"'{name}'", message, partial(_add_input, name, min(dtypes)))


def _types(context: Context) -> tuple[dict[str, int], dict[str, set[str]]]:
    """The types that are proven, declared or demanded, and the values that share a type."""
    known = {entry.name: declared(entry.type).dtype for _, entry in all_entries(context.index)}
    ties: dict[str, set[str]] = defaultdict(set)
    for node in context.index.nodes():
        schema, first = any_schema(node), dict[str, str]()
        if schema is None:
            continue
        ends = [(name, schema.input(at)) for at, name in enumerate(node.inputs)]
        ends += [(name, schema.output(at)) for at, name in enumerate(node.outputs)]
        for name, formal in ends:
            if not (name and formal and formal.variable):
                continue
            is_settled = len(formal.dtypes) == 1 or formal.dtypes == {INT32, INT64}
            demanded = max(formal.dtypes) if is_settled else 0  # an index is likeliest int64
            known[name] = context.facts.get(node.scope, name).dtype or known.get(name) or demanded
            other = first.setdefault(formal.variable, name)
            ties[name].add(other)
            ties[other].add(name)
    return {name: dtype for name, dtype in known.items() if dtype}, ties


def _add_input(name: str, dtype: int, editor: Editor) -> None:
    graph = editor.open(editor.index.model.graph)
    graph.input.add(name=name, type=type_proto(Declared((), dtype, None)))


@rule("branch-input", "error")
def branch_input(context: Context) -> Faults:
    """A branch of an If lists values of the enclosing graph as its inputs.

    An If passes nothing to its branches, which read outer values by name. The entries are dropped.
    """
    for node in context.index.nodes("If"):
        for branch in node.bodies:
            for entry in branch.input_entries:
                if node.scope.home(entry.name) or entry.name in branch.initializers:
                    yield Fault(
                        f"input '{entry.name}'{branch.where}",
                        "a branch has no inputs, and sees this value anyway; drop the entry",
                        partial(Editor.drop, scope=branch, field="input", item=entry),
                    )
