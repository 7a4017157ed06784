"""Normalization, recurrence, signals and quantization."""

from onnx import TensorProto

from onnxfix.graph.dtypes import FLOAT
from onnxfix.shapes.algebra import floordiv
from onnxfix.shapes.call import Call, UnprovenError, replaced
from onnxfix.shapes.facts import Fact
from onnxfix.shapes.ops.arithmetic import as_dim
from onnxfix.shapes.rules import infers


@infers("BatchNormalization")
def batch_normalization(call: Call) -> list[Fact]:
    if call.rank() not in (None, 0, 1) and call.rank(1) == 1:
        call.same((0, 1), (1, 0))
    return [Fact(call.x.shape), *[Fact(call.input(3).shape)] * 4]


@infers(
    "LayerNormalization RMSNormalization SimplifiedLayerNormalization", "axis epsilon stash_type"
)
def layer_normalization(call: Call) -> list[Fact]:
    # Only onnx's own LayerNormalization returns the input's type. The others return the scale's.
    is_standard = call.node.op == "LayerNormalization" and call.node.version >= 17
    dtype, shape = call.input(0 if is_standard else 1).dtype, call.x.shape
    if shape is None:
        return [Fact(None, None, dtype)]
    axis = call.axis(call.get("axis", -1), len(shape))
    if axis == len(shape) - 1 and call.rank(1) == 1:
        call.broadcast([shape, call.shape(1)])
    statistics = (*shape[:axis], *[1] * (len(shape) - axis))
    return [Fact(shape, None, dtype), *[Fact(statistics, None, call.get("stash_type", FLOAT))] * 2]


@infers("LSTM GRU RNN")
def recurrent(call: Call) -> list[Fact]:
    is_batch_first = call.get("layout", 0)
    batch_axis = 0 if is_batch_first else 1
    shape = call.shape(0, 3) if call.x.shape else (call.fresh(), call.fresh())
    batch, steps = shape[batch_axis], shape[1 - batch_axis]
    if call.x.shape:
        _check_recurrent(call, batch_axis)
    directions = 2 if call.get("direction") == b"bidirectional" else 1
    hidden = call.or_fresh(call.get("hidden_size"))
    if is_batch_first:
        return [Fact((batch, steps, directions, hidden)), *[Fact((batch, directions, hidden))] * 2]
    return [Fact((steps, directions, batch, hidden)), *[Fact((directions, batch, hidden))] * 2]


def _check_recurrent(call: Call, batch_axis: int) -> None:
    if call.rank(1) == 3 and not call.node.domain:  # the quantized LSTM transposes its weights
        call.same((0, 2), (1, 2))
    if call.rank(4) == 1:
        call.same((0, batch_axis), (4, 0))
    for state in (5, 6):
        if call.rank(state) == 3:
            call.same((0, batch_axis), (state, batch_axis))


@infers("STFT")
def stft(call: Call) -> Fact:
    batch, samples = call.shape(least=2)[:2]
    step = as_dim(call.input(1).first)
    length = as_dim(call.input(3).first) if call.given(3) else call.input(2).dim(0)
    if length is None:
        return Fact((batch, call.fresh(), call.fresh(3), 2))
    call.require(length, "<=", samples)
    frames = floordiv(samples - length, step) + 1 if step and call.is_size(step) else call.fresh(1)
    return Fact((batch, frames, floordiv(length, 2) + 1 if call.get("onesided", 1) else length, 2))


@infers("DFT")
def dft(call: Call) -> Fact:
    shape = call.shape(least=2)
    default = call.get("axis", 1) if call.node.version < 20 else -2
    axis = call.axis(call.input(2).first if call.given(2) else default, len(shape))
    is_onesided = call.get("onesided", 0)
    length = call.sizes(1, 1)[0] if call.given(1) else shape[axis]
    if is_onesided and call.get("inverse", 0):
        raise UnprovenError  # only newer releases of onnx allow this pair
    dims = replaced(shape, axis, floordiv(length, 2) + 1 if is_onesided else length)
    return Fact((*dims[:-1], 2))


@infers("BlackmanWindow HammingWindow HannWindow")
def window(call: Call) -> Fact:
    return Fact(call.sizes(0, 1), None, call.get("output_datatype", FLOAT))


@infers("QuantizeLinear")
def quantize(call: Call) -> Fact:
    default = call.input(2).dtype if call.given(2) else TensorProto.UINT8
    return Fact(call.x.shape, None, call.get("output_dtype") or default)


@infers("DequantizeLinear")
def dequantize(call: Call) -> Fact:
    return Fact(call.x.shape, None, call.get("output_dtype") or call.input(1).dtype)


@infers("DynamicQuantizeLinear")
def dynamic_quantize(call: Call) -> list[Fact]:
    return [Fact(call.x.shape), Fact(()), Fact(())]
