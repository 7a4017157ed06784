"""Declared shapes: what is replaced, and what has to stay."""

import numpy as np
import pytest
from judges import assert_valid, build, data, declared_dims, false_claims, run

import onnxfix


def repaired_dims(text, opset=17, **options):
    result = onnxfix.fix(build(text, opset, domains={"acme": 1}), **options)
    assert result.ok, result.findings
    return declared_dims(result.model)


@pytest.mark.parametrize(
    "dim", ["-1", "-2", "?", '"?"', '"*"', "None", '"-1"', '""', '"4"', '" "', "unk"]
)
def test_each_placeholder_axis_gets_its_own_name(dim):
    dims = repaired_dims(
        f"g (float[{dim},0,{dim}] x) => (float[{dim},0,{dim}] y) {{ y = Transpose(x) }}"
    )
    assert (dims["x"], dims["y"]) == (["x_dim0", 0, "x_dim2"], ["x_dim2", 0, "x_dim0"])


def test_new_dim_names_are_identifiers_that_do_not_collide():
    dims = repaired_dims(
        'g (float[-1,a_0_dim0] "a:0", float[-1] "1") => (float[?] y) { y = Neg("1") }'
    )
    assert (dims["a:0"], dims["1"]) == (["a_0_dim0_1", "a_0_dim0"], ["dim_1_dim0"])


@pytest.mark.parametrize(
    "text",
    [
        'g (float["past + 1",unk__3] x) => (float["past + 1",unk__3] y) { y = Relu(x) }',
        "g (float[N,4] x) => (float[twice,classes] y) { y = Concat<axis=0>(x, x) }",
        "g (float[N,4] x) => (float[7,M] y) <float[3] a> { a = acme.Op(x)  y = Relu(a) }",
        "g (float[N,K] x, float[8,2] w) => (float[N,2] y) <float[N,8] a> { a = Relu(x)  y = MatMul(a, w) }",
        "g (float[N] x, float[M] z) => (float[N,1] y) <float[N] b, int64[1] one = {1}> { b = Neg(z)  c = Unsqueeze(x, one)  d = MatMul(x, b)  y = Mul(c, d) }",
        "g (float x) => (float y) <float a> { a = Relu(x)  y = Neg(a) }",
    ],
)
def test_what_is_true_or_unproven_stays(text):
    model = build(text, domains={"acme": 1})
    assert onnxfix.fix(model).model == model


@pytest.mark.parametrize(
    ("text", "dims"),
    [
        ("g (float[N] x, float[M] z) => (float[N] y) { y = Relu(z) }", ["M"]),
        (
            "g (float[N] x, float[M] z) => (float[T] w, float[T] y) { w = Neg(x)  y = Relu(z) }",
            ["M"],
        ),
        (
            "g (float[N] x) => (float[N] y) <int64[1] a = {0}, int64[1] b = {512}> { y = Slice(x, a, b) }",
            [None],
        ),
        (
            "g (float[N] x, bool c) => (float[1] y) { y = If(c) <then_branch = t () => (float[?] p)"
            " { p = Neg(x) }, else_branch = e () => (float[?] q) { q = Concat<axis=0>(x, x) }> }",
            [None],
        ),
        ("g (float[N] x) => (float[3] y) <float[1] s = {0.3}> { y = Resize(x, , s) }", [None]),
        ("g (float[N] x) => (int64[1,N] y) { y = NonZero(x) }", [1, None]),
        ("g (float[N] x) => (float[unk__1] y) { y = acme.Op(x) }", [None]),
        (
            "g (float[N] x, int64[1] s) => (float[?] z) <float[3] y> { y = ConstantOfShape(s)  z = Neg(y) }",
            [None],
        ),
    ],
)
def test_what_is_refuted_goes(text, dims):
    assert repaired_dims(text)["y"] == dims


@pytest.mark.parametrize(
    ("source", "attributes", "length"),
    [
        ("x", "", 3),
        ("x", "<start=-2>", 2),
        ("x", "<start=2, end=1>", 0),
        ("x", "<start=-9, end=9>", 3),
        ("u", "", None),
    ],
)
def test_shape_is_declared_with_rank_1(source, attributes, length):
    text = f"g (float[N,3,4] x) => (float[?] y) {{ u = acme.Op(x)  s = Shape{attributes}({source})  y = Cast<to=1>(s) }}"
    assert repaired_dims(text)["s"] == [length]


def test_any_rank_input_is_cured_by_removing_its_shape():
    model = build("g (float x) => (int64[?] y) { r = Relu(x)  y = Shape(r) }")
    result = onnxfix.fix(model, annotate=True)
    assert declared_dims(result.model) == {"r": None, "y": [None], "x": []}
    assert "--input-shape x=any" in result.findings[-1].message
    cured = onnxfix.fix(model, input_shapes={"x": None})
    assert cured.ok
    assert run(cured.model, {"x": data(2, 3)}, optimize=True)[0].tolist() == [2, 3]


def test_annotate_writes_formulas_and_skips_what_depends_on_data():
    text = """g (float[N,1,L] x) => (float[?,?,?] y) {
        p = MaxPool<kernel_shape=[3], strides=[2]>(x)  k = NonZero(p)  y = Concat<axis=2>(p, x) }"""
    dims = repaired_dims(text, annotate=True)
    assert (dims["p"], dims["k"]) == (["N", 1, "(L + 1) // 2 - 1"], [3, None])
    assert repaired_dims(text)["y"] == ["N", 1, None]
    assert repaired_dims(text, annotate=True, target="tract")["p"] == ["N", 1, None]


def test_a_data_dependent_size_keeps_its_identity():
    text = """g (float[N] x) => (float[?] y) {
        k = NonZero(x)  a = Size(k)  t = Transpose(k)  b = Size(t)  none = Sub(a, b)
        one = Constant<value_ints=[1]>()  s = Add(none, one)  y = ConstantOfShape(s) }"""
    assert repaired_dims(text)["y"] == [1]


def test_control_flow_against_onnxruntime():
    text = """g (float[N,4] x, bool c) => (float[?,?] grown, float[?,?,?] stack, float[?] sum, float[?,?] rows, float[?,?] y)
        <int64 three = {3}, float[4] start = {0,0,0,0}> {
        grown, stack = Loop(three, "", x) <body = b (int64 i, bool go, float[?,?] s) => (bool on, float[?,?] t, float[?,?] each) {
            on = Identity(go)  t = Concat<axis=0>(s, x)  each = Neg(x) }>
        sum, rows = Scan(start, x) <num_scan_inputs=1, body = a (float[?] total, float[?] row) => (float[?] next, float[?] copy) {
            next = Add(total, row)  copy = Identity(row) }>
        y = If(c) <then_branch = t () => (float[?,?] p) { p = Relu(x) }, else_branch = e () => (float[?,?] q) { q = Concat<axis=1>(x, x) }> }"""
    model = onnxfix.fix(build(text), annotate=True).model
    assert_valid(model)
    dims = declared_dims(model)
    assert [dims[name] for name in ("grown", "stack", "sum", "rows", "y")] == [
        ["4*N", 4],
        [3, "N", 4],
        [4],
        ["N", 4],
        ["N", None],
    ]
    assert false_claims(model, [{"x": data(n, 4), "c": np.array(n == 2)} for n in (2, 5)]) == []


def test_a_contradiction_is_one_error_that_names_everything():
    text = "g (float[N,768] x, float[512,10] w) => (float[N,3] y) { [fc] a = MatMul(x, w)  b = Add(a, x)  y = Relu(b) }"
    (finding,) = onnxfix.fix(build(text)).findings
    assert (finding.location, finding.severity, finding.fixed) == ("MatMul 'fc'", "error", False)
    for part in ("'x' [N, 768]", "'w' [512, 10]", "axis 1", "axis 0"):
        assert part in finding.message


def test_a_long_graph_needs_no_recursion():
    nodes = " ".join(f"v{n + 1} = Relu(v{n})" for n in reversed(range(5000)))
    assert repaired_dims(f"g (float[N] v0) => (float[1] v5000) {{ {nodes} }}")["v5000"] == ["N"]


@pytest.mark.parametrize("reader", ["Concat<axis=0>(r, x)", "Mul(r, x)"])
def test_a_pin_clears_an_unproven_number_that_a_reader_cannot_take(reader):
    model = build(f"""g (float[2,H] x) => (float[?,?] y) <float[?,6] r> {{
        d = Sub(x, x)  t = ReduceSum<keepdims=0>(d)  z = Cast<to=7>(t)  s = Shape(x)  to = Add(s, z)
        r = Reshape(x, to)  y = {reader} }}""")
    pinned = onnxfix.fix(model, dims={"H": 8}).model
    assert declared_dims(pinned)["r"][1] is None
    assert run(pinned, {"x": data(2, 8)})[0].shape[1] == 8


def test_a_zero_by_equal_names_goes_with_the_unproven_numbers_beside_it():
    text = """g (float[N,4] x, float[N,4] z) => (int64[2] y) <int64[1] zero = {0}, float[0,4] r> {
        a = Shape<end=1>(x)  b = Shape<end=1>(z)  n = Sub(b, a)
        d = Sub(z, z)  t = ReduceSum<keepdims=0>(d)  i = Cast<to=7>(t)  s = Shape(z)  to = Add(s, i)
        v = Reshape(z, to)  r = Slice(v, zero, n, zero)  y = Shape(r) }"""
    assert repaired_dims(text)["r"] == [None, None]
