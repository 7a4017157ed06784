"""Declaring, pinning and renaming the inputs' dims."""

import pytest
from judges import assert_valid, build, declared_dims

import onnxfix

DECODER = """g (float[past] p, float[new] x, float["past + new"] mask) => (float["past + new"] y, float["2*new"] z) {
    all = Concat<axis=0>(p, x)  y = Mul(all, mask)  z = Concat<axis=0>(x, x) }"""


@pytest.mark.parametrize(
    ("options", "total", "twice"),
    [
        ({}, "past + new", "2*new"),
        ({"dims": {"past": 7, "new": 1}}, 8, 2),
        ({"dims": {"new": 1}}, "past + 1", 2),
        ({"dims": {"new": "n"}}, "n + past", "2*n"),
        ({"input_shapes": {"p": [7], "x": [3]}}, 10, 6),
    ],
)
def test_formula_follows_its_operands(options, total, twice):
    result = onnxfix.fix(build(DECODER), **options)
    assert {finding.severity for finding in result.findings} <= {"note"}
    dims = declared_dims(result.model)
    assert (dims["mask"], dims["y"], dims["z"]) == ([total], [total], [twice])


@pytest.mark.parametrize("value", ["224,224", "1x3x8", "2.5", -1, 1.5])
def test_what_is_no_size_and_no_name_is_refused(value):
    with pytest.raises(onnxfix.UsageError, match="--dim"):
        onnxfix.fix(build(DECODER), dims={"new": value})


@pytest.mark.parametrize(("target", "severity"), [(None, "note"), ("tract", "error")])
def test_unset_dim_is_a_note_unless_the_target_needs_a_name(target, severity):
    model = build("g (float[?,4] x) => (float[?,4] y) { y = Relu(x) }")
    found = {f.rule: f.severity for f in onnxfix.check(model, target=target).findings}
    assert found["input-dim"] == severity


def test_input_listed_twice_in_two_ways_is_not_guessed():
    result = onnxfix.fix(build("g (float[2] x, float[3] x) => (float[?] y) { y = Relu(x) }"))
    assert not result.ok and len(result.model.graph.input) == 2
    assert "float[2] and as float[3]" in result.findings[0].message


@pytest.mark.parametrize(
    ("declared", "dims"), [("", [1, 2]), ("[2,1]", [1, 2]), ("[K,5]", ["K", 2])]
)
def test_input_takes_the_shape_of_its_initializer(declared, dims):
    text = f"g (float[N,2] x, float{declared} w) => (float[?,2] y) <float[1,2] w = {{2,3}}> {{ y = Mul(x, w) }}"
    model = onnxfix.fix(build(text)).model
    assert_valid(model)
    assert declared_dims(model)["w"] == dims


def test_annotate_writes_formulas_over_names_with_dots():
    text = 'g (float["p2o.Dim.0",4] x) => (float[?,4] y) { a = Concat<axis=0>(x, x)  y = Neg(a) }'
    dims = declared_dims(onnxfix.fix(build(text), annotate=True).model)
    assert dims["a"] == dims["y"] == ["2*p2o.Dim.0", 4]


def test_sequence_lengths_have_to_match_the_batch():
    model = build("""g (float[T,B,1] x, int32[B] n) => (float[T,1,B,1] y) <float[1,1,1] w = {1}> {
        y = RNN<hidden_size=1>(x, w, w, "", n) }""")
    with pytest.raises(onnxfix.UsageError, match=r"cannot take these shapes.*'n'"):
        onnxfix.fix(model, input_shapes={"x": [5, 2, 1], "n": [3]})


def test_dim_and_input_shape_that_disagree():
    model = build("g (float[T] x) => (float[T] y) { y = Neg(x) }")
    with pytest.raises(onnxfix.UsageError, match="--input-shape contradicts it"):
        onnxfix.fix(model, dims={"T": 5}, input_shapes={"x": [6]})


def test_pin_that_breaks_the_other_branch_removes_it():
    model = build("""g (float[N] x) => (float[?] y) <int64[1] three = {3}> {
        s = Shape(x)  small = Less(s, three)  rest = Sub(s, three)
        y = If(small) <then_branch = t () => (float[?] a) { a = Neg(x) },
                       else_branch = e () => (float[?] b) { b = Reshape(x, rest) }> }""")
    assert [node.op_type for node in onnxfix.fix(model, dims={"N": 1}).model.graph.node] == ["Neg"]
