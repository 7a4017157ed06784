"""If, Loop and Scan, where it is proven what they run."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count

from onnx import GraphProto

from onnxfix import limits
from onnxfix.graph.dtypes import BOOL, INT64
from onnxfix.graph.patch import MisfitError, Value
from onnxfix.graph.sources import way_to_fix
from onnxfix.graph.types import declared
from onnxfix.rewrites.builder import Builder
from onnxfix.rewrites.inline import Body, Results
from onnxfix.rewrites.lowering import EXACT, lowers
from onnxfix.rewrites.lowerings.common import stacked
from onnxfix.shapes.control import taken_branch


@lowers("If", EXACT)
def branch(op: Builder, condition: Value, **branches: GraphProto) -> Results:
    taken = taken_branch(condition.fact)
    if taken is None:
        raise _unproven("its condition", condition)
    return Body(op, branches[taken]).inline()


@lowers("Loop", EXACT)
def loop(
    op: Builder,
    most: Value | None = None,
    condition: Value | None = None,
    *initial: Value | None,
    body: GraphProto,
) -> Results:
    if most and not most.numbers:
        raise _unproven("its number of turns", most)
    turns = range(most.numbers[0]) if most and most.numbers else count()
    inlined, state, rows = Body(op, body), list(initial), list[list[Value]]()
    # onnxruntime feeds the counter and the condition in the rank that the body declares.
    counter, flag = ([1] * len(declared(entry.type).dims or ()) for entry in body.input[:2])
    condition = condition or op.Reshape(op.const(True, BOOL), flag)
    for turn in turns:
        if condition is None or not condition.numbers:
            raise _unproven("its condition", condition or op.unknown)
        if not condition.numbers[0]:
            break
        require_room(turn + 1, len(body.node))
        leading = op.Reshape(op.const(turn, INT64), counter), op.Reshape(condition, flag)
        condition, *results = inlined.inline([*leading, *state])
        state = results[: len(state)]
        rows.append(list(filter(None, results[len(state) :])))
    if not rows and len(op.lowered.outputs) > len(state):
        raise MisfitError("it never runs, so its stacked outputs have no shape")
    return [*state, *(stacked(column, 0) for column in zip(*rows, strict=True))]


@lowers("Scan", EXACT)
def scan(
    op: Builder,
    *inputs: Value,
    body: GraphProto,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> Results:
    state: Results = list(inputs[:-num_scan_inputs])
    columns = []
    for at, x in enumerate(inputs[-num_scan_inputs:]):
        steps = unstack(op, x, _entry(scan_input_axes, at), len(body.node))
        columns.append(steps[::-1] if _entry(scan_input_directions, at) else steps)
    inlined, rows = Body(op, body), []
    for slices in zip(*columns, strict=True):
        results = inlined.inline([*state, *slices])
        state = results[: len(state)]
        rows.append(list(filter(None, results[len(state) :])))
    for at, column in enumerate(zip(*rows, strict=True)):
        ordered = column[::-1] if _entry(scan_output_directions, at) else column
        state.append(stacked(ordered, _entry(scan_output_axes, at)))
    return state


def _entry(values: Sequence[int], position: int) -> int:
    return values[position] if values else 0


def _unproven(what: str, value: Value) -> MisfitError:
    advice = f"; {way_to_fix(value.builder.scope, value.name)}" if value.name else ""
    return MisfitError(f"{what} is not proven{advice}")


def require_room(turns: int, nodes_each: int) -> None:
    if turns * max(nodes_each, 1) > limits.UNROLLED_NODES:
        raise MisfitError(f"unrolled, it would have over {limits.UNROLLED_NODES:,} nodes")


def unstack(op: Builder, x: Value, axis: int, nodes_each: int) -> list[Value]:
    """The slices along an axis, each of which will be given so many nodes."""
    steps = x.number(axis)
    if not steps:
        raise MisfitError("it has no steps")
    require_room(steps, nodes_each)
    return [op.Gather(x, step, axis=axis) for step in range(steps)]
