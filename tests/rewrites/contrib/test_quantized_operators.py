"""What onnxruntime's quantizers write."""

import ml_dtypes
import numpy as np
import pytest
from contrib_nodes import Fed, Node, assert_lowered_rightly, floats, ints, s8, scales, u8
from lowered import RefusedError

STEP, MIDDLE = np.float32(0.05), np.uint8(120)


def q(*shape, make=u8):
    """A fed tensor with its scale and zero point."""
    return Fed(make(*shape)), scales(), make()


def n_bits(inner, bits, zeros=None, *optional, dtype="f4", **settings):
    blocks = -(-inner // 16)
    zeros = {
        None: None,
        "packed": u8(5, -(-blocks * bits // 8)),
        "floats": floats(5, blocks, dtype=dtype),
    }[zeros]
    inputs = Fed(floats(2, 3, inner, dtype=dtype)), u8(5, blocks, 2 * bits)
    inputs += scales(5 * blocks, dtype=dtype), zeros, *optional
    return Node("MatMulNBits", *inputs, K=inner, N=5, block_size=16, bits=bits, **settings)


def gather(data, *parameters, **settings):
    rows = Fed(ints(-3, 3, 2, 2, dtype="i8"))
    return Node("GatherBlockQuantized", data, rows, *parameters, block_size=16, **settings)


def nibbles(*shape):
    return ints(-8, 8, *shape).astype(ml_dtypes.int4)


def bnb4(inner, **settings):
    inputs = Fed(floats(2, inner)), u8(-(-inner * 5 // 2)), scales(-(-inner * 5 // 16)) * 50
    return Node("MatMulBnb4", *inputs, K=inner, N=5, block_size=16, **settings)


def reduce_mean(data, scale, zero, y_scale, y_zero):
    mean = ((data.astype("f4") - zero) * scale).mean(axis=1)
    return [np.clip(np.round(mean / y_scale) + y_zero, 0, 255).astype("u1")]


def embed(has_segments):
    def five(make, *shapes):
        made = [make(*shape) for shape in shapes]
        return made if has_segments else [*made[:2], None, *made[3:]]

    ids = Fed(ints(0, 9, 2, 3), (0, 1)), Fed(ints(0, 2, 2, 3)) if has_segments else None
    tensors, mask = five(u8, (9, 8), (5, 8), (2, 8), [8], [8]), Fed(ints(0, 2, 2, 3))
    parameters = five(scales, *[()] * 5) + five(u8, *[()] * 5)
    return Node("QEmbedLayerNormalization", *ids, *tensors, mask, *parameters, outputs="11")


def lstm(*scale_shape):
    inputs = Fed(floats(4, 2, 3), (0, 1)), s8(2, 3, 20), s8(2, 5, 20), floats(2, 40), *[None] * 4
    parameters = [scales(*scale_shape) / 2, np.zeros(scale_shape, "i1")] * 2
    settings = {"hidden_size": 5, "direction": "bidirectional", "outputs": "111"}
    return Node("DynamicQuantizeLSTM", *inputs, *parameters, **settings)


POOL = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 0]}
NODES = [
    Node("QuantizeLinear", Fed(floats(2, 3)), scales(3), s8(3), axis=1),
    Node("QuantizeLinear", Fed(floats(2, 3) * 900), scales(), np.int16(7)),
    Node("DequantizeLinear", Fed(u8(2, 3)), scales(2), u8(2), axis=0),
    Node("DequantizeLinear", Fed(ints(0, 60000, 2, 3, dtype="u2")), scales(), np.uint16(9)),
    Node("QLinearAdd", *q(2, 9), *q(9), STEP, MIDDLE),
    Node("QLinearAdd", Fed(s8(2, 9)), scales(), s8(), s8(), scales(), s8(), STEP, s8()),
    Node("QLinearMul", *q(2, 9, make=s8), *q(2, 1, make=s8), STEP, np.int8(3)),
    Node("QLinearSigmoid", *q(2, 9), np.float32(1 / 256), np.uint8(0)),
    Node("QLinearLeakyRelu", *q(2, 9), STEP, MIDDLE, alpha=0.2),
    Node("QLinearSoftmax", *q(2, 3, 4), np.float32(1 / 256), np.uint8(0), opset=13, axis=1),
    Node("QLinearSoftmax", *q(2, 3, 4), np.float32(1 / 256), np.uint8(0), opset=11, axis=1),
    Node("QLinearSoftmax", *q(2, 3, 4), np.float32(1 / 256), np.uint8(0), opset=11),
    Node("QLinearSoftmax", *q(2, 3, 4, make=s8), np.float32(1 / 255), np.int8(-128), opset=13),
    Node("QLinearConcat", STEP, MIDDLE, *q(2, 3), *q(2, 4), axis=-1),
    Node("QLinearWhere", Fed(floats(2, 9) > 0), *q(2, 9), *q(9), STEP, MIDDLE),
    Node("QLinearAveragePool", *q(2, 3, 5, 5), STEP, MIDDLE, **POOL),
    Node("QLinearAveragePool", *q(2, 5, 5, 3), STEP, MIDDLE, channels_last=1, count_include_pad=1, **POOL),
    Node("QLinearAveragePool", *q(2, 3, 5, 5), STEP, MIDDLE, ceil_mode=1, **POOL),
    Node("QLinearAveragePool", *q(2, 3, 5, 5), STEP, MIDDLE, ceil_mode=1, count_include_pad=1, **POOL),
    Node("QLinearGlobalAveragePool", *q(2, 3, 4, 4), STEP, MIDDLE),
    Node("QLinearGlobalAveragePool", *q(2, 4, 4, 3), STEP, MIDDLE, channels_last=1),
    Node("QLinearReduceMean", *q(2, 3, 4), STEP, MIDDLE, axes=[1], keepdims=0, twin=reduce_mean),
    Node("QLinearConv", *q(2, 5, 5, 3), s8(4, 3, 3, 2), scales(4), np.zeros(4, "i1"), STEP * 9, MIDDLE,
         ints(-999, 999, 4), channels_last=1, **POOL),
    Node("NhwcMaxPool", Fed(s8(2, 5, 5, 3)), **POOL),
    Node("QGemm", *q(2, 3), s8(4, 3), scales(4), s8(4), ints(-999, 999, 4), STEP, MIDDLE, transB=1, alpha=0.5),
    Node("QGemm", *q(3, 2), u8(3, 4), scales(), u8(), ints(-999, 999, 2, 1), transA=1),
    Node("QGemm", *q(2, 3), u8(3, 4), scales(4), u8(4), np.int32(500)),
    Node("MatMulIntegerToFloat", Fed(u8(2, 3, 4)), s8(4, 5), scales(1), scales(5), u8(1), s8(5), floats(5)),
    Node("MatMulIntegerToFloat", Fed(u8(3, 4)), u8(4, 5), scales(), scales()),
    Node("DynamicQuantizeMatMul", Fed(floats(2, 3, 4)), s8(4, 5), scales(5), s8(5), floats(5)),
    Node("DynamicQuantizeMatMul", Fed(np.zeros((3, 4), "f4")), u8(4, 5), scales(), u8()),
    embed(has_segments=True),
    embed(has_segments=False),
    n_bits(32, 4),
    n_bits(40, 4, "packed", None, floats(5)),
    n_bits(32, 4, "floats", dtype="f2"),
    n_bits(48, 4, "floats", ints(0, 3, 48)),  # with groups, 1.32 drops packed zero points
    n_bits(40, 8, "packed"),
    n_bits(48, 2, "packed"),
    n_bits(32, 2, accuracy_level=1),
    bnb4(32, quant_type=0),
    bnb4(21, quant_type=1),
    gather(u8(3, 24), scales(3, 3)),
    gather(u8(3, 24), scales(3, 3, dtype="f2"), u8(3, 2)),
    gather(u8(3, 20), scales(3, 2), u8(3, 2), bits=8),
    gather(u8(3, 2, 8), scales(3, 2, 2), bits=2, quantize_axis=2),
    gather(nibbles(3, 40), scales(3, 3), nibbles(3, 3)),
    gather(ints(0, 16, 3, 21).astype(ml_dtypes.uint4), scales(3, 2)),
    gather(nibbles(20, 3), scales(2, 3), gather_axis=1, quantize_axis=0),
]  # fmt: skip


@pytest.mark.parametrize("node", NODES, ids=str)
def test_it_gives_what_onnxruntime_gives(node):
    assert_lowered_rightly(node)


@pytest.mark.parametrize("node", [lstm(2), lstm(2, 20)], ids=str)
def test_a_quantized_lstm_is_approximate_unless_its_length_is_proven(node):
    assert_lowered_rightly(node, [(11, False)])
    assert_lowered_rightly(node, [(17, True)], unsafe_fixes=True)
    with pytest.raises(RefusedError, match="--unsafe-fixes"):
        node.lowered(17, True, node.expected())


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        (n_bits(32, 3), "bits=3"),
        (n_bits(32, 4, weight_prepacked=1), "weight_prepacked=1"),
        (bnb4(32, quant_type=2), "quant_type=2"),
        (gather(u8(32, 3), scales(2, 3), quantize_axis=0), "gathered by rows"),
        (Node("QLinearConcat", STEP, MIDDLE, Fed(u8(2)), STEP, axis=0), "a scale and a zero point"),
    ],
    ids=str,
)
def test_what_is_not_handled_is_refused(node, cause):
    with pytest.raises(RefusedError, match=cause):
        node.lowered(17, False, [floats(1, 1, 1)])
