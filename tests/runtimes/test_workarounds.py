"""Graphs that a runtime refuses or miscomputes, and runs right after `--target`."""

import numpy as np
import pytest
import runtimes
from judges import build, data, dims_of, run

import onnxfix


def graph(x, y, body, stored=""):
    return build(
        f"g (float[{x}] x) => (float[{y}] y) <{stored or 'float unused = {0}'}> {{ {body} }}", 18
    )


ONE, HALF = "float one = {1}", "float half = {0.5}"
BUGS = {
    ("openvino", "huge_mask"): graph(
        "2,1", "2,2", "on = Sign(x) mask = Abs(on) off = Sub(one, mask) low = Mul(off, huge) y = Add(low, bias)",
        f"{ONE}, float huge = {{-3e38}}, float[2] bias = {{1,2}}",
    ),
    ("tract", "far_end"): graph("N", "?", "y = Slice(x, start, end)", "int64[1] start = {1}, int64[1] end = {1000000000}"),
    ("tract", "int64_data"): build("g (float[2,4] x) => (int64[2,4] y) { y = Cast<to=7>(x) }"),
    ("iree", "idle_stride"): graph("1,1,2", "1,1,1", "y = Conv<strides=[2], pads=[1,1], kernel_shape=[3]>(x, w)", "float[1,1,3] w = {1,2,3}"),
    ("opencv", "fusable_gelu"): graph(
        "2,8", "2,8", "a = Div(x, root) b = Erf(a) c = Add(b, one) d = Mul(half, c) y = Mul(x, d)",
        f"{ONE}, {HALF}, float root = {{1.4142135}}",
    ),
    ("opencv", "tall_bias"): graph(
        "2,3,2", "2,3,2", "a = MatMul(x, w) y = Add(a, b)", "float[2,2] w = {1,2,3,4}, float[1,1,2] b = {1,2}"
    ),
    ("mnn", "backwards"): graph(
        "2,4,6,6", "2,4,6,6", "y = Slice(x, back, end, axis, back)",
        "int64[1] back = {-1}, int64[1] end = {-9223372036854775807}, int64[1] axis = {3}",
    ),
    ("mnn", "cast_to_bool"): graph("2,4", "2,4", "a = Mul(x, x) b = Cast<to=9>(a) y = Cast<to=1>(b)"),
    ("mnn", "no_reduction"): graph("2,1", "2,3", 'y = ScatterElements<reduction="none", axis=1>(zeros, at, x)', "float[2,3] zeros = {0,0,0,0,0,0}, int64[2,1] at = {1,1}"),
    ("mnn", "1d"): graph("1,2,6", "1,1,5", "y = Conv(x, w)", "float[1,2,2] w = {1,2,3,4}"),
    ("qnn", "direct_cast"): build("g (float[2,4] x) => (int64[2,4] y) { y = Cast<to=7>(x) }"),
    ("qnn", "lone_erf"): graph("2,4", "2,4", "y = Erf(x)"),
}  # fmt: skip


@pytest.mark.parametrize(("target", "name"), BUGS)
def test_wrong_before_and_right_after(target, name):
    model = BUGS[target, name]
    feed = {"x": data(*(d if isinstance(d, int) else 3 for d in dims_of(model.graph.input[0])))}
    expected = run(model, feed)
    assert runtimes.problem(target, model, feed, expected)
    result = onnxfix.fix(model, target=target)
    assert result.ok, result.findings
    assert runtimes.problem(target, result.model, feed, expected) is None


@pytest.mark.parametrize("target", ["openvino", "mnn"])
def test_an_uneven_split_on_a_dynamic_axis(target):
    text = "g (float[2,L] x) => (float[2,?] a, float[2,?] b, float[2,?] c) { a, b, c = Split<axis=1, num_outputs=3>(x) }"
    model, feed = build(text, 18), {"x": data(2, 10)}
    expected = np.split(feed["x"], [4, 8], axis=1)
    assert runtimes.problem(target, model, feed, expected)
    assert runtimes.problem(target, onnxfix.fix(model, target=target).model, feed, expected) is None


@pytest.mark.parametrize("target", runtimes.TARGETS)
def test_a_local_function(target):
    text = """g (float[2,4] x) => (float[2,4] y) { y = local.Twice(x) }
    <domain: "local", opset_import: ["": 17]> Twice (a) => (b) { b = Add(a, a) }"""
    model, feed = build(text, domains={"local": 1}), {"x": data(2, 4)}
    result = onnxfix.fix(model, target=target)
    assert result.ok, result.findings
    assert runtimes.problem(target, result.model, feed, [feed["x"] * 2]) is None
