"""Branches, loops and sequences against onnxruntime."""

import pytest
from proofs import check, graph, shape_of

RUNS = [{"N": n, "T": t} for n, t in ((2, 0), (1, 1), (3, 4), (2, 9))]
STEPS = "s = Shape(x)  steps = Gather(s, one)"
CONSTANTS = {"zero": 0, "one": 1, "two": 2, "four": 4, "never": 2**63 - 1, "yes": True}

CASES = {
    "a while loop with a counter, as tf2onnx writes it": (
        """start = Less(zero, steps)
        last, y = Loop(never, start, zero) <body = b (int64 i, bool go, int64 t) => (bool on, int64 next, float[?,4] row) {
            row = Gather<axis=1>(x, t)  next = Add(t, one)  on = Less(next, steps) }>""",
        ["T", "N*min(T, 1)", 4],
    ),
    "a counter in steps of two": (
        """start = Less(zero, steps)
        last = Loop("", start, zero) <body = b (int64 i, bool go, int64 t) => (bool on, int64 next) {
            next = Add(t, two)  on = Less(next, steps) }>
        y = Range(zero, last, two)""",
        ["(T + 1) // 2"],
    ),
    "state that grows": (
        """y = Loop(steps, yes, x) <body = b (int64 i, bool go, float[?,?,?] old) => (bool on, float[?,?,?] new) {
            on = Identity(go)  new = Concat<axis=0>(old, x) }>""",
        ["N + N*T", "T", 4],
    ),
    "a list that is stacked": (
        """empty = SequenceEmpty()
        rows = Loop(steps, yes, empty) <body = b (int64 i, bool go, seq(float[?,?]) old) => (bool on, seq(float[?,?]) new) {
            on = Identity(go)  row = Gather<axis=1>(x, i)  new = SequenceInsert(old, row) }>
        y = ConcatFromSequence<axis=1, new_axis=1>(rows)""",
        ["N", "T", 4],
    ),
    "pieces that are changed and joined": (
        """parts = SplitToSequence<axis=1>(x, four)  count = SequenceLength(parts)  empty = SequenceEmpty()
        done = Loop(count, yes, empty) <body = b (int64 i, bool go, seq(float[?,?,?]) old) => (bool on, seq(float[?,?,?]) new) {
            on = Identity(go)  part = SequenceAt(parts, i)  r = Relu(part)  new = SequenceInsert(old, r) }>
        y = ConcatFromSequence<axis=1>(done)""",
        ["N", "T", 4],
    ),
    "one piece": (
        "parts = SplitToSequence<axis=1>(x, two)  y = SequenceAt(parts, one)",
        ["N", "min(T - 2, 2)", 4],
    ),
    "a branch on a size": (
        """c = Greater(steps, zero)
        y = If(c) <then_branch = t () => (float[?,?,?] p) { p = Concat<axis=2>(x, x) }, else_branch = e () => (float[?,?,?] q) { q = Relu(x) }>""",
        ["N", "T", "4*min(T, 1) + 4"],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_sizes_that_follow_from_the_inputs(name):
    nodes, shape = CASES[name]
    model = graph("float[N,T,4] x", f"{STEPS} {nodes}", **CONSTANTS)
    assert shape_of(model) == shape
    assert check(model, RUNS) >= 2


def test_a_loop_that_stops_on_the_data_has_no_formula():
    nodes = """y = Loop(steps, yes) <body = b (int64 i, bool go) => (bool on, int64 each) {
        each = Identity(i)  m = ReduceMin<keepdims=0>(x)  k = Cast<to=7>(m)  on = Less(i, k) }>"""
    model = graph("float[N,T,4] x", f"{STEPS} {nodes}", **CONSTANTS)
    assert shape_of(model) == [None]


def test_what_a_branch_shows_does_not_hold_outside_it():
    cut = "Slice(x, first, last, axis)"
    nodes = f"""r = If(c) <then_branch = t () => (float[?,?,?] p) {{ k = Conv(x, w)  p = {cut} }},
        else_branch = e () => (float[?,?,?] q) {{ q = Relu(x) }}>  y = {cut}"""
    model = graph("float[1,1,T] x, bool c", nodes, first=[0], last=[3], axis=[2], w=(1, 1, 5))
    assert shape_of(model) == [1, 1, "min(T, 3)"]
