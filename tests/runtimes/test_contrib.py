"""Real models of onnxruntime's optimizer, quantizers and genai builder, without its operators."""

from functools import cache

import onnx
import pytest
import runtimes
import zoo
from judges import assert_same, assert_valid, run
from lowered import operators

import onnxfix
from onnxfix.graph.index import Index
from onnxfix.graph.weights import Weights
from onnxfix.verify.kernels import make_exact

QUANTIZED = """QuantizeLinear DequantizeLinear DynamicQuantizeLinear MatMulInteger QLinearConv
    QLinearMatMul""".split()
# With the tolerance. In a quantized model, another rounding of a float moves a whole step.
MODELS = {
    "ort_bert_fused": 1e-4,
    "ort_bert_fused_fp16": 1e-2,
    "genai_qwen2_int4": 1e-4,
    "qop_swin_b1": 0.05,
    "qdyn_lstm_b1": 0.05,
}


def exact_run(model, feed):
    """In onnxruntime, without the shortcuts of its quantized kernels."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    make_exact(Index(copy, Weights()))
    return run(copy, feed)


@cache
def lowered(name, *others):
    result = onnxfix.fix(onnx.load(zoo.model(name)), lower=["contrib", *others])
    assert result.ok, result.findings
    return result.model


@pytest.mark.parametrize("name", MODELS)
def test_it_becomes_a_standard_model_with_the_same_results(name):
    model = lowered(name)
    assert_valid(model)
    assert all(onnx.defs.has(op) for op in operators(model))
    for feed in zoo.feeds(name):
        expected = exact_run(onnx.load(zoo.model(name)), feed)
        assert_same(exact_run(model, feed), expected, MODELS[name])


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("others", [(), tuple(QUANTIZED)], ids=["contrib", "in floats"])
def test_it_runs_in_openvino(name, others):
    for feed in zoo.feeds(name):
        expected = exact_run(onnx.load(zoo.model(name)), feed)
        model = lowered(name, *others)
        assert runtimes.problem("openvino", model, feed, expected, MODELS[name]) is None
