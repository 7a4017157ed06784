"""Inputs of an element type that their node does not take."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import numpy as np

from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.fixers.ties import Retyping, retypings
from onnxfix.graph.contrib import any_schema
from onnxfix.graph.dtypes import FLOAT, FLOATS, HALVES, INT32, INT64, NUMPY, dtype_text
from onnxfix.graph.editor import Editor
from onnxfix.graph.index import Node, Scope
from onnxfix.graph.patch import MisfitError, Value
from onnxfix.graph.tensors import is_large
from onnxfix.rewrites.legality import way_out


@rule("float16-cast", "error", repeats=True)
def float16_cast(context: Context) -> Faults:
    """A node gets one float type where it needs another.

    Converters to float16 change the weights and annotations, and miss a Cast, a constant or a
    Random operator's `dtype`, or convert Resize's scales too. `--unsafe-fixes` casts each such
    input to the type that the node's result is declared with, or else to half precision. The types
    of the model's inputs and outputs stay.
    """
    yield from _faults(context, (r for r in context.derived(retypings) if r.is_among_floats))
    for node in context.index.nodes("If"):
        yield from _branch_faults(context, node)


def _branch_faults(context: Context, node: Node) -> Faults:
    """A result that one branch gives in half precision, and the other in float."""
    for at in range(min((len(body.outputs) for body in node.bodies), default=0)):
        facts = {body: context.facts.get(body, body.outputs[at]) for body in node.bodies}
        halves = [fact.dtype for fact in facts.values() if fact.dtype in HALVES and not fact.wrap]
        for body, fact in facts.items():
            if halves and fact.dtype == FLOAT and not fact.wrap:
                wanted = dtype_text(halves[0])
                yield Fault(
                    f"output '{body.outputs[at]}'{body.where}",
                    f"it is float, but the other branch gives {wanted}; cast to {wanted}",
                    partial(Editor.pass_output, scope=body, position=at, op="Cast", to=halves[0]),
                    unsafe=True,
                )


@rule("element-type", "error", repeats=True)
def element_type(context: Context) -> Faults:
    """A node gets an element type that its operator forbids, or types that must agree and do not.

    `--unsafe-fixes` casts to the nearest type that it takes, as from bool to int64 for CumSum.
    """
    yield from _faults(context, (r for r in context.derived(retypings) if not r.is_among_floats))


def _faults(context: Context, found: Iterable[Retyping]) -> Faults:
    casts: dict[tuple[Scope, str, int], Value] = {}
    options = context.options
    for retyping in found:
        node, patch = retyping.node, context.builder.patch(retyping.node)
        other_way = "" if options.unsafe_fixes else way_out(patch)
        if other_way and (options.target or options.opset):
            continue  # a newer opset takes it
        with suppress(MisfitError):
            for position, (old, new) in retyping.changes.items():
                key = node.scope, node.inputs[position], new
                if key not in casts:
                    casts[key] = _converted(patch.required(position), old, new)
                patch.set_input(position, casts[key])
            is_safe = all(_is_index(node, at, old) for at, (old, _) in retyping.changes.items())
            yield Fault(node, _describe(retyping, other_way), patch, unsafe=not is_safe)


def _is_index(node: Node, position: int, old: int) -> bool:
    """Whether it widens an integer for an input of onnxruntime's own that takes only int64."""
    schema = any_schema(node)
    formal = schema.input(position) if schema else None
    return old == INT32 and formal is not None and formal.dtypes == {INT64}


def _describe(retyping: Retyping, other_way: str) -> str:
    node, changes = retyping.node, retyping.changes
    wrong = " and ".join(
        f"'{node.inputs[at]}' is {dtype_text(old)}" for at, (old, _) in list(changes.items())[:4]
    )
    wanted = " and ".join(dict.fromkeys(dtype_text(new) for _, new in changes.values()))
    peers = [f"'{node.inputs[at]}'" for at in retyping.clashing if at not in changes]
    problem = f"must agree in type with {peers[0]}" if peers else "the operator forbids that"
    cure = f"{other_way}, or cast" if other_way else "cast"
    return f"{wrong}, but {problem}; {cure} to {wanted}"


def _converted(value: Value, old: int, new: int) -> Value:
    op, tensor = value.builder, value.tensor
    array = value.array() if tensor and not is_large(old, tensor.dims) else None
    if array is not None and old in FLOATS and new in FLOATS and new in NUMPY:
        # As converters do, so that a mask's lowest float does not become infinite.
        limit = float(np.finfo(NUMPY[new]).max)
        wide = array.astype(np.float64)
        return op.const(np.where(np.isinf(wide), wide, wide.clip(-limit, limit)), new)
    producer = op.scope.producer(value.name)
    if producer and producer.op == "Cast" and {old, new} <= FLOATS:
        value = op.value(producer.input(0))  # the Cast that was missed, with the right type
    # Earlier repairs of this round may change its type, so the Cast is written in any case.
    return op.Cast(value, to=new)
