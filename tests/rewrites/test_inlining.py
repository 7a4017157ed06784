"""Functions and branches written where their caller stands, judged by onnxruntime."""

import numpy as np
import pytest
from judges import assert_same, assert_valid, build, data, run

import onnxfix

FEEDS = {"x": data(2, 4), "c": np.array(True)}
BRANCHING = """f (x, c, low) => (y) {
    y = If(c) <then_branch = t () => (float[2,4] a) { a = %s },
               else_branch = e () => (float[2,4] b) { b = Neg(x) }> }"""
NORM = """f <e> (x) => (y) { s = Constant<value_floats=[1.0,2.0,3.0,4.0]>()
    y = LayerNormalization<epsilon: float = @e>(x, s) }"""


def calling(nodes, *functions):
    header = '<domain: "pkg", opset_import: ["": 17, "pkg": 1, "com.microsoft": 1]>'
    graph = f"g (float[2,4] x, bool c) => (float[2,4] y) {{ {nodes} }}"
    return build(f"\n{header} ".join([graph, *functions]), ir=9, domains={"pkg": 1})


def rewritten(model, **options):
    result = onnxfix.fix(model, **options)
    assert result.ok, result.findings
    assert_valid(result.model)
    assert_same(run(result.model, FEEDS), run(model, FEEDS), 1e-5)
    return result.model


@pytest.mark.parametrize("node", ["Clip(x, low)", "com.microsoft.Gelu(x)"])
def test_a_branch_in_a_function_gets_its_blank_inputs_and_its_imports(node):
    assert not rewritten(calling("y = pkg.f(x, c)", BRANCHING % node), lower="functions").functions


def test_a_function_is_named_like_any_operator():
    assert not rewritten(calling("y = pkg.f<e=0.5>(x)", NORM), lower="f").functions


def test_the_opset_of_a_function_holds_where_the_model_imports_none():
    model = calling("y = pkg.f<e=0.5>(x)", NORM)
    del model.opset_import[0]
    (node,) = rewritten(model, lower="functions").graph.node
    assert node.op_type == "LayerNormalization"


def test_calls_share_the_weights_of_their_function():
    function = "f (x) => (y) { w = Constant<value=float[4] {1,2,3,4}>()  y = Mul(x, w) }"
    inlined = rewritten(calling("t = pkg.f(x)  y = pkg.f(t)", function), lower="functions")
    assert len(inlined.graph.initializer) == 1


def test_an_attribute_of_the_caller_is_not_guessed():
    model = calling("y = pkg.f<e=0.5>(x)", NORM)
    (finding,) = onnxfix.fix(model, lower="LayerNormalization").findings
    assert not finding.fixed and "--lower functions" in finding.message
    rewritten(model, lower="LayerNormalization,functions")
    rewritten(model, opset=13)


def test_a_default_holds_where_the_outer_caller_gives_nothing():
    outer = "outer <a> (x) => (y) { y = pkg.inner<b: float = @a>(x) }"
    inner = "inner <b: float = 0.5> (x) => (y) { y = LeakyRelu<alpha: float = @b>(x) }"
    model = calling("y = pkg.outer(x)", outer, inner)
    assert not onnxfix.fix(model, lower="inner").ok
    rewritten(model, lower="functions")


def test_a_branch_that_blocks_an_opset_names_the_input_that_drops_it():
    text = """g (float[2,4] x, bool c) => (float[2,4] y) {
        y = If(c) <then_branch = t () => (float[2,4] a) { a = Neg(x) },
                   else_branch = e () => (float[2,4] b) { b = RandomUniformLike(x) }> }"""
    with pytest.raises(onnxfix.UsageError, match="--input-value c="):
        onnxfix.fix(build(text), opset=22)
    plain = onnxfix.fix(build(text), opset=22, input_values={"c": True}, fold=True).model
    assert_same(run(plain, {"x": FEEDS["x"]}), run(build(text), FEEDS))
