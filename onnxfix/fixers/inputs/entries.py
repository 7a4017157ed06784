"""Inputs whose declaration disagrees with another, or with their initializer."""

from __future__ import annotations

from collections import defaultdict
from functools import partial

from onnx import ValueInfoProto

from onnxfix.findings import shape_text
from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.dims import fitted
from onnxfix.graph.editor import Editor
from onnxfix.graph.index import Scope
from onnxfix.graph.types import declared


@rule("duplicate-input", "error")
def duplicate_input(context: Context) -> Faults:
    """The model lists an input more than once.

    The checker and onnxruntime refuse that. Where the entries are alike, the first stays. Where
    they differ, only the exporter knows which is meant.
    """
    entries = defaultdict(list)
    for entry in context.model.graph.input:
        entries[entry.name].append(entry)
    for name, (first, *others) in entries.items():
        kinds = dict.fromkeys(declared(entry.type) for entry in (first, *others))
        if len(kinds) > 1:
            message = f"it is listed as {' and as '.join(map(str, kinds))}; remove the wrong one"
            yield Fault(f"input '{name}'", message)
        elif others:
            message = f"it is listed {len(others) + 1} times, all alike; keep the first"
            yield Fault(f"input '{name}'", message, partial(_drop, context.index.main, others))


def _drop(main: Scope, entries: list[ValueInfoProto], editor: Editor) -> None:
    for entry in entries:
        editor.drop(main, "input", entry)


@rule("initializer-shape", "error")
def initializer_shape(context: Context) -> Faults:
    """An input's declared shape contradicts its own initializer, or is missing.

    The checker and onnxruntime refuse the model. The initializer is what the graph computes with,
    so its sizes are declared. Dynamic dims stay.
    """
    main = context.index.main
    for entry in context.model.graph.input:
        tensor, old = main.initializers.get(entry.name), declared(entry.type)
        if tensor is None or old.wrap or entry.name in main.ambiguous:
            continue
        stored = tuple(tensor.dims)
        if old.dims is None and main.constant(entry.name) is None:
            continue  # callers may override it with any rank
        if (dims := fitted(old.dims, stored)) != old.dims and min(stored, default=0) >= 0:
            yield Fault(
                f"input '{entry.name}'",
                f"its initializer is {shape_text(stored)}: {shape_text(old.dims)}"
                f" -> {shape_text(dims)}",
                partial(Editor.declare, entry=entry, new=old._replace(dims=dims)),
            )
