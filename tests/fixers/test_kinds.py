"""Kinds of invalid model, each beside a healthy twin that onnxruntime runs."""

import numpy as np
import pytest
from judges import assert_same, assert_valid, build, data, dims_of, run
from nesting import nested
from onnx import helper, numpy_helper

import onnxfix

DEFAULT, TARGET, UNSAFE = {}, {"target": "onnxruntime"}, {"unsafe_fixes": True}
IMAGE = "(float[1,3,2,2] x) => (float[1,3,2,2] y)"
CHANNELS = "<float[3] w = {1,2,4}, float[3,1,1] column = {1,2,4}>"
LARGER = "(float[1,3,2,2] x) => (float[1,3,4,4] y) <float[4] s = {1,1,2,2}>"
SEQUENCE = "(float[2,1,1] x, float[1,4,1] w) => (float[2,1,1,1] y)"

# The options, the signature, and then the faulty and the healthy nodes, each after its opset.
KINDS = {
    "scalar fill": (DEFAULT, "(float[2] x) => (float[2] y)",
        17, "s = Shape(x)  y = ConstantOfShape<value=float {3}>(s)", 17, "s = Shape(x)  y = ConstantOfShape<value=float[1] {3}>(s)"),
    "blank outputs": (DEFAULT, IMAGE + CHANNELS,
        17, 'y, "", "" = BatchNormalization(x, w, w, w, w)', 17, "y = BatchNormalization(x, w, w, w, w)"),
    "blank required output": (DEFAULT, "(float[4] x) => (float[2] y) <int64[1] k = {2}>",
        17, 'y, "" = TopK(x, k)', 17, "y, i = TopK(x, k)"),
    "Gemm without C": (DEFAULT, "(float[2,2] x) => (float[2,2] y)", 9, "y = Gemm(x, x)", 17, "y = Gemm(x, x)"),
    "CumSum without an axis": (DEFAULT, "(float[3] x) => (float[3] y) <int64 a = {0}>", 11, "y = CumSum(x)", 11, "y = CumSum(x, a)"),
    "letter case": (DEFAULT, IMAGE,
        17, 'y = MaxPool<kernel_shape=[2,2], auto_pad="same_upper">(x)', 17, 'y = MaxPool<kernel_shape=[2,2], auto_pad="SAME_UPPER">(x)'),
    "old spelling": (DEFAULT, LARGER, 17, 'y = Resize<mode="bilinear">(x, "", s)', 17, 'y = Resize<mode="linear">(x, "", s)'),
    "axis without effect": (DEFAULT, "(uint8[3] x) => (float[3] y) <float s = {0.5}>",
        10, "y = DequantizeLinear<axis=0>(x, s)", 10, "y = DequantizeLinear(x, s)"),
    "broadcast after its time": (DEFAULT, IMAGE + CHANNELS, 8, "y = Add<broadcast=1, axis=1>(x, w)", 17, "y = Add(x, column)"),
    "opset 6 broadcast": (TARGET, IMAGE + CHANNELS, 6, "y = Mul<broadcast=1, axis=1>(x, w)", 17, "y = Mul(x, column)"),
    "opset 6 slopes": (TARGET, IMAGE + CHANNELS, 6, "y = PRelu(x, w)", 17, "y = PRelu(x, column)"),
    "is_test": (TARGET, IMAGE + CHANNELS,
        1, "n = BatchNormalization<is_test=1, consumed_inputs=[0,0,0,1,1]>(x, w, w, w, w)  y = Dropout<ratio=0.3, is_test=1>(n)",
        17, "y = BatchNormalization(x, w, w, w, w)"),
    "opset 1 layout": (TARGET, "(float[2,3] x) => (double[14] y) <int64[1] all = {-1}, int64[4] pads = {0,1,0,0}>",
        1, 'c = Concat(x, x)  p = Pad<paddings=[0,1,0,0]>(c)  r = Reshape<shape=[-1]>(p)  y = Cast<to="DOUBLE">(r)',
        17, "c = Concat<axis=1>(x, x)  p = Pad(c, pads)  r = Reshape(p, all)  y = Cast<to=11>(r)"),
    "opset 1 Upsample": (TARGET, LARGER, 1, "y = Upsample<height_scale=2.0, width_scale=2.0>(x)", 10, "y = Resize(x, s)"),
    "opset 6 Gemm": (TARGET, "(float[2,2] x) => (float[2,2] y) <float[2] c = {1,2}>",
        6, "y = Gemm<broadcast=1>(x, x, c)", 17, "y = Gemm(x, x, c)"),
    "ended operator": (TARGET, IMAGE, 13, "y = ScaledTanh<alpha=2.0, beta=0.5>(x)", 9, "y = ScaledTanh<alpha=2.0, beta=0.5>(x)"),
    "later operator": (TARGET, IMAGE, 9, "s = Softmax(x)  y = HardSwish(s)",
        14, "f = Flatten(x)  m = Softmax(f)  z = Shape(x)  s = Reshape(m, z)  y = HardSwish(s)"),
    "later type": (TARGET, "(int32[3] x) => (int32[3] y)", 13, "y = Relu(x)", 14, "y = Relu(x)"),
    "index type without a kernel": (TARGET, "(int32[2] x) => (float[2,3] y) <int32 d = {3}, float[2] v = {0,1}>",
        11, "i = Cast<to=5>(x)  y = OneHot(i, d, v)", 11, "y = OneHot(x, d, v)"),
    "float16 scales": (UNSAFE, "(float16[1,1,2,2] x) => (float16[1,1,4,4] y) <float[4] s = {1,1,2,2}>",
        17, 'h = Cast<to=10>(s)  y = Resize(x, "", h)', 17, 'y = Resize(x, "", s)'),
    "float constant among halves": (UNSAFE, "(float16[2] x) => (float16[2] y) <float[2] c = {0.5, -3e38}, float[2] held = {0.5, -65504}>",
        17, "y = Min(x, c)", 17, "h = Cast<to=10>(held)  y = Min(x, h)"),
    "Random's dtype": (UNSAFE, "(float16[2] x) => (float16[2] y)",
        17, "r = RandomUniformLike<dtype=1, low=2.0, high=2.0>(x)  y = Mul(x, r)", 17, "y = Add(x, x)"),
    "a Cast for an output and for inner nodes": (UNSAFE, "(float16[2] x) => (float[2] y, float16[2] z)",
        17, "y = Cast<to=1>(x)  z = Mul(y, x)", 17, "y = Cast<to=1>(x)  z = Mul(x, x)"),
    "the outputs keep their types": (UNSAFE, "(float[2] past, float16[2] x) => (float[4] y)",
        17, "p = Cast<to=10>(past)  y = Concat<axis=0>(p, x)", 17, "p = Cast<to=10>(past)  c = Concat<axis=0>(p, x)  y = Cast<to=1>(c)"),
    "forbidden type": (UNSAFE, "(int32[3] x) => (bool[3] y)", 17, "y = Not(x)", 17, "b = Cast<to=9>(x)  y = Not(b)"),
    "clip of 0": (UNSAFE, SEQUENCE, 17, "y = LSTM<hidden_size=1, clip=0.0>(x, w, w)", 17, "y = LSTM<hidden_size=1>(x, w, w)"),
    "a constant defined twice": (UNSAFE, "(float[2] x) => (float[2] y)",
        17, "c = Constant<value_float=1.0>()  a = Mul(x, c)  c = Constant<value_float=3.0>()  y = Add(a, c)",
        17, "c = Constant<value_float=3.0>()  a = Mul(x, c)  y = Add(a, c)"),
}  # fmt: skip


def feeds_for(model):
    return {
        entry.name: abs(data(*dims_of(entry)) * 2).astype(
            helper.tensor_dtype_to_np_dtype(entry.type.tensor_type.elem_type)
        )
        - (entry.type.tensor_type.elem_type == 1)
        for entry in model.graph.input
    }


@pytest.mark.parametrize("place", ["graph", "if"])
@pytest.mark.parametrize("kind", KINDS)
def test_it_comes_to_compute_what_its_twin_does(kind, place):
    options, signature, opset, faulty, healthy_opset, healthy = KINDS[kind]
    model = nested(build(f"g {signature} {{ {faulty} }}", opset), place)
    twin = build(f"g {signature} {{ {healthy} }}", healthy_opset)
    result = onnxfix.fix(model, **options)
    assert result.status == "fixed", result.findings
    assert_valid(result.model)
    feeds = feeds_for(twin)
    assert_same(run(result.model, feeds, optimize=True), run(twin, feeds), 1e-5)
    assert onnxfix.fix(result.model, **options).status == "clean"


@pytest.mark.parametrize("kind", [kind for kind in KINDS if KINDS[kind][0] is UNSAFE])
def test_a_guess_is_left_to_its_option(kind):
    _, signature, opset, faulty, *_ = KINDS[kind]
    model = build(f"g {signature} {{ {faulty} }}", opset)
    result = onnxfix.fix(model)
    assert result.model.graph.node == model.graph.node
    assert any("--unsafe-fixes" in finding.message for finding in result.findings)


@pytest.mark.parametrize(
    ("opset", "nodes", "message"),
    [
        (9, "y = HardSwish(x)", "--opset 14"),
        (9, 'y = DepthToSpace<blocksize=1, mode="CRD">(x)', "--opset 11"),
        (13, "i = Cast<to=6>(x)  r = Relu(i)  y = Cast<to=1>(r)", "--opset 14"),
        (13, "y = ImageScaler<scale=2.0>(x)", "--lower ImageScaler"),
        (17, "y = LpNormalization<p=3>(x)", "p is 3, and has to be one of 1, 2"),
        (17, "c = Cast<to=9>(x)  d = Cast<to=11>(x)  y = Where(c, x, d)", "'d' is double, but must agree in type with 'x';"),
        (17, "r = Relu(x)  y = EyeLike(r)", "EyeLike -> 'y'"),
    ],
)  # fmt: skip
def test_what_remains_names_its_cause_and_way_out(opset, nodes, message):
    result = onnxfix.fix(build(f"g {IMAGE} {{ {nodes} }}", opset))
    errors = [f"{f.location}: {f.message}" for f in result.findings if not f.fixed]
    assert not result.ok and message in errors[0]


def test_a_cut_piece_says_how_to_declare_its_input():
    model = build("g (float[4] b) => (float[2,4] y) { s = Neg(x)  y = Add(s, b) }")
    with pytest.raises(onnxfix.ModelError, match="--input-shape x="):
        onnxfix.fix(model)
    whole = onnxfix.fix(model, input_shapes={"x": [2, 4]}).model
    assert_same(run(whole, {"x": data(2, 4), "b": data(4)}), [data(4) - data(2, 4)])


def test_of_two_initializers_the_last_holds_as_in_onnxruntime():
    model = build("g (float[2] x) => (float[2] y) <float w = {2}, float w = {3}> { y = Mul(x, w) }")
    repaired = onnxfix.fix(model, unsafe_fixes=True).model
    assert_valid(repaired)
    assert_same(run(repaired, {"x": data(2)}), run(model, {"x": data(2)}))


def test_the_inputs_of_a_search_keep_their_names():
    text = """g (int32[B,S] input_ids, int32[1] most) => (int32[B,T] y) {
        y = com.microsoft.GreedySearch<eos_token_id=1, pad_token_id=0, decoder =
            d (int32[B,S] input_ids) => (float[B,S] logits) { logits = Cast<to=1>(input_ids) }>(input_ids, most) }"""
    assert onnxfix.fix(build(text, domains={"com.microsoft": 1})).status == "clean"


def test_what_onnxruntime_runs_is_no_error():
    text = """g (float16[2,4] x) => (float[2,4] y) { [c] a = Constant<value_float=1.0>()
        [c] b = Constant<value_float=2.0>()  n = LayerNormalization(x, w)  y = Sum(n, a, b) }"""
    model = build(text, 13)
    model.graph.initializer.append(numpy_helper.from_array(data(4), "w"))
    assert onnxfix.check(model).ok
    feeds = {"x": data(2, 4).astype(np.float16)}
    assert_same(run(onnxfix.fix(model).model, feeds), run(model, feeds))


CONVERSIONS = {
    "an ended operator": (8, 13, IMAGE, "y = ImageScaler<scale=2.0, bias=[1.0,2.0,3.0]>(x)"),
    "Pow of two types": (13, 11, "(float[3] x, double[3] e) => (float[3] y)", "a = Abs(x)  y = Pow(a, e)"),
    "Softmax of nothing": (11, 13, "(float[1,N,3,4] x) => (float[1,N,3,4] y)", "y = Softmax<axis=2>(x)"),
    "Reshape to nothing": (14, 13, "(float[3,N] x) => (float[N,3] y)", "t = Transpose(x)  s = Shape(t)  y = Reshape<allowzero=1>(x, s)"),
    "the sign of zero": (10, 11, "(float[1] x) => (float[2] y, float[2] z)",
        "a = Pad<pads=[0,1], value=0.0>(x)  b = Pad<pads=[0,1], value=-0.0>(x)  y = Reciprocal(a)  z = Reciprocal(b)"),
    "a negative index": (9, 11, "(float[4] x) => (float[4,3] y) <int64 d = {3}, float[2] v = {0,1}>", "i = Cast<to=7>(x)  y = OneHot(i, d, v)"),
    "no bound on halves": (10, 11, "(float16[4] x) => (float16[4] y)", "z = Sub(x, x)  r = Div(x, z)  y = Clip<min=0.0>(r)"),
    "an overhanging window": (19, 17, "(float[1,1,4] x) => (float[1,1,?] y)",
        "y = AveragePool<kernel_shape=[3], strides=[2], pads=[1,1], ceil_mode=1, count_include_pad=1>(x)"),
    "pads that may be negative": (19, 18, "(float[1,1,4] x) => (float[1,1,2] y)",
        'y = AveragePool<kernel_shape=[1], strides=[2], auto_pad="SAME_UPPER">(x)'),
    "no kernel for the operator": (17, 22, "(float[1,1,4,4] x) => (float[1,1,1,1] y)", "y = GlobalLpPool(x)"),
    "no kernel for the type": (13, 11, "(double[4] x) => (double[4] y) <double low = {0}>", "y = Clip(x, low)"),
    "a scale for each channel": (18, 21, "(float[1,4,2] x, float[4] s) => (float[1,4,2] y)", "y = GroupNormalization<num_groups=2>(x, s, s)"),
}  # fmt: skip


@pytest.mark.parametrize("name", CONVERSIONS)
@pytest.mark.parametrize("size", [0, 2])
def test_a_conversion_keeps_the_results(name, size):
    old, new, signature, nodes = CONVERSIONS[name]
    model = build(f"g {signature} {{ {nodes} }}", old)
    converted = onnxfix.fix(model, opset=new).model
    assert_valid(converted)
    feeds = {}
    for entry in model.graph.input:
        shape = [size if dim == "N" else dim for dim in dims_of(entry)]
        dtype = helper.tensor_dtype_to_np_dtype(entry.type.tensor_type.elem_type)
        feeds[entry.name] = (data(*shape) * 2).astype(dtype)
    if name == "a scale for each channel":  # as its exporter meant it
        model.opset_import[0].version = new
    assert_same(run(converted, feeds), run(model, feeds), 1e-5)


def test_an_opset_without_a_kernel_or_a_rewrite_blocks():
    model = build("g (float[3] x) => (float[3] y) { y = RandomUniformLike(x) }")
    with pytest.raises(onnxfix.UsageError, match="only in opsets 1 to 21"):
        onnxfix.fix(model, opset=22)


@pytest.mark.parametrize("options", [{"opset": 13}, {"target": "onnxruntime"}])
def test_scales_for_each_row_keep_their_axis_in_the_opset_that_has_one(options):
    text = """g () => (float[2,2] y) <int8[2,2] w = {1,2,3,4}, float[2] s = {1,10}> {
        y = DequantizeLinear<axis=0>(w, s) }"""
    assert_same(run(onnxfix.fix(build(text, 11), **options).model, {}), run(build(text, 13), {}))


def test_an_integer_constant_is_stored_before_opset_9():
    model = build("g (float[2,4] x) => (float[8] y) { y = Reshape<shape=[8]>(x) }", 8, ir=3)
    repaired = onnxfix.fix(model).model
    assert_valid(repaired)
    assert_same(run(repaired, {"x": data(2, 4)}), [data(2, 4).ravel()])


@pytest.mark.parametrize(
    "node", ["LayerNormalization<note=1>(x, s)", 'Resize<nearest_mode="">(x, , s)']
)
def test_attributes_that_the_checker_and_onnxruntime_take_are_no_fault(node):
    model = build(f"g (float[2,2] x) => (float[2,2] y) <float[2] s = {{1,1}}> {{ y = {node} }}")
    assert_valid(model)
    assert run(model, {"x": data(2, 2)})
    assert onnxfix.fix(model).status == "clean"


def test_a_cast_that_was_missed_at_the_end_of_a_branch():
    text = """g (float16[4] x, bool c) => (float16[4] y) {
        y = If(c) <then_branch = t () => (float16[4] a) { a = Cast<to=1>(x) },
                   else_branch = e () => (float16[4] b) { b = Neg(x) }> }"""
    repaired, x = onnxfix.fix(build(text), unsafe_fixes=True).model, data(4).astype(np.float16)
    assert_valid(repaired)
    assert_same(run(repaired, {"x": x, "c": np.array(True)}), [x])


def test_a_mask_of_dropout_that_is_in_use_blocks():
    model = build("g (float[3] x) => (float[3] y, bool[3] m) { y, m = Dropout(x) }", 11)
    with pytest.raises(onnxfix.UsageError, match="its mask is in use"):
        onnxfix.fix(model, opset=13)
