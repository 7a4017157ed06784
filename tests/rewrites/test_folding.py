"""`--fold` and `--input-value`, judged by onnxruntime on the original."""

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest
from judges import assert_same, assert_valid, build, data, graphs, run
from nesting import PLACES, nested
from onnx import numpy_helper

import onnxfix
from onnxfix import limits

MASKED = """g (float[1,T,4] x) => (float[1,T,T] y)
    <int64 zero = {0}, int64 one = {1}, float low = {-100}, int64[1] first = {0}, int64[1] last = {1}> {
    sizes = Shape(x)  steps = Gather(sizes, one)  positions = Range(zero, steps, one)
    rows = Unsqueeze(positions, last)  columns = Unsqueeze(positions, first)  future = Less(rows, columns)
    angles = Cast<to=1>(rows)  waves = Sin(angles)  mask = Where(future, low, waves)
    keys = Transpose<perm=[0,2,1]>(x)  scores = MatMul(x, keys)  y = Add(scores, mask) }"""
MERGED = """g (float[N,4] x, bool[1] cached, int64 rate) => (float[N,4] y) {
    y = If(cached) <then_branch = t () => (float[N,4] p) { r = Cast<to=1>(rate)  p = Mul(x, r) },
                    else_branch = e () => (float[N,4] q) { q = Neg(x) }> }"""


def ops(model):
    bodies = (*graphs(model.graph), *model.functions)
    return sorted(node.op_type for body in bodies for node in body.node)


def with_weights(text, **arrays):
    model = build(text)
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in arrays.items())
    return model


def folded_file(model, folder, **options):
    onnx.save(model, folder / "in.onnx")
    assert onnxfix.fix_file(folder / "in.onnx", folder / "out.onnx", fold=True, **options).ok
    assert_valid(folder / "out.onnx")
    return onnx.load(folder / "out.onnx")


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("steps", [3, 200])
def test_pinned_sizes_leave_only_the_work_on_the_data(place, steps, tmp_path):
    model, feeds = nested(build(MASKED), place), {"x": data(1, steps, 4)}
    folded = folded_file(model, tmp_path, dims={"T": steps})
    assert {"Shape", "Range", "Where", "Sin", "If"}.isdisjoint(ops(folded))
    assert_same(run(folded, feeds), run(model, feeds), 1e-5)
    assert onnxfix.fix(folded, fold=True).status == "clean"


def test_the_grade_says_whether_floats_were_computed():
    text = "g (float[2] x) => (float[2] y) <float[2] c = {1,2}> { a = %s(c)  b = Neg(a)  y = Add(x, b) }"
    for op, grade in (("Sin", "rounding"), ("Abs", "exact")):
        assert [f.grade for f in onnxfix.fix(build(text % op), fold=True).findings] == [grade]


def test_dynamic_sizes_stay_dynamic():
    folded = onnxfix.fix(build(MASKED), fold=True).model
    for steps in (1, 5):
        feeds = {"x": data(1, steps, 4)}
        assert_same(run(folded, feeds), run(build(MASKED), feeds))


def test_a_size_that_only_evaluation_finds_is_used_in_the_same_round():
    text = """g (float[6] x) => (float[?] y) <float[4] picks = {0,1,0,2}, int64[1] zero = {0}, int64[1] one = {1}> {
        found = NonZero(picks)  size = Shape(found)  count = Gather(size, one)
        part = Slice(x, zero, count)  again = Shape(part)  y = Reshape(part, again) }"""
    result = onnxfix.fix(build(text), fold=True)
    assert ops(result.model) == ["Reshape", "Slice"]
    assert [finding.rule for finding in result.findings].count("fold") == 1
    assert_same(run(result.model, {"x": data(6)}), [data(6)[:2]])


def test_random_operators_and_quantized_weights_stay():
    text = """g (float[2] x) => (float[2] y) <int8[2] w = {1,2}, float s = {0.5}> {
        d = DequantizeLinear(w, s)  r = RandomUniformLike(d)  n = RandomNormal<shape=[2]>()  y = Sum(x, d, r, n) }"""
    assert ops(onnxfix.fix(build(text), fold=True).model) == ops(build(text))


def test_weights_become_initializers_without_being_read(tmp_path, monkeypatch):
    model = build(
        "g (float[1,300] x) => (float[1,300] y) { v = Identity(w)  t = MatMul(x, w)  y = MatMul(t, v) }"
    )
    value = numpy_helper.from_array(data(300, 300))
    model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], value=value))
    monkeypatch.setattr(
        "onnxfix.rewrites.constants.Constants._read", lambda *_: pytest.fail("read")
    )
    folded = folded_file(model, tmp_path)
    assert (ops(folded), len(folded.graph.initializer)) == (["MatMul", "MatMul"], 1)
    assert_same(run(folded, {"x": data(1, 300)}), run(model, {"x": data(1, 300)}), 1e-3)


def test_a_weight_is_transposed_but_not_widened(tmp_path):
    text = """g (float[1,300] x) => (float[1,300] y) {
        t = Transpose(a)  c = Cast<to=1>(b)  m = MatMul(x, t)  y = MatMul(m, c) }"""
    model = with_weights(text, a=data(300, 300), b=data(300, 300).astype("f2"))
    folded = folded_file(model, tmp_path)
    assert ops(folded) == ["Cast", "MatMul", "MatMul"]
    assert (tmp_path / "out.onnx").stat().st_size < (tmp_path / "in.onnx").stat().st_size + 200
    assert_same(run(folded, {"x": data(1, 300)}), run(model, {"x": data(1, 300)}), 1e-3)


def test_growth_stays_within_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FOLDING_GROWTH", 100_000)
    fills = " ".join(f"f{i} = ConstantOfShape<value=float[1] {{{i}}}>(size)" for i in range(5))
    text = f"g (float[1] x) => (float[10000] y) <int64[1] size = {{10000}}> {{ {fills}  y = Sum(x, f0, f1, f2, f3, f4) }}"
    folded = folded_file(build(text), tmp_path)
    assert ops(folded).count("ConstantOfShape") == 5
    assert onnxfix.fix(folded, fold=True).status == "clean"
    assert_same(run(folded, {"x": data(1)}), run(build(text), {"x": data(1)}))


ONES = ",1" * 18  # more floats than the shape engine follows
FILLED = "a = ConstantOfShape<value=float16[1] {15360}>(size)"
# By name: the opset, the output, the constants, the nodes, and whether they all fold.
CONSTANT_GRAPHS = {
    "bounds as attributes": (9, "float[20]", f"float[20] a = {{9,0{ONES}}}", "y = Clip<max=5.0>(a)", True),
    "axes as an attribute": (11, "float[1,20]", f"float[20] a = {{9,0{ONES}}}", "y = Unsqueeze<axes=[0]>(a)", True),
    "a long sum of halves": (17, "float16[1,2]", "int64[2] size = {5000,2}, int64[1] z = {0}", f"{FILLED} y = ReduceSum(a, z)", True),
    "numbers as text": (17, "string[2]", "float[2] a = {1,0.1}", "y = Cast<to=8>(a)", False),
    "rounding to int4": (21, "float[20]", f"float[20] a = {{-1.5,2.5{ONES}}}", "i = Cast<to=22>(a)  y = Cast<to=1>(i)", False),
    "a sum that overflows": (17, "int32[1]", "int32[2] a = {2147483647,5}", "y = ReduceSum(a)", False),
    "NaN among the largest": (17, "int64[1]", f"float[20] a = {{1,0{ONES}}}", "n = Div(a, a)  y = ArgMax(n)", False),
    "the nearest element": (17, "float[64]", "float z = {0}, float n = {26}, float one = {1}, int64[1] size = {64}",
        'a = Range(z, n, one)  y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(a, , , size)', False),
}  # fmt: skip


@pytest.mark.parametrize("name", CONSTANT_GRAPHS)
def test_only_what_the_runtime_would_compute_is_stored(name):
    opset, output, constants, nodes, folds = CONSTANT_GRAPHS[name]
    model = build(f"g () => ({output} y) <{constants}> {{ {nodes} }}", opset, ir=10)
    folded = onnxfix.fix(model, fold=True).model
    assert (ops(folded) == ["Constant"]) == folds
    assert_same(run(folded, {}), run(model, {}))


def test_an_input_that_may_be_overridden_is_no_constant():
    text = "g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1,2}> { v = Neg(w)  y = Add(x, v) }"
    assert ops(onnxfix.fix(build(text), fold=True).model) == ["Add", "Neg"]
    given = onnxfix.fix(build(text), input_values={"w": 3}, unsafe_fixes=True).model
    assert_same(run(given, {"x": data(2)}), [data(2) - 3])
    old = onnxfix.fix(build(text, 8, ir=3), fold=True).model
    assert (ops(old), [entry.name for entry in old.graph.input]) == (["Add"], ["x"])
    assert_valid(old)


@pytest.mark.parametrize("cached", [True, False])
def test_input_values_leave_a_plain_graph(cached):
    values = {"cached": cached, "rate": 16000}
    fixed = onnxfix.fix(build(MERGED), input_values=values, fold=True).model
    assert (ops(fixed), len(fixed.graph.input)) == (["Mul" if cached else "Neg"], 1)
    feeds = {"x": data(2, 4), "cached": np.array([cached]), "rate": np.array(16000)}
    assert_same(run(fixed, {"x": data(2, 4)}), run(build(MERGED), feeds))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"cache": True}, "the inputs are 'x', 'cached'"),
        ({"cached": 2}, "bool does not hold"),
        ({"rate": 0.5}, "int64 does not hold"),
        ({"cached": [True, False]}, r"its shape is \[1\]"),
        ({"x": 1e50}, "float does not hold"),
        ({"x": 1}, r"its shape is \[N, 4\]"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(values, cause):
    with pytest.raises(onnxfix.UsageError, match=cause):
        onnxfix.fix(build(MERGED), input_values=values)


@pytest.mark.parametrize("options", [{"opset": 17}, {"lower": "Loop"}])
def test_a_rewrite_gets_the_constants_that_only_folding_finds(options):
    text = f"""g (float[2,2] x) => (float[?,?] y) <float[20] a = {{0,9{ONES}}}, bool go = {{1}}> {{
        axes = ArgMax(a)  n = ArgMax<keepdims=0>(a)  mean = ReduceMean(x, axes)
        y = Loop(n, go, mean) <body = b (int64 i, bool c, float[?,?] s) => (bool d, float[?,?] t) {{
            d = Identity(c)  t = Neg(s) }}> }}"""
    model, feeds = build(text, 18), {"x": data(2, 2)}
    result = onnxfix.fix(model, fold=True, **options)
    assert result.ok, result.findings
    assert_same(run(result.model, feeds), run(model, feeds))


def test_an_undecided_if_names_its_input():
    (finding,) = onnxfix.fix(build(MERGED), lower=["If"]).findings
    assert "--input-value cached=" in finding.message


def test_a_graphsurgeon_graph_is_folded_in_place():
    graph = gs.import_onnx(build(MASKED))
    assert onnxfix.fix(graph, fold=True, dims={"T": 200}).ok
    assert [node.op for node in graph.nodes] == ["Transpose", "MatMul", "Add"]
    feeds = {"x": data(1, 200, 4)}
    assert_same(run(gs.export_onnx(graph), feeds), run(build(MASKED), feeds), 1e-5)
