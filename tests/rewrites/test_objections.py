"""Ranks, forms and element types that are objected to. onnxruntime judges the results."""

import pytest
from judges import real_shapes
from lowered import RefusedError, assert_right, operators, rewritten, with_dynamic_dims
from nodes import case_of

HIGH = {
    "windows of Swin": """(float[2,4,6,3] x) => (float[8,6,3] y)
        <int64[6] a = {2,2,2,2,3,3}, int64[3] b = {-1,6,3}>
        { h = Reshape(x, a) t = Transpose<perm = [0,1,3,2,4,5]>(h) y = Reshape(t, b) }""",
    "no two axes stay neighbours": """(float[720] x) => (float[720] y)
        <int64[6] a = {2,3,2,5,4,3}, int64[1] b = {-1}>
        { h = Reshape(x, a) t = Transpose(h) y = Reshape(t, b) }""",
    "grouped queries": """(float[2,2,5,4] x) => (float[2,6,5,4] y)
        <int64[1] two = {2}, int64[5] a = {1,1,3,1,1}, int64[4] b = {2,6,5,4}>
        { h = Unsqueeze(x, two) e = Expand(h, a) y = Reshape(e, b) }""",
    "one projection for three": """(float[2,5,24] x) => (float[2,2,5,5] y)
        <int64[5] a = {2,5,3,2,4}, int64 zero = {0}, int64 one = {1}>
        { h = Reshape(x, a) t = Transpose<perm = [2,0,3,1,4]>(h) q = Gather(t, zero) k = Gather(t, one)
          kt = Transpose<perm = [0,1,3,2]>(k) y = MatMul(q, kt) }""",
    "alternating broadcasts": """(float[2,3,2] a, float[3,2,4] b) => (float[2,3,3,2] y)
        <int64[3] odd = {1,3,5}, int64[3] even = {0,2,4}, int64[2] last = {-1,-2}>
        { p = Unsqueeze(a, odd) q = Unsqueeze(b, even) m = Mul(p, q) r = Relu(m) s = Add(r, m)
          y = ReduceSum<keepdims = 0>(s, last) }""",
    "alternating sums": """(float[32] x) => (float[2,2] y) <int64[5] a = {2,2,2,2,2}, int64[3] axes = {0,2,4}>
        { h = Reshape(x, a) y = ReduceSum<keepdims = 0>(h, axes) }""",
    "a stored operand": """(float[2,12] x) => (float[24] y)
        <int64[5] a = {2,1,2,3,2}, int64[1] b = {24}, float[1,1,2,1,2] w = {1,2,3,4}>
        { h = Reshape(x, a) m = Mul(h, w) s = Softmax<axis = 3>(m) y = Reshape(s, b) }""",
    "slices and joins": """(float[2,48] x) => (float[2,?] y)
        <int64[5] a = {2,2,3,4,2}, int64[2] from = {1,0}, int64[2] to = {3,-1}, int64[2] axes = {2,3},
         int64[10] pads = {0,1,0,0,0,0,0,0,2,0}, int64[5] times = {1,1,2,1,1}>
        { h = Reshape(x, a) s = Slice(h, from, to, axes) l, r = Split<axis = -1>(s) c = Concat<axis = 1>(r, l)
          p = Pad(c, pads) t = Tile(p, times) y = Flatten(t) }""",
    "products": """(float[2,36] x, float[3,4] w) => (float[2,48] y)
        <int64[5] a = {2,2,3,2,3}, float[4] g = {1,2,3,4}>
        { h = Reshape(x, a) m = MatMul(h, w) n = LayerNormalization(m, g) y = Flatten(n) }""",
    "coordinates": """(float[4,3] x, float[6] u) => (float[4,3] y)
        <int64[2,1,1,1,1] i = {3,1}, int64[5] a = {2,1,1,1,3}>
        { h = Reshape(u, a) y = ScatterND(x, i, h) }""",
    "its shape is read": """(float[2,3,4] x) => (float[2,3,4] y, int64[5] s) <int64[2] axes = {0,2}>
        { h = Unsqueeze(x, axes) s = Shape(h) r = Sigmoid(h) y = Squeeze(r, axes) }""",
}
DYNAMIC = ["windows of Swin", "no two axes stay neighbours", "grouped queries", "its shape is read"]


def target(folder, text):
    path = folder / "target.toml"
    path.write_text(f'name = "mine"\n{text}')
    return path


def assert_fits_rank(case, limit, folder):
    model, grade = rewritten(case, target=target(folder, f"max_rank = {limit}"))
    assert_right(case, model, grade)
    assert max(map(len, real_shapes(model, [case.feeds])[0].values())) <= limit
    assert all(len(tensor.dims) <= limit for tensor in model.graph.initializer)


@pytest.mark.parametrize("name", HIGH)
def test_no_tensor_is_left_above_the_rank(name, tmp_path):
    assert_fits_rank(case_of(f"17: {HIGH[name]}"), 4, tmp_path)


@pytest.mark.parametrize("name", DYNAMIC)
def test_sizes_stay_dynamic_below_the_rank(name, tmp_path):
    assert_fits_rank(with_dynamic_dims(case_of(f"17: {HIGH[name]}")), 4, tmp_path)


def test_a_long_stretch_above_the_rank_is_written_once(tmp_path):
    body = " ".join(f"r{n} = Neg(h{n}) h{n + 1} = Max(r{n}, h{n})" for n in range(150))
    text = f"17: (float[32] x) => (float[2,16] y) <int64[5] a = {{2,2,2,2,2}}> {{ h0 = Reshape(x, a) {body} y = Flatten(h150) }}"
    model, _ = rewritten(case_of(text), target=target(tmp_path, "max_rank = 4"))
    assert len(model.graph.node) <= 302


def test_an_operator_that_is_lacking_too_is_lowered_below_the_rank(tmp_path):
    case = case_of(
        "20: (float[32] x) => (float[2,2] y) <int64[5] a = {2,2,2,2,2}, int64[3] axes = {1,2,3}> { h = Reshape(x, a) g = Gelu(h) y = ReduceL2<keepdims = 0>(g, axes) }"
    )
    path = target(tmp_path, 'max_rank = 4\nlacks = ["Gelu", "ReduceL2"]')
    assert_right(case, *rewritten(case, target=path))


def test_an_input_above_the_rank_is_refused(tmp_path):
    case = case_of("17: (float[2,2,2,2,2] x) => (float[2,16] y) { y = Flatten(x) }")
    with pytest.raises(RefusedError, match="'x'"):
        rewritten(case, target=target(tmp_path, "max_rank = 4"))


def test_pads_on_which_the_runtimes_disagree_are_refused():
    text = '13: (float[1,1,10] x, float[1,1,1] w) => (float[1,1,2] y) { y = Conv<strides = [5], auto_pad = "SAME_UPPER">(x, w) }'
    with pytest.raises(RefusedError, match="negative"):
        rewritten(case_of(text), lower=["auto_pad"])


TYPES = [
    ("Transpose", "float", "exact", "(bool[2,3] x) => (bool[3,2] y) { y = Transpose(x) }"),
    ("Mul", "int32", "exact", "(int8[5] x) => (int8[5] y) <int8 k = {100}> { y = Mul(x, k) }"),
    ("Sqrt", "float", "rounding", "(float16[5] x) => (float16[5] y) { y = Sqrt(x) }"),
    ("Concat", "float", "exact", "(float16[2] x) => (float16[4] y) { y = Concat<axis = 0>(x, x) }"),
    ("Exp", "float", "approximate", "(double[5] x) => (double[5] y) { y = Exp(x) }"),
    ("Add", "int32", "approximate", "(int64[5] x) => (int64[5] y) { y = Add(x, x) }"),
    ("ReduceMax", "int32", "exact", "(bool[2,3] x) => (bool[1,1] y) { y = ReduceMax(x) }"),
    ("Div", "int64", "exact", "(int32[5] x) => (int32[5] y) <int32 k = {2}> { y = Div(x, k) }"),
]


@pytest.mark.parametrize(("op", "dtype", "grade", "text"), TYPES, ids=[row[0] for row in TYPES])
def test_a_refused_type_goes_through_casts(op, dtype, grade, text, tmp_path):
    case, path = case_of(f"20: {text}"), target(tmp_path, f'[types]\n{op} = ["{dtype}"]')
    model, given = rewritten(case, target=path, unsafe_fixes=True)
    assert (operators(model), given) == ({op, "Cast"}, grade)
    assert_right(case, model, grade)
    if grade == "approximate":
        with pytest.raises(RefusedError, match="--unsafe-fixes"):
            rewritten(case, target=path)


def test_a_number_that_the_narrower_type_cannot_hold_is_never_cut(tmp_path):
    case = case_of("20: (int64[5] x) => (int64[5] y) <int64 k = {8589934592}> { y = Add(x, k) }")
    with pytest.raises(RefusedError):
        rewritten(case, target=target(tmp_path, '[types]\nAdd = ["int32"]'), unsafe_fixes=True)
