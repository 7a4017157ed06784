"""Split in each mode and opset, against onnxruntime."""

import random

import numpy as np
import pytest
from judges import assert_same, assert_valid, build, data, run
from nesting import PLACES, nested
from onnx import numpy_helper

import onnxfix

MODES = ("auto", "sizes", "num-outputs", "keep")


def split_model(length, count, attributes="", sizes=None, opset=18, axis=1):
    outputs = [f"y{at}" for at in range(count)]
    dims = f"{length},3" if axis in (0, -2) else f"3,{length}"
    stored = f"<int64[{len(sizes)}] s = {{{str(sizes)[1:-1]}}}>" if sizes else ""
    return build(
        f"g (float[{dims}] x) => ({', '.join(f'float[?,?] {name}' for name in outputs)}) {stored}"
        f"{{ [cut] {', '.join(outputs)} = Split<axis={axis}{attributes}>(x{', s' * bool(sizes)}) }}",
        opset,
    )


@pytest.mark.parametrize("seed", range(4))
def test_every_form_gives_the_chunks_of_the_ceil_rule(seed):
    rng = random.Random(seed)
    for _ in range(150):
        length, count, axis = rng.randint(1, 14), rng.randint(1, 5), rng.choice([0, 1, -1, -2])
        opset, mode, dynamic = (
            rng.choice([11, 13, 17, 18, 21]),
            rng.choice(MODES),
            rng.random() < 0.4,
        )
        chunk = -(-length // count)
        sizes = [chunk] * (count - 1) + [length - chunk * (count - 1)]
        form = rng.choice(["count", "input", "attribute", "both"])
        if sizes[-1] < 0 or (dynamic and form == "count" and (opset < 13 or sizes[-1] == 0)):
            continue
        attributes = {"input": "", "attribute": f", split={sizes}"}.get(
            form, f", num_outputs={count}"
        )
        listed = sizes if form in ("input", "both") else None
        model = split_model("L" if dynamic else length, count, attributes, listed, opset, axis)
        result = onnxfix.fix(nested(model, rng.choice(PLACES)), split=mode)
        assert result.ok, result.findings
        assert_valid(result.model)
        x = data(length, 3) if axis in (0, -2) else data(3, length)
        if sizes[-1] or mode in ("auto", "sizes"):  # older runtimes refuse num_outputs otherwise
            assert_same(run(result.model, {"x": x}), np.split(x, np.cumsum(sizes)[:-1], axis))
        assert onnxfix.fix(result.model, split=mode).status == "clean"


def test_finding_gives_sizes_and_boundaries():
    (finding, *_) = onnxfix.fix(split_model(10, 3, ", num_outputs=3", axis=-1)).findings
    assert "[4, 4, 2]" in finding.message
    assert finding.details == {"axis": 1, "sizes": [4, 4, 2], "boundaries": [4, 8]}


def test_computed_sizes_follow_the_length():
    model = split_model("L", 3, ", num_outputs=3")
    repaired = onnxfix.fix(model, split="sizes").model
    assert not any(a.name == "num_outputs" for node in repaired.graph.node for a in node.attribute)
    for length in (3, 5, 10, 12):
        assert_same(run(repaired, {"x": data(3, length)}), run(model, {"x": data(3, length)}))


def test_num_outputs_removes_the_sizes_unless_they_are_shared():
    model = split_model(10, 3, sizes=[4, 4, 2])
    assert not onnxfix.fix(model, split="num-outputs").model.graph.initializer
    model.graph.output.add(name="s").type.tensor_type.elem_type = 7
    assert (
        onnxfix.fix(model, split="num-outputs").model.graph.initializer == model.graph.initializer
    )


@pytest.mark.parametrize(
    ("sizes", "opset", "reason"),
    [([4, 3, 3], 18, "[4, 4, 2]"), ([2, 2, 2, 0], 18, "empty"), ([4, 4, 2], 17, "opset 18")],
)
def test_a_split_that_stays_says_why(sizes, opset, reason):
    model = split_model(sum(sizes), len(sizes), sizes=sizes, opset=opset)
    result = onnxfix.fix(model, split="num-outputs")
    assert result.model.graph.node == model.graph.node
    assert reason in result.findings[0].message


@pytest.mark.parametrize(
    ("model", "numbers"),
    [
        (split_model(5, 4, ", num_outputs=4"), ["axis 1", "5", "4"]),
        (split_model(10, 3, ", num_outputs=3", [4, 3, 3]), ["axis 1", "[4, 4, 2]", "[4, 3, 3]"]),
        (split_model(10, 2, sizes=[4, 4]), ["axis 1", "10", "[4, 4]"]),
        (split_model(10, 3, ", num_outputs=2"), ["2", "3"]),
        (split_model(10, 3, opset=13), ["axis 1", "10", "3"]),
        (split_model(10, 3, sizes=[-1, -1, 2]), ["[-1, -1, 2]"]),
    ],
)
def test_no_single_right_answer_is_one_error(model, numbers):
    result = onnxfix.fix(model)
    (error,) = [finding for finding in result.findings if not finding.fixed]
    assert (error.severity, error.location) == ("error", "Split 'cut'")
    assert all(number in error.message for number in numbers), error.message
    assert result.model.graph.node == model.graph.node


def test_sizes_rest_on_neither_value_info_nor_an_overridable_initializer():
    head = "g (float[3,L] x%s) => (float[3,?] a, float[3,?] b)"
    claimed = build(
        head % "" + "<float[3,6] r> { r = Relu(x)  a, b = Split<axis=1, num_outputs=2>(r) }", 18
    )
    overridable = build(
        head % ", int64[2] s" + "<int64[2] s = {3,3}> { a, b = Split<axis=1>(x, s) }", 18
    )
    for model, mode in ((claimed, "auto"), (overridable, "num-outputs")):
        assert onnxfix.fix(model, split=mode).model.graph.node == model.graph.node


def test_a_function_called_with_two_lengths_keeps_num_outputs():
    text = """g (float[4] x, float[6] z) => (float[2] a, float[3] b) { a = local.f(x)  b = local.f(z) }
        <domain: "local", opset_import: ["": 18]> f (v) => (w) { w, u = Split<num_outputs=2>(v) }"""
    model = build(text, 18, domains={"local": 1})
    assert onnxfix.fix(model).model == model


def test_new_names_do_not_collide():
    model = split_model(10, 3, ", num_outputs=3")
    model.graph.initializer.append(numpy_helper.from_array(np.int64([1]), "y0_const"))
    repaired = onnxfix.fix(model).model
    assert_valid(repaired)
    assert [part.shape[1] for part in run(repaired, {"x": data(3, 10)})] == [4, 4, 2]
