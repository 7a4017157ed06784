"""A default run on healthy models: it changes no result, cries no wolf, and can be verified."""

import onnx
import pytest
import zoo
from judges import assert_same, false_claims, is_valid, session, without_annotations

import onnxfix


def results(model, name, optimize):
    runner = session(model, optimize)
    return [runner.run(None, feeds) for feeds in zoo.feeds(name)]


@pytest.mark.parametrize("name", zoo.EXPORTED)
def test_same_results_and_nothing_left_to_do(name, tmp_path):
    source, output, again = zoo.model(name), tmp_path / "once.onnx", tmp_path / "twice.onnx"
    assert onnxfix.fix_file(source, output).ok
    assert is_valid(output) or not is_valid(source)
    expected = results(without_annotations(onnx.load(source)), name, optimize=False)
    assert_same(results(onnx.load(output), name, optimize=False), expected)
    # Optimizations move some models far by themselves, so here the judge is optimized too.
    expected = results(onnx.load(source), name, optimize=True)
    assert_same(results(onnx.load(output), name, optimize=True), expected, 1e-3)
    assert onnxfix.fix_file(output, again).status == "clean"
    assert again.read_bytes() == output.read_bytes()


@pytest.mark.parametrize("name", zoo.EXPORTED)
def test_a_check_raises_no_false_error(name):
    model = onnx.load(zoo.model(name))
    result = onnxfix.check(model)
    faults = [finding for finding in result.findings if finding.severity != "note"]
    assert result.ok or false_claims(model, zoo.feeds(name)) or not is_valid(model), faults


@pytest.mark.parametrize("name", zoo.ZOO)
def test_verify_makes_inputs_that_run(name, tmp_path):
    outcome = onnxfix.fix_file(zoo.model(name), tmp_path / "m.onnx", verify=True).verification
    assert outcome.status == "passed", outcome.message


@pytest.mark.parametrize(
    "name", ["qdq_swin_b1", "qop_swin_b1", "qdyn_t5_merged", "genai_qwen2_int4"]
)
def test_verify_passes_quantized_networks_in_float(name, tmp_path):
    lower = "contrib QuantizeLinear DequantizeLinear DynamicQuantizeLinear MatMulInteger QLinearMatMul QLinearConv"
    result = onnxfix.fix_file(
        zoo.model(name), tmp_path / "m.onnx", lower=lower.split(), verify=True
    )
    assert result.verification.status == "passed", result.verification.message
