"""The graph against a user's table, with onnxruntime as the judge of the results."""

import pytest
from judges import assert_same, assert_valid, build, data, dims_of, graphs, run

import onnxfix


@pytest.fixture
def fit(tmp_path):
    def fit(table, model, **options):
        """The operators of the result, and the errors that remain."""
        (tmp_path / "npu.toml").write_text(table)
        result = onnxfix.fix(model, target=tmp_path / "npu.toml", **options)
        errors = [f for f in result.findings if f.severity == "error" and not f.fixed]
        if not errors:
            assert_valid(result.model)
            shape = [d if isinstance(d, int) else 3 for d in dims_of(result.model.graph.input[0])]
            assert_same(
                run(result.model, {"x": data(*shape)}), run(model, {"x": data(*shape)}), 1e-3
            )
            assert onnxfix.fix(result.model, target=tmp_path / "npu.toml").status == "clean"
        return [n.op_type for g in graphs(result.model.graph) for n in g.node], errors

    return fit


def graph(body, x="2,4", y="2,4", stored="float one = {1}", opset=20):
    return build(f"g (float[{x}] x) => (float[{y}] y) <{stored}> {{ {body} }}", opset, 9)


COMPUTED_SHAPE = graph("s = Shape(x) a = Add(x, one) y = Reshape(a, s)", "N,4", "N,4")


def test_only_what_it_lacks_is_rewritten(fit):
    ops, errors = fit(
        'lacks = ["Gelu"]', graph("a = Gelu(x) s = Shape(a) b = Mish(a) y = Reshape(b, s)")
    )
    assert not errors
    assert "Gelu" not in ops
    assert {"Shape", "Mish"} <= set(ops)


def test_a_rewrite_uses_only_what_it_has(fit):
    has = ["Add", "Div", "Erf", "Mul"]
    ops, errors = fit(f"operators = {has}", graph("a = Gelu(x) y = Sub(a, one)"))
    assert not errors
    assert set(ops) <= set(has)


def test_what_remains_is_counted_by_operator(fit):
    _, (error,) = fit('lacks = ["Det"]', graph("a = Det(x) b = Det(x) y = Add(a, b)", "2,3,3", "2"))
    assert error.details == {"op": "Det", "count": 2}
    assert "npu lacks Det" in error.message


@pytest.mark.parametrize("table", ['lacks = ["Shape"]', '[constants]\nReshape = ["shape"]'])
def test_sizes_are_folded_once_they_are_pinned(fit, table):
    _, (error,) = fit(table, COMPUTED_SHAPE)
    assert "add --dim N=" in error.message
    assert fit(table, COMPUTED_SHAPE, dims={"N": 2}) == (["Add", "Reshape"], [])


def test_a_static_target_asks_only_for_the_dims(fit):
    _, errors = fit('static = true\nlacks = ["Shape"]', COMPUTED_SHAPE)
    assert [error.rule for error in errors] == ["dynamic-size"]


def test_a_branch_names_the_input_that_fixes_it(fit):
    model = build("""g (float[2] x, bool cached) => (float[2] y) {
        y = If(cached) <then_branch = a () => (float[2] p) { p = Neg(x) },
                        else_branch = b () => (float[2] q) { q = Abs(x) }> }""")
    _, (error,) = fit('lacks = ["If"]', model)
    assert error.message.count("--input-value cached=") == 1


def test_a_type_goes_through_casts(fit):
    model = graph("a = Cast<to=10>(x) b = Relu(a) y = Cast<to=1>(b)")
    assert fit('[types]\nRelu = ["float"]', model) == (["Cast", "Cast", "Relu", "Cast", "Cast"], [])


def test_a_form_is_refused_only_where_all_its_words_hold(fit):
    model = graph("y = LeakyRelu<alpha=0.2>(x)")
    assert fit('[forms]\nLeakyRelu = ["alpha rank=4"]', model) == (["LeakyRelu"], [])
    assert "LeakyRelu" not in fit('[forms]\nLeakyRelu = ["alpha rank=2"]', model)[0]


def test_ranks_above_the_limit_go(fit):
    stored = "int64[6] up = {1,2,2,2,2,3}, int64[2] down = {4,12}"
    body = "a = Reshape(x, up) b = Transpose<perm=[0,1,3,2,4,5]>(a) y = Reshape(b, down)"
    assert fit("max_rank = 4", graph(body, "4,12", "4,12", stored))[1] == []


@pytest.mark.parametrize(
    ("name", "body", "stored"),
    [
        ("fusable_gelu", "a = Erf(x) y = Add(one, a)", "float one = {1}"),
        ("huge_mask", "a = Sub(one, x) y = Mul(a, huge)", "float one = {1}, float huge = {-1e9}"),
        ("tall_bias", "a = MatMul(x, w) y = Add(a, b)", "float[2,2] w = {1,2,3,4}, float[1,1,2] b = {1,2}"),
        ("implied_sizes", "y = Reshape(x, s)", "int64[3] s = {0,-1,2}"),
        ("1d", "y = Conv<pads=[1,0], kernel_shape=[2]>(x, w)", "float[2,2,2] w = {1,2,3,4,5,6,7,8}"),
        ("backwards", "y = Slice(x, back, end, back, back)", "int64[1] back = {-1}, int64[1] end = {-9}"),
        ("cast_to_bool", "a = Relu(x) b = Cast<to=9>(a) y = Cast<to=1>(b)", "float one = {1}"),
        ("direct_cast", "a = Cast<to=7>(x) y = Cast<to=1>(a)", "float one = {1}"),
        ("whole_power", "y = Pow(x, three)", "float three = {3}"),
        ("int64_data", "a = Cast<to=7>(x) y = Cast<to=1>(a)", "float one = {1}"),
        ("unpaired_quantization", "q = QuantizeLinear(x, one) t = Transpose<perm=[0,2,1]>(q) y = DequantizeLinear(t, one)", "float one = {1}"),
        ("lone_erf", "y = Erf(x)", "float one = {1}"),
        ("quantized_constants", "a = DequantizeLinear(q, one) y = Add(x, a)", "float one = {1}, int8[2] q = {1,2}"),
    ],
)  # fmt: skip
def test_a_workaround_keeps_the_results(fit, tmp_path, name, body, stored):
    model = graph(body, "1,2,2", "1,2,2", stored)
    assert fit(f'workarounds = ["{name}"]', model)[1] == []
    findings = onnxfix.fix(model, target=tmp_path / "npu.toml").findings
    assert any(finding.rule == "target" and finding.fixed for finding in findings)
