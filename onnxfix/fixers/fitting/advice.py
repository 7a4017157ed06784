"""What a user can do about a node that the target still cannot take."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Iterator

from onnxfix.fixers.context import Context
from onnxfix.fixers.fitting.objection import DYNAMIC, NEEDS_CONSTANT, Objector
from onnxfix.graph.index import Node
from onnxfix.graph.patch import Patch
from onnxfix.graph.sources import PIN_SIZES, deciding_inputs, input_values, way_to_fix
from onnxfix.rewrites.lowering import can_lower
from onnxfix.shapes.expr import Dim
from onnxfix.shapes.symbols import UNPROVEN, fresh_symbols, names_in

# Their first inputs choose what runs, or how often.
_CONTROL = {"If": 1, "Loop": 2}


def pins(names: Iterable[str]) -> str:
    return " ".join(f"--dim {shlex.quote(f'{name}=...')}" for name in sorted(names))


def why_dynamic(context: Context, dim: Dim | None) -> str:
    if dim is None:
        return "is not proven, as below a custom operator or an input of any rank"
    for text in fresh_symbols(dim):
        origin = context.facts.origins[text] or "an input"
        if text[0] == UNPROVEN:
            return (
                f"is not proven from {origin} on: it depends on the data, or runtimes differ on it"
            )
        if isinstance(origin, Node) and origin.op == "If":
            return f"depends on the branch of {origin}; {way_to_fix(origin.scope, origin.input(0))}"
        if isinstance(origin, Node) and origin.op == "Resize":
            return f"follows the inputs through {origin}; pin them with --dim"
        return f"depends on the data from {origin} on; cut the model there, or pad to a fixed size"
    return f"is dynamic; pin it with {pins(names_in(dim))}"


def error_text(context: Context, objector: Objector, refusals: dict[Node, str]) -> str | None:
    """The error for one operator, with its cure. None where the rule dynamic-size says it all."""
    node, reason = next(iter(refusals.items()))
    first = context.builder.patch(node)
    settings = _settings(context, node, objector.unwanted_variables(first))
    options = [input_values([name]) for name in settings]
    dims = _dims_of(context, refusals) if _minds_sizes(first, reason) else set()
    is_unpinned = context.target.static and context.input_dim_names
    if is_unpinned and not options and (dims or context.target.has(node.op) or can_lower(node.op)):
        return None
    if options or dims:
        options += [pins([dim]) for dim in sorted(dims)]
        missing = [option for option in options if option not in reason]
        reason = reason.removesuffix(f"; {PIN_SIZES}")  # these options are more precise
        return f"{reason}; add {' '.join(missing)}" if missing else reason
    if "--" in reason:  # the refusal names its own option
        return reason
    return f"{reason}; {_last_resort(first, reason)}"


def _last_resort(patch: Patch, reason: str) -> str:
    if re.search(r"(no type|for) float\b", reason):
        return "convert the model to a type that it has, such as float16"
    if patch.domain and not patch.schema and not patch.domain.startswith("com.microsoft"):
        return "if you register it there, name it under `adds` in a target file of your own"
    return "export the model without it, or cut the model there"


def _minds_sizes(patch: Patch, reason: str) -> bool:
    """Whether static sizes could cure the node, by folding it or by letting a rewrite apply."""
    computes_sizes = any(value and value.fact.value for value in patch.outputs)
    if computes_sizes or patch.op in ("ConstantOfShape", "Range") or "Sequence" in patch.op:
        return True
    return any(part in reason for part in (DYNAMIC, NEEDS_CONSTANT, "--dim", "needs Shape"))


def _dims_of(context: Context, nodes: Iterable[Node]) -> set[str]:
    """The input dims that the sizes and values around these nodes follow."""
    facts = {
        context.facts.get(node.scope, name)
        for node in nodes
        for name in (*node.inputs, *node.outputs)
    }
    items = {item for fact in facts for item in (*(fact.shape or ()), *(fact.value or ()))}
    names = {name for item in items for name in names_in(item)} & context.input_dim_names
    # The length of a sequence is not followed as a size.
    return context.input_dim_names if any(fact.wrap for fact in facts) else names


def _settings(context: Context, node: Node, positions: list[int]) -> list[str]:
    """The small inputs that choose the branch of the node, or that feed these positions."""
    asked = [(node, node.input(at)) for at in positions]
    for owner in _with_owners(node):
        asked += [(owner, name) for name in owner.inputs[: _CONTROL.get(owner.op, 0)]]
    return sorted({each for reader, name in asked for each in deciding_inputs(reader.scope, name)})


def _with_owners(node: Node | None) -> Iterator[Node]:
    while node:
        yield node
        node = node.scope.owner
