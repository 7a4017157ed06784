"""What a user can do about a node that the target still cannot take."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Iterable, Iterator

from onnxfix.fixers.context import Context
from onnxfix.graph.index import Node
from onnxfix.shapes.expr import Dim
from onnxfix.shapes.symbols import UNPROVEN, fresh_symbols, names_in

# Their first inputs choose what runs, or how often.
_CONTROL = {"If": 1, "Loop": 2}


def pins(names: Iterable[str]) -> str:
    return " ".join(f"--dim {shlex.quote(f'{name}=N')}" for name in sorted(names))


def why_dynamic(context: Context, dim: Dim | None) -> str:
    if dim is None:
        return "is not proven, as below a custom operator or an input of any rank"
    for text in fresh_symbols(dim):
        origin = context.facts.origins[text] or "an input"
        if text[0] == UNPROVEN:
            return (
                f"is not proven from {origin} on: it depends on the data, or runtimes differ on it"
            )
        if getattr(origin, "op", "") == "Resize":
            return f"follows the inputs through {origin}; pin them with --dim"
        return f"depends on the data from {origin} on; cut the model there, or pad to a fixed size"
    return f"is dynamic; pin it with {pins(names_in(dim))}"


def dims_of(context: Context, nodes: Iterable[Node]) -> set[str]:
    """The input dims that the sizes and values around these nodes follow."""
    facts = {
        context.facts.get(node.scope, name)
        for node in nodes
        for name in (*node.inputs, *node.outputs)
    }
    items = {item for fact in facts for item in (*(fact.shape or ()), *(fact.value or ()))}
    return {name for item in items for name in names_in(item)} & context.input_dim_names


def deciding_inputs(
    context: Context, nodes: Collection[Node], positions: Collection[int]
) -> list[str]:
    """The model's small inputs that choose a branch, or that feed these inputs of the nodes."""
    owners = {owner for node in nodes for owner in _with_owners(node)}
    asked = [(o, name) for o in owners for name in o.inputs[: _CONTROL.get(o.op, 0)]]
    asked += [(node, node.input(at)) for node in nodes for at in positions]
    found, seen, main = set(), set(), context.index.main
    while asked:
        node, name = asked.pop()
        producer = node.scope.producer(name)
        if producer is None and node.scope.home(name) is main and name in context.inputs:
            found.add(name)
        elif producer and producer not in seen and producer.op not in ("Shape", "Size"):
            seen.add(producer)
            asked += [(producer, read) for read in producer.reads()]
    are_settings = all(_is_setting(context.inputs[name].dims) for name in found)
    return sorted(found) if are_settings else []


def _with_owners(node: Node | None) -> Iterator[Node]:
    while node:
        yield node
        node = node.scope.owner


def _is_setting(dims: tuple[object, ...] | None) -> bool:
    """A scalar or a short list, which a user could type."""
    return dims is not None and len(dims) <= 1 and all(dim in range(1, 17) for dim in dims)
