"""onnxruntime computes with annotations, so what we write or leave can change a result."""

import numpy as np
import onnx
import pytest
from judges import assert_same, assert_valid, build, data, declared_dims, is_valid, run
from onnx import helper

import onnxfix

SMALL = "int64[1] zero = {0}, int64[1] one = {1}, int64[1] rest = {-1}"
MEAN = "s = Shape(r)  n = Gather(s, zero)  f = Cast<to=1>(n)  t = ReduceSum(r, zero)  y = Div(t, f)"
HIDE = "u = com.microsoft.SampleOp(x)"  # it returns x, and we know nothing of it


def model_of(text, opset=17):
    return build(text, opset, domains={"com.microsoft": 1})


def repaired(model, **options):
    result = onnxfix.fix(model, **options)
    assert result.ok, result.findings
    assert_valid(result.model)
    assert onnxfix.fix(result.model, **options | {"dims": None}).status == "clean"
    return result.model


def assert_gives(model, feeds, *expected):
    for optimize in (False, True):
        assert_same(run(model, feeds, optimize), expected, 1e-5)


@pytest.mark.parametrize("options", [{}, {"dims": {"B": 1}}])
@pytest.mark.parametrize("outputs", ["", ", float[?,?] part"])
def test_axes_of_one_name_may_be_fed_apart(outputs, options):
    text = f"""g (int64[B,S] ids, float[B,S] mask) => (int64[1] past{outputs}) <{SMALL}> {{
        s = Shape<start=1>(ids)  t = Shape<start=1>(mask)  old = Sub(t, s)
        part = Slice(mask, zero, old, one)  past = Shape<start=1>(part) }}"""
    model = repaired(onnx.shape_inference.infer_shapes(build(text)), **options)
    feeds = {"ids": np.ones((1, 1), np.int64), "mask": data(1, 6)}
    assert run(model, feeds, optimize=True)[0].tolist() == [5]


@pytest.mark.parametrize(
    ("annotation", "nodes"),
    [
        ("float[6,4] r", "r = Relu(u)"),
        ("float[6,4] u", "r = Relu(u)"),
        (
            "float[6,unk__1] r",
            "to = Constant<value_ints=[-1,4]>()  p = Relu(u)  r = Reshape(p, to)",
        ),
        ("float[6,C] r", "r = Relu(u)"),
    ],
)
@pytest.mark.parametrize("dims", [{}, {"T": 12, "C": 4}])
def test_unproven_number_does_not_reach_shape(annotation, nodes, dims):
    text = (
        f"g (float[T,C] x) => (float[?,?] y) <{annotation}, {SMALL}> {{ {HIDE}  {nodes}  {MEAN} }}"
    )
    model, x = repaired(model_of(text), dims=dims), data(12, 4)
    assert_gives(model, {"x": x}, np.maximum(x, 0).mean(0, keepdims=True))
    assert len(declared_dims(model)[annotation[-1]]) == 2


def test_unproven_number_does_not_reach_a_shape_that_we_add():
    text = f"""g (float[T] x) => (float[?] a, float[?] b) <float[6] u> {{
        {HIDE}  a, b = Split<num_outputs=2>(u) }}"""
    model, x = repaired(model_of(text, 18), split="sizes"), data(9)
    assert_gives(model, {"x": x}, x[:5], x[5:])


@pytest.mark.parametrize(
    "text",
    [
        f"g (float[6,4] x) => (int64[2] y) <float[6,4] u, int64[2] y0> {{ {HIDE}  y0 = Shape(u)  y = Abs(y0) }}",
        f"g (float[T,4] x) => (float[T,4] y) <float[T,4] u> {{ {HIDE}  y = Neg(u) }}",
        "g (float[T,4] x) => (float[T,4] y) <float[unk__7,?] a> { a = Relu(x)  y = Neg(a) }",
        "g (float[N] x, float[M] z) => (float[N] y) { y = Add(x, z) }",
        "g (float[N] x) => (float[N] y) <float[2] bias = {1,2}> { y = Add(x, bias) }",
        'g (float[N,H] x) => (float[N,"ceiling(H/2)"] y) <int64[1] a = {0}, int64[1] b = {1000}, int64[1] c = {1}, int64[1] d = {2}> { y = Slice(x, a, b, c, d) }',
        'g (float[N,S] x) => (float[N,"1"] y) <int64[1] a = {-1}, int64[1] b = {1000000}> { y = Slice(x, a, b, a) }',
        "g (float[P] p, float[S] x, float[total] m) => (float[total] k, float[total] y) { k = Concat<axis=0>(p, x)  y = Mul(k, m) }",
        "g (float[N] x) => (int64[1,found] a, int64[1,found] b) { a = NonZero(x)  n = Neg(x)  b = NonZero(n) }",
    ],
)
def test_what_does_no_harm_stays(text):
    model = model_of(text) if HIDE in text else build(text)
    assert onnxfix.check(model).findings == []


def test_inner_placeholder_is_unset_and_not_resolved():
    text = 'g (float[T,4] x) => (float[-1,-1] y) <float[-1,"?"] a> { a = Relu(x)  y = Neg(a) }'
    dims = declared_dims(repaired(build(text)))
    assert (dims["a"], dims["y"]) == ([None, None], ["T", 4])


def test_numbers_after_a_stale_one_are_not_trusted():
    text = """g (float[T,4] x) => (float[?,4] y) <float[1,4] a, float[1,4] u> {
        a = Relu(x)  u = com.microsoft.SampleOp(a)  y = Neg(u) }"""
    dims = declared_dims(repaired(model_of(text)))
    assert (dims["a"], dims["u"], dims["y"]) == (["T", 4], [None, None], [None, 4])


def test_false_formula_is_refuted():
    text = 'g (float[N] x) => (float["3*N"] y) { y = Concat<axis=0>(x, x) }'
    (finding,) = onnxfix.check(build(text)).findings
    assert finding.message == "axis 0 is 2*N, not 3*N: [3*N] -> [?]"


def test_merged_decoder_keeps_its_true_names():
    total = 'float["past + new"]'
    text = f"""g (float[past] p, float[new] x, bool c) => ({total} y, float[new] z) {{
        y, z = If(c) <then_branch = t () => ({total} a, float[?] e) {{
                          a = Concat<axis=0>(p, x)  e = Constant<value_floats=[1.0]>() }},
                      else_branch = f () => ({total} b, float[?] g) {{ b = Neg(x)  g = Neg(x) }}> }}"""
    assert [finding.location for finding in onnxfix.check(build(text)).findings] == ["output 'z'"]


def test_loop_without_a_trip_keeps_its_empty_result():
    model = build("""g (float[K,4] x) => (float[?,?,?] y) <int64 z = {0}, bool t = {1}> {
        s = Shape(x)  n = Gather(s, z)
        y = Loop(n, t) <body = b (int64 i, bool c) => (bool d, float[?,?] o) <float[?,?] r> {
            d = Identity(c)  row = Gather(x, i)  rs = Shape(row)  two = Constant<value_ints=[2]>()
            half = Div(rs, two)  to = Concat<axis=0>(half, two)  r = Reshape(row, to)  o = Relu(r) }> }""")
    fixed, feeds = repaired(model), {"x": data(0, 4)}
    for optimize in (False, True):
        assert_same(run(fixed, feeds, optimize), run(model, feeds, optimize))


@pytest.mark.parametrize(
    "window",
    [
        "MaxPool<kernel_shape=[1,1], strides=[2,2], ceil_mode=1>",
        "AveragePool<kernel_shape=[3,2], strides=[3,3], pads=[1,0,1,0], ceil_mode=1, count_include_pad=1>",
    ],
)
@pytest.mark.parametrize("how", ["unset", "declared", "pinned", "converted"])
def test_pool_that_onnx_counts_differently(window, how):
    text = (
        f"g (float[1,1,%s] x) => (float[1,1,%s] y, int64[4] s) {{ y = {window}(x)  s = Shape(y) }}"
    )
    feeds = {"x": data(1, 1, 8, 4)}
    y, shape = run(build(text % ("H,W", "?,?"), 19), feeds)
    true = "{},{}".format(*shape[2:])
    model, options = {
        "unset": (build(text % ("8,4", "?,?"), 19), {}),
        "declared": (build(text % ("8,4", true), 19), {}),
        "pinned": (build(text % ("H,W", "?,?"), 19), {"dims": {"H": 8, "W": 4}}),
        "converted": (build(text % ("8,4", true), 22, 10), {"opset": 21}),
    }[how]
    assert is_valid(model) == (how != "declared")
    fixed = repaired(model, **options)
    if how == "unset":
        assert fixed.graph.node == model.graph.node
    else:
        assert_gives(fixed, feeds, y, shape)


@pytest.mark.parametrize(
    ("width", "nodes", "is_rewritten"),
    [
        (4, "y, i = MaxPool<kernel_shape=[1,1], strides=[2,2], ceil_mode=1>(x)", True),
        (5, "y, i = MaxPool<kernel_shape=[1,2], strides=[2,2], ceil_mode=1>(x)", False),
        (4, 'y = AveragePool<kernel_shape=[1,1], strides=[2,2], ceil_mode=1, auto_pad="SAME_UPPER">(x)  i = Cast<to=7>(y)', False),
    ],
)  # fmt: skip
@pytest.mark.parametrize("measured", ["x", "y"])
def test_pool_that_cannot_be_cut(width, nodes, is_rewritten, measured):
    outputs = "float[1,1,?,?] y, int64[1,1,?,?] i, int64[4] s"
    model = build(f"g (float[1,1,H,W] x) => ({outputs}) {{ {nodes}  s = Shape({measured}) }}", 19)
    result = onnxfix.fix(model, dims={"H": 8, "W": width})
    (finding,) = (finding for finding in result.findings if finding.rule == "pool-size")
    assert finding.fixed == is_rewritten
    assert result.ok == (is_rewritten or measured == "x")
    assert_valid(result.model)
    if result.ok:
        feeds = {"x": data(1, 1, 8, width)}
        assert_gives(result.model, feeds, *run(model, feeds))


def test_rank_below_a_squeeze_without_axes_goes_with_its_numbers():
    text = f"""g (float[N,4,H] x) => (int64[1] y) <float[2,4,6] a, {SMALL}> {{
        a = Squeeze(x)  s = Shape(a)  y = Gather(s, zero) }}"""
    assert_gives(repaired(build(text)), {"x": data(1, 4, 6)}, np.array([4]))


def test_inner_number_does_not_become_a_name_that_may_be_fed_apart():
    text = """g (float[N,4] x, float[N,4] z) => (float[?,4] y) <float[1,4] a, float[1,4] b> {
        a = Neg(z)  s = Shape(z)  b = Reshape(z, s)  y = Concat<axis=0>(a, b, x) }"""
    dims = declared_dims(repaired(build(text)))
    assert (dims["a"], dims["b"]) == (["N", 4], [None, 4])


def test_past_that_is_empty_only_by_name():
    text = f"""g (int64[S] ids, float[S] mask) => (int64[1] past) <float[0] part, {SMALL}> {{
        s = Shape(ids)  t = Shape(mask)  old = Sub(t, s)  part = Slice(mask, zero, old)  past = Shape(part) }}"""
    feeds = {"ids": np.ones(1, np.int64), "mask": data(6)}
    assert_gives(repaired(build(text)), feeds, np.array([5]))


def test_unproven_number_that_a_pin_contradicts():
    text = """g (float[4,H] x, int64[2] s) => (float[4,?] y) <float[4,6] a> {
        zero = ReduceSum<keepdims=0>(s)  own = Shape(x)  to = Add(own, zero)  a = Reshape(x, to)  y = Mul(x, a) }"""
    x = data(4, 12)
    assert_gives(repaired(build(text), dims={"H": 12}), {"x": x, "s": np.int64([0, 0])}, x * x)


def test_valid_model_stays_valid():
    text = """g (float[1,1,8,8] x) => (float[1,1,?,?] y) {
        y = MaxPool<kernel_shape=[1,1], strides=[2,2], auto_pad="SAME_UPPER", ceil_mode=1>(x) }"""
    assert_valid(onnxfix.fix(build(text)).model)


def test_output_that_only_the_checker_rejects():
    model = build("""g (float[1,3,2] a, float[2,2,4] b) => (float[2,3,4] y) {
        y = Einsum<equation="bik,bkj->bij">(a, b) }""")
    assert declared_dims(repaired(model))["y"] == [None, 3, 4]


def test_annotation_of_a_function_below_ir_10_stays():
    text = """g (float[N,4] x) => (float[N,4] y) { y = pkg.f(x) }
        <domain: "pkg", opset_import: ["": 17]> f (a) => (b) { t = Relu(a)  b = Neg(t) }"""
    model = build(text, domains={"pkg": 1})
    for name in ("pkg::f/t", "pkg::f/gone"):
        model.graph.value_info.append(helper.make_tensor_value_info(name, 1, ["N", 4]))
    assert [entry.name for entry in repaired(model).graph.value_info] == ["pkg::f/t"]


def test_subgraph_of_a_search_operator_is_left_alone():
    model = model_of("""g (int32[B,S] ids, int32[1] most) => (int32[B,T] y) {
        y = com.microsoft.GreedySearch<eos_token_id=1, pad_token_id=0, decoder =
            d (int32[B,S] input_ids, float[2,B,4,P,8] past) => (float[2,B,4,P,8] present) {
                s = Shape(past)  present = Reshape(past, s) }>(ids, most) }""")
    before, after = (
        m.graph.node[0].attribute[-1].g for m in (model, onnxfix.fix(model, dims={"B": 1}).model)
    )
    assert (after.input, after.output) == (before.input, before.output)


def test_type_of_an_operator_outside_its_opset_is_not_guessed():
    text = """g (float16[2,4] x) => (float[2,4] y) <float[4] w = {1,2,3,4}> {
        y = LayerNormalization(x, w) }"""
    model, feeds = build(text, 13), {"x": data(2, 4).astype(np.float16)}
    assert_same(run(onnxfix.fix(model).model, feeds), run(model, feeds))


CACHE = """g (float[P,4] past, float16[N,4] x) => (float[T,4] present, float16[T,4] y) {
    half = Cast<to=10>(past)  present = Concat<axis=0>(half, x)  y = Neg(present) }"""


def test_relabelling_an_output_names_the_other_choice():
    relabelled, warning = onnxfix.fix(build(CACHE)).findings
    assert relabelled.fixed and "--unsafe-fixes" in relabelled.message
    assert (warning.severity, warning.fixed) == ("warning", False)
    assert "'past' stays float" in warning.message


def test_output_keeps_its_type_through_a_cast():
    feeds = {"past": np.ones((2, 4), np.float32), "x": np.ones((1, 4), np.float16)}
    ones = np.ones((3, 4), np.float32)
    assert_gives(repaired(build(CACHE), unsafe_fixes=True), feeds, ones, -ones.astype(np.float16))
    model = build("g (float[N,4] x) => (int32[2] y) { y = Shape(x) }")
    assert_gives(repaired(model, unsafe_fixes=True), {"x": data(3, 4)}, np.int32([3, 4]))
