"""What ONNX's node tests lack: long integer sums, and stored weights of four bits."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from judges import assert_same, assert_valid, build, data, run
from onnx import numpy_helper

import onnxfix


def with_weights(text, opset, **arrays):
    model = build(text, opset, 10)
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in arrays.items())
    return model


def grade_of(result):
    (grade,) = {finding.grade for finding in result.findings if finding.rule == "lower"}
    return grade


def test_an_integer_product_stays_exact_above_what_floats_hold():
    rng = np.random.default_rng(0)
    a, b = rng.integers(200, 256, (2, 1000), "u1"), rng.integers(200, 256, (1000, 3), "u1")
    text = "g (uint8[N,1000] a) => (int32[N,3] y) { y = MatMulInteger(a, b) }"
    result = onnxfix.fix(with_weights(text, 11, b=b), lower=["MatMulInteger"])
    assert grade_of(result) == "exact"
    assert_same(run(result.model, {"a": a}), [a.astype("i4") @ b])


@pytest.mark.parametrize(
    ("op", "inputs", "grade"),
    [
        ("MatMulInteger", "uint8[2,K] a, uint8[K,3] b", "rounding"),
        ("ConvInteger", "uint8[1,28,3,3] a, uint8[1,28,3,3] b", "exact"),
        ("ConvInteger", "uint8[1,29,3,3] a, uint8[1,29,3,3] b", "rounding"),
    ],
)
def test_a_sum_that_may_be_too_long_is_not_called_exact(op, inputs, grade):
    model = build(f"g ({inputs}) => (int32[?,?] y) {{ y = {op}(a, b) }}")
    assert grade_of(onnxfix.fix(model, lower=[op])) == grade


def test_dynamic_quantization_of_zeros_alone():
    text = "g (float[3] x) => (uint8[3] y, float s, uint8 z) { y, s, z = DynamicQuantizeLinear(x) }"
    lowered = onnxfix.fix(build(text), lower=["DynamicQuantizeLinear"]).model
    feeds = {"x": np.zeros(3, "f4")}
    assert_same(run(lowered, feeds), run(build(text), feeds))


@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize(("dtype", "columns"), [(ml_dtypes.int4, 400), (ml_dtypes.uint4, 401)])
def test_four_bit_weights_reach_an_opset_without_them(dtype, columns, is_external, tmp_path):
    rng = np.random.default_rng(0)
    w, z = (rng.integers(0, 16, (rows, columns)).astype(dtype) for rows in (100, 4))
    text = f"""g (float[1,100] x) => (float[1,{columns}] y) {{
        v = DequantizeLinear<axis=0, block_size=32>(w, s, z)  y = MatMul(x, v) }}"""
    model, feeds = with_weights(text, 21, w=w, z=z, s=data(4, columns)), {"x": data(1, 100)}
    expected, source, result = run(model, feeds), tmp_path / "in.onnx", tmp_path / "out.onnx"
    onnx.save(model, source, save_as_external_data=is_external)
    assert onnxfix.fix_file(source, result, opset=13).ok
    assert_valid(result)
    assert_same(run(result, feeds), expected, 1e-5)
    stored = max(onnx.load(result).graph.initializer, key=lambda tensor: len(tensor.raw_data))
    assert len(stored.raw_data) == w.size // 2
