"""Nodes that run other nodes: If, Loop, Scan, SequenceMap and calls of local functions."""

from __future__ import annotations

from contextlib import nullcontext, suppress

from onnxfix.graph.index import Scope
from onnxfix.shapes.algebra import select
from onnxfix.shapes.call import Call, ConflictError, UnprovenError
from onnxfix.shapes.expr import Expr, TooComplexError
from onnxfix.shapes.facts import UNKNOWN, Fact
from onnxfix.shapes.ops.sequences import SEQUENCE, element_of, length_of
from onnxfix.shapes.rules import as_list, infers, rule_for
from onnxfix.shapes.symbols import fresh_symbols

_NESTING = {"If", "Loop", "Scan", "SequenceMap"}
_BRANCHES = ("then_branch", "else_branch")


def infer_nested(call: Call) -> list[Fact]:
    walker = call.walker
    if callee := walker.index.callee(call.node):
        return _function(call, callee)
    if call.node.op in _NESTING and (rule := rule_for(call.node, call.attributes)):
        with suppress(UnprovenError, ConflictError, TooComplexError, ZeroDivisionError):
            return as_list(rule(call))
    for body in call.node.bodies:
        with walker.perhaps():
            walker.walk_body(body, [])
    return []


def _function(call: Call, callee: Scope) -> list[Fact]:
    defaults = {a.name: a for a in getattr(callee.proto, "attribute_proto", ())}
    with call.walker.within(stack=[], arguments=defaults | call.attributes):
        return call.walker.walk_body(callee, call.inputs)


def taken_branch(condition: Fact) -> str | None:
    """The attribute of the branch that every run takes."""
    match condition.ints:
        case [value]:
            return "then_branch" if value else "else_branch"
    return None


@infers("If")
def _if(call: Call) -> list[Fact]:
    walker, taken = call.walker, taken_branch(call.x)
    results = {}
    for body in [call.body(name, 0, len(call.node.outputs)) for name in _BRANCHES]:
        with nullcontext() if taken == body.attribute else walker.perhaps(reachable=not taken):
            results[body.attribute] = walker.walk_body(body, [])
    if taken:
        return results[taken]
    return [_either(call, a, b) for a, b in zip(*results.values(), strict=True)]


def _either(call: Call, then: Fact, otherwise: Fact) -> Fact:
    joined, condition = call.walker.facts.join([then, otherwise], call.node), call.x.first
    if not isinstance(condition, Expr) or joined.wrap or not joined.shape:
        return joined
    columns = zip(then.shape or (), otherwise.shape or (), joined.shape, strict=True)
    dims = [
        merged if any(map(fresh_symbols, (condition, a, b))) else select(condition, a, b)
        for a, b, merged in columns
    ]
    return joined._replace(shape=tuple(dims))


@infers("SequenceMap")
def _map(call: Call) -> list[Fact]:
    body = call.body("body", len(call.inputs), len(call.node.outputs))
    inputs = [element_of(call, fact) if fact.wrap else fact for fact in call.inputs]
    with call.walker.perhaps():
        results = call.walker.walk_body(body, inputs)
    length = length_of(call.x)
    return [
        Fact(f.shape, None, f.dtype, SEQUENCE, None, length) if f.dtype else UNKNOWN
        for f in results
    ]
