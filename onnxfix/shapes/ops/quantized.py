"""onnxruntime's operators on quantized tensors and weights."""

from onnx import TensorProto

from onnxfix.graph.dtypes import FLOAT
from onnxfix.shapes.call import Call, UnprovenError, replaced
from onnxfix.shapes.expr import Dim, total
from onnxfix.shapes.facts import Fact, Shape
from onnxfix.shapes.ops.contrib import WINDOW, contrib
from onnxfix.shapes.ops.products import gemm_shape, matmul_shape
from onnxfix.shapes.ops.windows import conv_shape, pool_shape


def _with_width(call: Call, width: Dim) -> Shape:
    return (*call.shape(least=1)[:-1], width)


@contrib("MatMulNBits", 6, "K N accuracy_level bits block_size weight_prepacked")
@contrib("MatMulBnb4", 3, "K N block_size quant_type training_mode transB")
def matmul_packed(call: Call) -> Fact:
    if not call.get("transB", 1):
        raise UnprovenError
    shape = _with_width(call, call.positive("N"))
    call.need((0, -1), call.positive("K"), "the weights take")
    return Fact(shape, None, call.x.dtype)


@contrib("DynamicQuantizeMatMul MatMulIntegerToFloat", 7)
def matmul_to_float(call: Call) -> Fact:
    return Fact(matmul_shape(call), None, call.input(2).dtype)


@contrib("GemmFloat8", 6, "activation alpha beta dtype transA transB")
def float8_gemm(call: Call) -> Fact:
    return Fact(gemm_shape(call), None, call.get("dtype", FLOAT))


@contrib("QGemm", 9, "alpha transA transB")
def quantized_gemm(call: Call) -> Fact:
    return Fact(gemm_shape(call, 3), None, call.input(8).dtype if call.given(8) else FLOAT)


@contrib("QLinearAdd QLinearMul", 8)
def quantized_binary(call: Call) -> Fact:
    return Fact(call.broadcast([call.shape(), (), (), call.shape(3)]), None, call.x.dtype)


@contrib("QLinearWhere", 9)
def quantized_where(call: Call) -> Fact:
    shape = call.broadcast([call.shape(), call.shape(1), (), (), call.shape(4)])
    return Fact(shape, None, call.input(1).dtype)


@contrib("QLinearConcat", None, "axis")
def quantized_concat(call: Call) -> Fact:
    rank = len(call.shape(2))
    shapes = [call.shape(position, rank) for position in range(2, len(call.inputs), 3)]
    axis = call.axis(call.get("axis"), rank)
    length = total(shape[axis] for shape in shapes)
    return Fact(replaced(shapes[0], axis, length), None, call.input(1).dtype)


@contrib("QLinearConv", 9, f"{WINDOW} channels_last group")
def quantized_conv(call: Call) -> Fact:
    return Fact(conv_shape(call, 3, call.get("channels_last", 0)), None, call.input(7).dtype)


@contrib(
    "NhwcMaxPool QLinearAveragePool QLinearGlobalAveragePool",
    5,
    f"{WINDOW} ceil_mode channels_last count_include_pad",
)
def quantized_pool(call: Call) -> Fact:
    channels_last = call.node.proto.op_type == "NhwcMaxPool" or call.get("channels_last", 0)
    return Fact(pool_shape(call, channels_last), None, call.x.dtype)


@contrib("GatherBlockQuantized", 4, "bits block_size gather_axis quantize_axis")
def gather_block_quantized(call: Call) -> Fact:
    shape = list(call.shape(least=1))
    if call.x.dtype == TensorProto.UINT8:  # several values are packed into each byte
        shape[-1] *= 8 // max(call.get("bits", 4), 1)
    axis = call.axis(call.get("gather_axis", 0), len(shape))
    return Fact((*shape[:axis], *call.shape(1), *shape[axis + 1 :]), None, call.input(2).dtype)


@contrib("MatMulNBitsMlp", 9, "K N accuracy_level activation bits block_size epsilon")
@contrib("MatMulNBitsQkv", 12, "K Nkv Nq accuracy_level bits block_size epsilon")
def fused_projections(call: Call) -> list[Fact]:
    widths = ["N"] if "N" in call.attributes else ["Nq", "Nkv", "Nkv"]
    shapes = [*(_with_width(call, call.positive(name)) for name in widths), call.shape()]
    return [Fact(shape, None, call.x.dtype) for shape in shapes]


@contrib("MatMulBlockQuantizedFp4Weight MatMulBlockQuantizedFp8Weight", 6, "block_size")
def matmul_in_blocks(call: Call) -> Fact:
    return Fact(_with_width(call, call.shape(1, 2)[0]), None, call.x.dtype)
