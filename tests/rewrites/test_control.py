"""Inlined functions, and unrolled loops and recurrent layers, judged by onnxruntime."""

import itertools

import numpy as np
import pytest
from judges import assert_same, assert_valid, build, data, graphs, run
from nesting import PLACES, nested
from onnx import helper, numpy_helper

import onnxfix

LOOP = """g (float[3,4] x) => (float[4] total, float[?,4] rows) <int64 most = {9}, bool go = {1}, float[4] start = {0,0,0,0}, int64 two = {2}> {
    total, rows = Loop(most, go, start) <body = b (int64 i, bool c, float[4] sum) => (bool d, float[4] new, float[4] row) {
        d = Less(i, two)  [pick] picked = Gather(x, i)  new = Add(sum, picked)
        size = ReduceMax<keepdims=0>(new)  half = Constant<value_float=0.5>()  large = Greater(size, half)
        row = If(large) <then_branch = t () => (float[4] p) { p = Mul(new, half) },
                         else_branch = e () => (float[4] q) { q = Neg(picked) }> }> }"""
SCAN = """g (float[N,T,2] x, float[N,2] start) => (float[N,2] total, float[N,T,2] sums) {
    total, sums = Scan(start, x) <num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1], scan_output_axes=[1],
        body = b (float[N,2] sum, float[N,2] step) => (float[N,2] new, float[N,2] copy) { new = Add(sum, step)  copy = Neg(new) }> }"""
FUNCTIONS = """g (float[N,4] x, bool c) => (float[N,4] y) { a = pkg.outer<slope=0.3>(x, c)  y = pkg.outer(a, c) }
    <domain: "pkg", opset_import: ["": 17, "pkg": 1]> outer <slope> (x, c) => (y) {
        t = pkg.inner(x)
        y = If(c) <then_branch = t () => (float[N,4] a) { a = LeakyRelu<alpha: float = @slope>(t) },
                   else_branch = e () => (float[N,4] b) { b = Neg(x) }> }
    <domain: "pkg", opset_import: ["": 17]> inner (x) => (y) { one = Constant<value_float=1.0>()  y = Sub(x, one) }"""


def lowered(model, op, **options):
    result = onnxfix.fix(model, lower=[op], **options)
    assert result.ok, result.findings
    assert {"node-name", "shadowed-name"}.isdisjoint(finding.rule for finding in result.findings)
    assert_valid(result.model)
    bodies = (*graphs(result.model.graph), *result.model.functions)
    assert op not in {node.op_type for body in bodies for node in body.node}
    return result.model


@pytest.mark.parametrize("place", PLACES)
def test_a_loop_ends_where_its_condition_is_proven_false(place):
    model, feeds = nested(build(LOOP), place), {"x": data(3, 4)}
    assert_same(run(lowered(model, "Loop"), feeds), run(model, feeds))


def test_a_loop_that_depends_on_the_data_stays():
    model = build(
        LOOP.replace(
            "d = Less(i, two)", "s = ReduceSum<keepdims=0>(sum)  z = Neg(s)  d = Less(s, z)"
        )
    )
    result = onnxfix.fix(model, lower=["Loop"])
    assert not result.ok and result.model.graph.node == model.graph.node


def test_an_endless_loop_is_refused(monkeypatch):
    monkeypatch.setattr("onnxfix.limits.UNROLLED_NODES", 100)
    model = build(LOOP.replace("Less(i, two)", "Identity(c)").replace("Loop(most", 'Loop(""'))
    assert "over 100 nodes" in onnxfix.fix(model, lower=["Loop"]).findings[0].message


def test_a_scan_needs_its_length_and_no_other_size():
    assert "--dim T=..." in onnxfix.fix(build(SCAN), lower=["Scan"]).findings[0].message
    unrolled = lowered(build(SCAN), "Scan", dims={"T": 3})
    for rows in (1, 4):
        feeds = {"x": data(rows, 3, 2), "start": data(rows, 2)}
        assert_same(run(unrolled, feeds), run(build(SCAN), feeds))


@pytest.mark.parametrize("flag", [True, False])
def test_functions_are_inlined_with_their_attributes(flag):
    model = build(FUNCTIONS, domains={"pkg": 1})
    inlined = lowered(model, "functions")
    assert not inlined.functions and len(inlined.opset_import) == 1
    feeds = {"x": data(3, 4), "c": np.array(flag)}
    assert_same(run(inlined, feeds), run(model, feeds))


VARIANTS = [
    ("RNN", {}),
    ("GRU", {}),
    ("GRU", {"linear_before_reset": 1, "clip": 0.4}),
    ("LSTM", {"clip": 0.4}),
    ("LSTM", {"input_forget": 1}),
    (
        "LSTM",
        {
            "activations": ["HardSigmoid", "Relu", "Softsign"],
            "activation_alpha": [0.3],
            "activation_beta": [0.4],
        },
    ),
]


@pytest.mark.parametrize(
    ("variant", "direction", "optional"),
    list(itertools.product(VARIANTS, ["reverse", "bidirectional"], [False, True])),
)
def test_recurrent_layers(variant, direction, optional):
    op, attributes = variant
    sides, gates = 1 + (direction == "bidirectional"), {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    attributes = {k: v * sides if isinstance(v, list) else v for k, v in attributes.items()}
    weights = {"w": data(sides, gates * 5, 2), "r": data(sides, gates * 5, 5)}
    feeds = {"x": data(4, 3, 2)}
    if optional:
        weights["b"] = data(sides, gates * 10)
        feeds |= {"lengths": np.array([4, 0, 2], "i4"), "h": data(sides, 3, 5)}
        feeds |= {"c": -data(sides, 3, 5), "p": data(sides, 15)} if op == "LSTM" else {}
    outputs = ["y", "last", "memory"][: 3 if op == "LSTM" else 2]
    names = ["x", *weights, *list(feeds)[1:]]
    node = helper.make_node(op, names, outputs, hidden_size=5, direction=direction, **attributes)
    entry, dtype = helper.make_tensor_value_info, helper.np_dtype_to_tensor_dtype
    inputs = [
        entry(k, dtype(v.dtype), ["N" if d == 3 else d for d in v.shape]) for k, v in feeds.items()
    ]
    stored = [numpy_helper.from_array(v, k) for k, v in weights.items()]
    graph = helper.make_graph([node], "g", inputs, [entry(n, 1, None) for n in outputs], stored)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 11)])
    assert_same(run(lowered(model, op), feeds), run(model, feeds), 1e-4)
