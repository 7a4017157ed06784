"""The verdicts of `--verify` in onnxruntime."""

import examples
import numpy as np
import onnx
import pytest
from files import save, snapshot
from judges import build, data

import onnxfix
from onnxfix import options
from onnxfix.verify import stage

pytestmark = pytest.mark.usefixtures("in_process")
UNEVEN = examples.MODELS / "split-style.onnxtxt"


def verification(model, **keywords):
    return onnxfix.fix(model, verify=True, **keywords).verification


def graph(nodes, x="N,4", y="N,4", constants="", **header):
    constants = constants and f"<{constants}>"
    return build(f"g (float[{x}] x) => (float[{y}] y) {constants} {{ {nodes} }}", **header)


@pytest.mark.parametrize("rule", ["dim", "opset", "invalid-text"])
def test_follows_the_options(rule):
    outcome = verification(examples.model(rule), **examples.keywords(examples.flags(rule)))
    assert outcome.status == "passed", outcome.message


def test_external_data(tmp_path):
    source = save(tmp_path / "in.onnx", data="w.bin")
    outcome = onnxfix.fix_file(source, tmp_path / "o.onnx", verify=True, opset=17).verification
    assert outcome.status == "passed"


def test_a_wrong_repair_fails_and_writes_nothing(repairs_to, onnxfix_command, tmp_path):
    onnx.save(graph("y = Softmax<axis=1>(x)"), "in.onnx")
    (tmp_path / "out.onnx").write_bytes(b"precious")
    repairs_to(graph("y = Softmax<axis=0>(x)"))
    code, out, _ = onnxfix_command("in.onnx", "out.onnx", "--verify")
    assert (code, (tmp_path / "out.onnx").read_bytes()) == (1, b"precious")
    assert "output 'y' differs by up to 0." in out


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        (graph("y = Concat<axis=0>(x, x)", y="?,4"), "is [2, 4] in the original and [4, 4] now"),
        (graph("y = Relu(x)", y="N,N"), "is declared [N, N], but is [2, 4]"),
        (graph("y = nowhere.Op(x)", domains={"nowhere": 1}), "does not load"),
        (graph("y = Identity(x)"), "differs"),  # only negative inputs show it
        # The sizes that only the wrong model takes are not the ones that it is tried on.
        (graph("r = Relu(x)  y = Reshape(r, s)", constants="int64[2] s = {1, 4}"), "does not run"),
    ],
)
def test_ways_to_be_worse(repairs_to, wrong, words):
    repairs_to(wrong)
    outcome = verification(graph("y = Relu(x)"))
    assert (outcome.status, outcome.faulty, words in outcome.message) == ("failed", False, True)


def test_a_model_that_does_not_load_is_written_with_exit_1(onnxfix_command, tmp_path):
    onnx.save(graph("y = nowhere.Op(x)", domains={"nowhere": 1}), "in.onnx")
    code, out, _ = onnxfix_command("in.onnx", "out.onnx", "--verify")
    assert (code, (tmp_path / "out.onnx").exists(), "does not load" in out) == (1, True, True)


def test_an_invalid_original_is_inconclusive(onnxfix_command, tmp_path):
    code, out, _ = onnxfix_command(examples.MODELS / "node-form.onnxtxt", "out.onnx", "--verify")
    assert (code, (tmp_path / "out.onnx").exists()) == (0, True)
    assert "inconclusive" in out and "loads, runs and has its declared shapes" in out


def test_an_original_that_is_too_new_goes_to_the_reference_evaluator():
    model = graph("y = Relu(x)", opset=onnx.defs.onnx_opset_version(), ir=onnx.IR_VERSION)
    assert verification(model, target="onnxruntime").status == "passed"


def test_an_original_that_needs_its_annotations(monkeypatch):
    monkeypatch.setattr(
        stage, "_strip_annotations", lambda index: index.model.graph.ClearField("node")
    )
    assert verification(graph("y = Relu(x)")).status == "passed"


def test_inputs_that_only_the_user_can_give(tmp_path):
    model = build(
        "g (float[-1] x, int64[2] s) => (float[?,?] y) <int64 k = {99}> { t = Add(s, k)  y = Reshape(x, t) }"
    )
    outcome = verification(model)
    assert (outcome.status, outcome.faulty) == ("inconclusive", True)
    assert "--inputs" in outcome.message
    np.savez(tmp_path / "a.npz", x=data(6), s=[-97, -96])
    assert verification(model, inputs=[tmp_path / "a.npz"]).status == "passed"


def test_names_the_set_that_the_original_refused():
    model = build("g (float[4] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }")
    sets = [{"x": data(4), "i": np.array([index])} for index in (1, 9)]
    outcome = verification(model, inputs=sets)
    assert outcome.status == "inconclusive"
    assert "on 1 set" in outcome.message and "the original refused 'set 2'" in outcome.message


def test_outputs_without_a_number_prove_nothing():
    model = graph("a = Abs(x)  n = Neg(a)  y = Log(n)")
    assert verification(model).status == "inconclusive"


def test_random_operators_are_seeded():
    model = graph("s = RandomUniformLike(r)  r = RandomNormalLike(x)  y = Sub(r, s)")
    assert verification(model).status == "passed"


@pytest.mark.parametrize(("shift", "status"), [(0, "passed"), (0.1, "failed")])
def test_noise_excuses_only_as_much_as_it_moves(repairs_to, shift, status):
    def noisy(batch, shift):
        nodes = "r = RandomNormalLike<scale=0.002>(x)  s = Add(x, k)  y = Add(s, r)"
        return graph(nodes, f"{batch},8", f"{batch},8", f"float k = {{{shift}}}")

    repairs_to(noisy("batch", shift))
    assert verification(noisy(1, 0), dynamic_batch=True).status == status


def test_drift_excuses_only_as_much_as_it_moves(repairs_to):
    """The stale 6 makes the optimized result twice too large, and the original drifts a little."""

    def mean(annotation):
        nodes = """r = Relu(x)  s = Shape(r)  n = Gather(s, zero)  f = Cast<to=1>(n)
            v = DequantizeLinear(w, k)  m = MatMul(x, v)  y = Div(m, f)"""
        model = graph(
            nodes, "T,64", "T,64", f"{annotation} int64 zero = {{0}}, float k = {{0.004}}"
        )
        weight = (data(64, 64) * 40).astype(np.int8)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
        return model

    repairs_to(mean("float[6,64] r,"))
    outcome = verification(mean(""), inputs=[{"x": data(12, 64)}])
    assert (outcome.status, "with optimizations on" in outcome.message) == ("failed", True)


def test_a_freed_batch_is_tried_at_the_size_of_another_axis(repairs_to):
    """Only at a batch of 4 does the wrong model run without noticing, and given inputs have 1."""
    nodes, axis = "s = ReduceSum<keepdims=0>(x, one)  y = Div(x, s)", "int64[1] one = {1}"
    given = {"dynamic_batch": True, "inputs": [{"x": data(1, 4)}]}
    assert "on 3 sets" in verification(graph(nodes, "1,4", "1,4", axis), **given).message
    repairs_to(graph(nodes, "batch,4", "batch,4", axis))
    assert verification(graph(nodes, "1,4", "1,4", axis), **given).status == "failed"


def test_a_freed_axis_has_to_run_at_another_size(repairs_to):
    shapes = {"input_shapes": {"x": [2, "T"]}}
    outcome = verification(graph("y = Relu(x)", "2,6", "2,6"), **shapes)
    assert (outcome.status, "also runs on 'x [2, 5]'" in outcome.message) == ("passed", True)
    repairs_to(graph("r = Relu(x)  y = Reshape(r, s)", "2,T", "2,?", "int64[2] s = {2, 6}"))
    assert verification(graph("y = Relu(x)", "2,6", "2,6"), **shapes).status == "failed"


def test_the_original_is_fed_the_fixed_values():
    model = build(
        """g (float[N] x, bool[1] flag) => (float[N] y) {
            y = If(flag) <then_branch = a () => (float[N] p) { p = Relu(x) },
                          else_branch = b () => (float[N] q) { q = Neg(x) }> }"""
    )
    assert verification(model, input_values={"flag": False}, fold=True).status == "passed"


def test_without_onnxruntime(monkeypatch, onnxfix_command, tmp_path):
    monkeypatch.setattr(options, "find_spec", lambda _: None)
    code, _, error = onnxfix_command(UNEVEN, "out.onnx", "--verify")
    assert (code, "pip install" in error, snapshot(tmp_path)) == (2, True, {})


def test_lowered_integer_products_match_on_any_processor():
    """With AVX2 and no VNNI, onnxruntime's own kernel overflows on these."""
    model = build("g (uint8[N,64] x) => (int32[N,8] y) { y = MatMulInteger(x, w) }")
    weight = onnx.numpy_helper.from_array(np.full((64, 8), 127, np.int8), "w")
    model.graph.initializer.append(weight)
    assert verification(model, lower=["MatMulInteger"]).status == "passed"
