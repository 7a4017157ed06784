"""Which of the model's inputs a value comes from, for advice on what would make it a constant."""

import shlex

from onnxfix.graph.index import Node, Scope
from onnxfix.graph.types import declared

PIN_SIZES = "pin the sizes that it follows with --dim"


def feeding_inputs(scope: Scope, name: str) -> list[str]:
    """The inputs whose contents, and not just their shapes, go into the value."""
    pending, seen = [(scope.home(name), name)], set()
    while pending:
        home, name = place = pending.pop()
        if home is None or place in seen:
            continue
        seen.add(place)
        node = home.producers.get(name)
        if node and node.op not in ("Shape", "Size"):
            pending += [(home.home(read), read) for read in node.reads()]
    index = scope.index
    return [name for name in index.feeds if (index.main, name) in seen]


def deciding_inputs(scope: Scope, name: str) -> list[str]:
    """The same, if each is a scalar or a short list, which a user could type. Else none."""
    inputs = feeding_inputs(scope, name)
    entries = (entry for entry in scope.index.model.graph.input if entry.name in inputs)
    return inputs if all(_is_short(declared(entry.type).dims) for entry in entries) else []


def _is_short(dims: tuple[object, ...] | None) -> bool:
    return dims is not None and len(dims) <= 1 and all(dim in range(1, 17) for dim in dims)


def input_values(names: list[str]) -> str:
    return " ".join(f"--input-value {shlex.quote(f'{name}=...')}" for name in names)


def way_to_fix(scope: Scope, name: str) -> str:
    """What would make a condition or a count a constant."""
    if inputs := deciding_inputs(scope, name):
        return f"fix it with {input_values(inputs)}"
    if inputs := feeding_inputs(scope, name):
        return f"it depends on the data in '{inputs[0]}'"
    return PIN_SIZES


def branch_advice(node: Node) -> str:
    """The end of a message about an If on an input, or about a node in one of its branches."""
    at: Node | None = node
    while at:
        if at.op == "If" and (inputs := deciding_inputs(at.scope, at.input(0))):
            return f"; to keep one branch only, add {input_values(inputs)} --fold"
        at = at.scope.owner
    return ""
