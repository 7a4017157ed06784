"""Nodes that run other nodes: If, Loop, Scan, SequenceMap and calls of local functions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from onnxfix.graph.dtypes import BOOL, INT64
from onnxfix.graph.index import Scope
from onnxfix.graph.types import declared
from onnxfix.shapes.algebra import maximum
from onnxfix.shapes.call import Call, ConflictError, UnprovenError
from onnxfix.shapes.expr import Dim, Expr, lowest
from onnxfix.shapes.facts import UNKNOWN, Fact
from onnxfix.shapes.ops.sequences import element_of
from onnxfix.shapes.symbols import fresh_symbols

# Each level walks its body more than once, so deeper loops start from what is sure to hold.
_REFINED_LOOP_DEPTH = 2
_ROUNDS = 4


def infer_nested(call: Call) -> list[Fact]:
    if callee := call.walker.index.callee(call.node):
        return _function(call, callee)
    rule = {"If": _if, "Loop": _loop, "Scan": _scan, "SequenceMap": _map}.get(call.node.op)
    if rule:
        with suppress(UnprovenError, ConflictError):
            return rule(call)
    for body in call.node.bodies:
        _walk(call, body, [], certain=False)
    return []


@contextmanager
def _walking(call: Call, **state: Any) -> Iterator[None]:
    before = {name: getattr(call.walker, name) for name in state}
    vars(call.walker).update(state)
    try:
        yield
    finally:
        vars(call.walker).update(before)


def _walk(
    call: Call, body: Scope, inputs: Sequence[Fact], certain: bool, reachable: bool = True
) -> list[Fact]:
    walker, known = call.walker, len(call.walker.sizes)
    with _walking(
        call, certain=walker.certain and certain, reachable=walker.reachable and reachable
    ):
        results = walker.walk(body, dict(zip(body.inputs, inputs, strict=False)))
    while not certain and len(walker.sizes) > known:  # they hold only where the body runs
        walker.sizes.popitem()
    return results


def _body(call: Call, name: str, inputs: int, outputs: int) -> Scope:
    body = call.node.body(name)
    if body is None or (len(body.inputs), len(body.outputs)) != (inputs, outputs):
        raise UnprovenError
    return body


def _function(call: Call, callee: Scope) -> list[Fact]:
    defaults = {a.name: a for a in getattr(callee.proto, "attribute_proto", ())}
    with _walking(call, stack=[], arguments=defaults | call.attributes):
        return _walk(call, callee, call.inputs, certain=True)


def taken_branch(condition: Fact) -> str | None:
    """The attribute of the branch that every run takes."""
    value = condition.ints
    return ("then_branch" if value[0] else "else_branch") if value and len(value) == 1 else None


def _if(call: Call) -> list[Fact]:
    taken = taken_branch(call.x)
    bodies = [
        _body(call, name, 0, len(call.node.outputs)) for name in ("then_branch", "else_branch")
    ]
    results = {
        body.attribute: _walk(
            call, body, [], taken == body.attribute, reachable=taken in (None, body.attribute)
        )
        for body in bodies
    }
    if taken:
        return results[taken]
    return [call.walker.facts.join(pair, call.node) for pair in zip(*results.values(), strict=True)]


def _loop(call: Call) -> list[Fact]:
    carried = len(call.inputs) - 2
    if not 0 <= carried <= len(call.node.outputs):
        raise UnprovenError
    body = _body(call, "body", carried + 2, len(call.node.outputs) + 1)
    assert body.graph is not None
    # Runtimes feed the counter and the condition as scalars or as [1], whichever is declared.
    leading = [
        Fact((1,) * len(dims) if dims in ((), (1,)) else None, None, dtype)
        for entry, dtype in zip(body.graph.input, (INT64, BOOL), strict=False)
        for dims in [declared(entry.type).dims]
    ]
    state, results = _settle(call, body, leading, call.inputs[2:], [], first_result=1)
    limit = call.x.first
    starts = not call.given(1) or call.input(1).ints == [1]
    continues = results[0].ints == [1] or _passes_condition_on(body)
    exact = isinstance(limit, int | Expr) and starts and continues
    trips = maximum(limit, 0) if exact else call.fresh(0)
    return state + [_stacked(call, fact, trips, 0) for fact in results[1 + carried :]]


def _passes_condition_on(body: Scope) -> bool:
    node = body.producers.get(body.outputs[0])
    return body.inputs[1] == (node.input(0) if node and node.op == "Identity" else body.outputs[0])


def _scan(call: Call) -> list[Fact]:
    scanned = call.get("num_scan_inputs")
    if call.node.version < 9 or type(scanned) is not int or not 0 < scanned <= len(call.inputs):
        raise UnprovenError
    carried = len(call.inputs) - scanned
    body = _body(call, "body", len(call.inputs), max(carried, len(call.node.outputs)))
    slices: list[Fact] = []
    trips: Dim = call.fresh()
    for fact, axis in zip(call.inputs[carried:], _axes(call, "scan_input_axes"), strict=False):
        shape = None if fact.shape is None else list(fact.shape)
        if shape is not None:
            trips = shape.pop(call.axis(axis, len(shape)))
        slices.append(Fact(None if shape is None else tuple(shape), None, fact.dtype))
    state, results = _settle(call, body, [], call.inputs[:carried], slices, first_result=0)
    stacks = zip(results[carried:], _axes(call, "scan_output_axes"), strict=False)
    return state + [_stacked(call, fact, trips, axis) for fact, axis in stacks]


def _axes(call: Call, name: str) -> list[int]:
    axes = call.get(name, [0] * (len(call.inputs) + len(call.node.outputs)))
    if not isinstance(axes, list):
        raise UnprovenError
    return axes


def _settle(
    call: Call,
    body: Scope,
    leading: list[Fact],
    initial: Sequence[Fact],
    trailing: list[Fact],
    first_result: int,
) -> tuple[list[Fact], list[Fact]]:
    """Widen the state until it holds in every iteration. Returns it, and the body's results."""
    walker, facts = call.walker, call.walker.facts
    marks = len(walker.visits), len(facts.conflicts)
    state = [fact._replace(value=None) for fact in initial]
    rounds = _ROUNDS if walker.loop_depth < _REFINED_LOOP_DEPTH else 0
    made = len(facts.origins)
    while True:
        if not rounds:
            state = [Fact(None, None, fact.dtype, fact.wrap) for fact in state]
        with _walking(call, loop_depth=walker.loop_depth + 1):
            results = _walk(call, body, leading + state + trailing, certain=False)
        ends = results[first_result:]
        wider = [_widened(call, old, new, made) for old, new in zip(state, ends, strict=False)]
        if wider == state or not rounds:
            # The body's symbols stand for sizes within one iteration.
            return [_renewed(call, fact, made) for fact in wider], results
        state, rounds = wider, rounds - 1
        del walker.visits[marks[0] :], facts.conflicts[marks[1] :]


def _is_newer(dim: Dim, made: int) -> bool:
    return any(int(text[1:]) >= made for text in fresh_symbols(dim))


def _widened(call: Call, old: Fact, new: Fact, made: int) -> Fact:
    joined = call.walker.facts.join([old, new._replace(value=None)], call.node)
    if old.wrap[:1] == ("optional",) and old.wrap[1:] == new.wrap:
        return Fact(None, None, old.dtype, old.wrap)
    joined = joined._replace(dtype=joined.dtype or old.dtype)  # state never changes its type
    if joined.shape is None or old.shape is None or old.items == ():
        return joined
    pairs = zip(old.shape, joined.shape, strict=True)
    return joined._replace(shape=tuple(a if _is_newer(a, made) else b for a, b in pairs))


def _renewed(call: Call, fact: Fact, made: int) -> Fact:
    if fact.shape is None:
        return fact
    fresh = call.walker.facts.fresh
    dims = [
        fresh(fresh_symbols(d)[0][0], call.node) if _is_newer(d, made) else d for d in fact.shape
    ]
    return fact._replace(shape=tuple(dims))


def _stacked(call: Call, fact: Fact, trips: Dim, axis: int) -> Fact:
    if fact.shape is None or type(axis) is not int or abs(axis + 0.5) > len(fact.shape) + 1:
        return Fact(None, None, fact.dtype)
    # After no iteration, onnxruntime gives 0 for each size that it could not infer as a number.
    runs = lowest(trips) > 0 or call.node.op == "Scan"
    dims = [dim if runs or isinstance(dim, int) else call.fresh() for dim in fact.shape]
    dims.insert(axis % (len(dims) + 1), trips)
    return Fact(tuple(dims), None, fact.dtype)


def _map(call: Call) -> list[Fact]:
    body = _body(call, "body", len(call.inputs), len(call.node.outputs))
    inputs = [element_of(call, fact) if fact.wrap else fact for fact in call.inputs]
    results = _walk(call, body, inputs, certain=False)
    return [Fact(f.shape, None, f.dtype, ("sequence",)) if f.dtype else UNKNOWN for f in results]
