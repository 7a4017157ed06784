"""Loop and Scan: what holds in every iteration, and how many there are."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from onnxfix.graph.dtypes import BOOL, INT64, INTEGERS
from onnxfix.graph.index import Node, Scope
from onnxfix.graph.types import declared
from onnxfix.shapes.algebra import ceildiv, margins, maximum, minimum, operands, substitute
from onnxfix.shapes.call import Call, UnprovenError
from onnxfix.shapes.expr import Dim, Expr
from onnxfix.shapes.facts import Chunks, Fact, constant_fact
from onnxfix.shapes.ops.sequences import length_of
from onnxfix.shapes.rules import infers
from onnxfix.shapes.simplify import simplified
from onnxfix.shapes.symbols import fresh_symbols, is_newer

# Each level walks its body more than once, so deeper loops start from what is sure to hold.
_REFINED_LOOP_DEPTH = 2
_ROUNDS = 4


@infers("Loop")
def loop(call: Call) -> list[Fact]:
    carried = len(call.inputs) - 2
    if not 0 <= carried <= len(call.node.outputs):
        raise UnprovenError
    body = call.body("body", carried + 2, len(call.node.outputs) + 1)
    run = _Run(call, body, call.inputs[2:], first_input=2, first_result=1)
    leading = [_scalar(body, 0, run.iteration, INT64), _scalar(body, 1, 1, BOOL)]
    results = run.settle(leading, [], limit=call.x.first)
    trips = run.trips(1 if _source(body, body.outputs[0]) == body.inputs[1] else results[0].first)
    stacks = [run.stacked(fact, call.or_fresh(trips, 0), 0) for fact in results[1 + carried :]]
    return run.final_state(results, trips) + stacks


def _scalar(body: Scope, position: int, value: Dim, dtype: int) -> Fact:
    """Runtimes feed the counter and the condition as scalars or as [1], whichever is declared."""
    assert body.graph is not None
    dims = declared(body.graph.input[position].type).dims
    if dims is None or dims not in ((), (1,)):
        return Fact(None, None, dtype)
    return Fact((1,) * len(dims), (value,), dtype)


@infers("Scan")
def scan(call: Call) -> list[Fact]:
    carried = len(call.inputs) - call.positive("num_scan_inputs")
    if call.node.version < 9 or carried < 0:
        raise UnprovenError
    body = call.body("body", len(call.inputs), max(carried, len(call.node.outputs)))
    zeros = [0] * (len(call.inputs) + len(call.node.outputs))
    slices: list[Fact] = []
    trips: Dim | None = None
    for fact, axis in zip(call.inputs[carried:], call.get("scan_input_axes", zeros), strict=False):
        shape = None if fact.shape is None else list(fact.shape)
        if shape is not None:
            trips = shape.pop(call.axis(axis, len(shape)))
        slices.append(Fact(None if shape is None else tuple(shape), None, fact.dtype))
    run = _Run(call, body, call.inputs[:carried], first_input=0, first_result=0)
    results = run.settle([], slices, limit=trips)
    stacks = zip(results[carried:], call.get("scan_output_axes", zeros), strict=False)
    count = call.or_fresh(trips)
    return run.final_state(results, trips) + [run.stacked(f, count, axis) for f, axis in stacks]


def _source(body: Scope, name: str) -> str:
    """The value behind any Identity nodes."""
    for _ in body.nodes:
        node = body.producers.get(name)
        if node is None or node.op != "Identity":
            break
        name = node.input(0)
    return name


class _Run:
    """The iterations of one node. Symbols made from here on stand for sizes within one of them."""

    def __init__(
        self, call: Call, body: Scope, initial: Sequence[Fact], first_input: int, first_result: int
    ) -> None:
        self.call, self.body, self.initial, self.first_result = call, body, initial, first_result
        self.made = len(call.walker.facts.origins)
        self.iteration = call.fresh()
        self.names = body.inputs[first_input:][: len(initial)]
        self.ends = [_source(body, name) for name in body.outputs[first_result:]]
        self.state = [fact._replace(value=None, pattern=None) for fact in initial]

    def is_inner(self, dim: object) -> bool:
        return is_newer(dim, self.made)

    def settle(self, leading: list[Fact], trailing: list[Fact], limit: object) -> list[Fact]:
        """Widen the state until it holds in every iteration. Returns the body's results."""
        walker, facts = self.call.walker, self.call.walker.facts
        visits, conflicts = len(walker.visits), len(facts.conflicts)
        rounds = _ROUNDS if walker.loop_depth < _REFINED_LOOP_DEPTH else 0
        while True:
            if not rounds:
                self.state = [Fact(None, None, fact.dtype, fact.wrap) for fact in self.state]
            state = [self._after(at, self.iteration) or fact for at, fact in enumerate(self.state)]
            with walker.perhaps(), walker.within(loop_depth=walker.loop_depth + 1):
                if isinstance(limit, int | Expr):
                    walker.facts.bounds.note(limit - self.iteration - 1)
                results = walker.walk_body(self.body, leading + state + trailing)
            before = self.state
            self.state = list(map(self._widened, before, results[self.first_result :]))
            if self.state == before or not rounds:
                return results
            rounds -= 1
            del walker.visits[visits:], facts.conflicts[conflicts:]

    def _after(self, position: int, count: Dim | None) -> Fact | None:
        """State that stays as it is, or that counts, after so many iterations."""
        fact, name = self.initial[position], self.names[position]
        if self.ends[position] == name:
            return fact
        node = self._update(position, "Add")
        if node is None or count is None or fact.dtype not in INTEGERS or fact.first is None:
            return None
        step = constant_fact(self.body, node.input(1 if node.input(0) == name else 0))
        if fact.shape not in ((), (1,)) or step.shape not in ((), fact.shape) or not step.ints:
            return None
        counted = Fact(fact.shape, (fact.first + step.first * count,), fact.dtype)
        return self.call.walker.bounded(counted, self.call.node)

    def _update(self, position: int, op: str) -> Node | None:
        """The node of this kind that makes the state's next value from its last."""
        node = self.body.producers.get(self.ends[position])
        return node if node and node.op == op and self.names[position] in node.inputs[:2] else None

    def _widened(self, old: Fact, new: Fact) -> Fact:
        new = new._replace(value=None, pattern=None)
        joined = self.call.walker.facts.join([old, new], self.call.node)
        if old.wrap[:1] == ("optional",) and old.wrap[1:] == new.wrap:
            return Fact(None, None, old.dtype, old.wrap)
        joined = joined._replace(dtype=joined.dtype or old.dtype)  # state never changes its type
        if joined.shape is None or old.shape is None or old.items == ():
            return joined
        pairs = zip(old.shape, joined.shape, strict=True)
        return joined._replace(shape=tuple(a if self.is_inner(a) else b for a, b in pairs))

    def trips(self, goes_on: Dim | None) -> Dim | None:
        """How often a Loop runs, given the condition that its body returns."""
        call = self.call
        starts = call.input(1).first if call.given(1) else 1
        if starts == 0:
            return 0
        if not isinstance(starts, int | Expr) or not isinstance(goes_on, int | Expr):
            return None
        bounds = [self._last_iteration(margin) for margin in margins(goes_on)]
        if call.given(0):
            bounds.append(call.x.first)
        known = [bound for bound in bounds if isinstance(bound, int | Expr)]
        if not bounds or len(known) < len(bounds):
            return None
        trips = starts * call.maximum(reduce(minimum, known), 0)
        return simplified(trips) if isinstance(trips, Expr) else trips

    def _last_iteration(self, margin: Dim) -> Dim | None:
        """Counted from 1, for a loop that goes on while a falling margin is above 0."""
        if margin == 0:
            return 1
        first = substitute(margin, {self.iteration.text: 0})
        fall = first - substitute(margin, {self.iteration.text: 1})
        if self.is_inner(first) or not isinstance(fall, int) or fall <= 0:
            return None
        is_linear = margin == first - self.iteration * fall
        return maximum(ceildiv(first, fall), 0) + 1 if is_linear else None

    def final_state(self, results: list[Fact], trips: Dim | None) -> list[Fact]:
        ends = results[self.first_result :]
        return [
            self._after(at, trips) or self._final(at, ends[at], trips)
            for at in range(len(self.state))
        ]

    def _final(self, position: int, end: Fact, trips: Dim | None) -> Fact:
        start, state = self.initial[position], self.state[position]
        if state.shape is None:
            return state
        dims = list(map(self._renewed, state.shape))
        if trips is None:
            return state._replace(shape=tuple(dims))
        if state.wrap:
            return self._appended(position, state._replace(shape=tuple(dims)), trips)
        for axis, dim in enumerate(state.shape):
            first, last = start.dim(axis), end.dim(axis)
            if first is not None and last is not None and not self.is_inner(last - dim):
                dims[axis] = first + (last - dim) * trips  # it grows evenly, or not at all
        return state._replace(shape=tuple(dims))

    def _appended(self, position: int, sequence: Fact, trips: Dim) -> Fact:
        node, length = self._update(position, "SequenceInsert"), length_of(self.initial[position])
        if node is None or length is None:
            return sequence
        sequence = sequence._replace(length=length + trips)
        if length != 0 or node.input(2):
            return sequence
        env = next(env for scope, env in reversed(self.call.walker.visits) if scope is self.body)
        return sequence._replace(pattern=self._as_chunks(env.get(node.input(1)), trips))

    def _as_chunks(self, item: Fact | None, trips: Dim) -> Chunks | None:
        """Where the loop passes the pieces of a split on, one in each iteration."""
        for axis, dim in enumerate((item and item.shape) or ()):
            match operands("min", dim):
                case (rest, int(step)) if step > 0:
                    total = rest + self.iteration * step
                    if not self.is_inner(total) and ceildiv(total, step) == trips:
                        return Chunks(axis, total, step)
        return None

    def _renewed(self, dim: Dim) -> Dim:
        if not self.is_inner(dim):
            return dim
        if self.call.walker.facts.is_disputed(dim):
            return self.call.disputed()
        return self.call.walker.facts.fresh(fresh_symbols(dim)[-1][0], self.call.node)

    def stacked(self, fact: Fact, trips: Dim, axis: int) -> Fact:
        rank = len(fact.shape or ()) + 1
        if fact.shape is None or trips == 0 or axis not in range(-rank, rank):
            return Fact(None, None, fact.dtype)
        dims = [self._stacked_dim(dim, trips) for dim in fact.shape]
        dims.insert(axis % rank, trips)
        return Fact(tuple(dims), None, fact.dtype)

    def _stacked_dim(self, dim: Dim, trips: Dim) -> Dim:
        call = self.call
        if isinstance(dim, int) or call.node.op == "Scan" or call.at_most(1, trips):
            return self._renewed(dim)
        if self.is_inner(dim) or fresh_symbols(trips):
            return call.fresh()
        # After no iteration, onnxruntime gives 0 for each size that is not a number.
        return dim * minimum(trips, 1)
