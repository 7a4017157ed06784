"""onnxruntime's operators, as its quantizers, its optimizer and LLM exporters emit them."""

from collections.abc import Callable

from onnx import TensorProto

from onnxfix.graph.dtypes import FLOAT, INT32
from onnxfix.shapes.algebra import floordiv, maximum
from onnxfix.shapes.call import Call, Inference, UnprovenError, infers, replaced
from onnxfix.shapes.facts import Fact
from onnxfix.shapes.ops.nn import gemm_shape, matmul_shape, windows


def contrib(ops: str) -> Callable[[Inference], Inference]:
    return infers(" ".join(f"com.microsoft.{op}" for op in ops.split()))


@contrib("""BiasAdd BiasGelu BiasSoftmax FastGelu Gelu GroupNorm MoE QMoE
    QLinearLeakyRelu QLinearSigmoid QLinearSoftmax QuickGelu RotaryEmbedding""")
def like_input(call: Call) -> Fact:
    return Fact(call.x.shape, None, call.x.dtype)


@contrib("SkipLayerNormalization SkipSimplifiedLayerNormalization")
def skip_layer_normalization(call: Call) -> list[Fact]:
    same = Fact(call.x.shape, None, call.x.dtype)
    return [same, Fact(), Fact(), same]


@contrib("EmbedLayerNormalization")
def embed_layer_normalization(call: Call) -> list[Fact]:
    embedded = Fact((*call.shape(), call.shape(2)[1]), None, call.input(2).dtype)
    return [embedded, Fact(call.shape()[:1], None, INT32), embedded]


@contrib("BiasSplitGelu")
def bias_split_gelu(call: Call) -> Fact:
    return Fact((*call.shape()[:-1], floordiv(call.shape()[-1], 2)), None, call.x.dtype)


@contrib("MatMulNBits MatMulBnb4")
def matmul_packed(call: Call) -> Fact:
    if not call.get("transB", 1):
        raise UnprovenError
    return Fact((*call.shape()[:-1], call.get("N")), None, call.x.dtype)


@contrib("DynamicQuantizeMatMul MatMulIntegerToFloat")
def matmul_to_float(call: Call) -> Fact:
    return Fact(matmul_shape(call), None, call.input(2).dtype)


@contrib("FusedMatMul")
def fused_matmul(call: Call) -> Fact:
    if call.get("transBatchA", 0) or call.get("transBatchB", 0):
        raise UnprovenError
    call.inputs = [
        x._replace(shape=(*shape[:-2], *shape[-2:][::-1])) if call.get(f"trans{letter}", 0) else x
        for x, shape, letter in zip(call.inputs, (call.shape(), call.shape(1)), "AB", strict=True)
    ]
    return Fact(matmul_shape(call), None, call.x.dtype)


@contrib("FusedGemm")
def fused_gemm(call: Call) -> Fact:
    return Fact(gemm_shape(call), None, call.x.dtype)


@contrib("QGemm")
def quantized_gemm(call: Call) -> Fact:
    return Fact(gemm_shape(call, 3), None, call.input(8).dtype if call.given(8) else FLOAT)


@contrib("QLinearAdd QLinearMul")
def quantized_binary(call: Call) -> Fact:
    return Fact(call.broadcast([call.shape(), (), (), call.shape(3)]), None, call.x.dtype)


@contrib("QLinearConcat")
def quantized_concat(call: Call) -> Fact:
    shapes = [call.shape(position) for position in range(2, len(call.inputs), 3)]
    axis = call.axis(call.get("axis"), len(shapes[0]))
    length = sum(shape[axis] for shape in shapes)
    return Fact(replaced(shapes[0], axis, length), None, call.input(1).dtype)


@contrib("QLinearAveragePool QLinearGlobalAveragePool")
def quantized_pool(call: Call) -> Fact:
    batch, *rest = call.shape()
    last, kernel = call.get("channels_last", 0), call.get("kernel_shape")
    channels = rest.pop(-1 if last else 0)
    space = windows(call, rest, kernel) if kernel else [1] * len(rest)
    return Fact(
        (batch, *space, channels) if last else (batch, channels, *space), None, call.x.dtype
    )


@contrib("GatherBlockQuantized")
def gather_block_quantized(call: Call) -> Fact:
    shape = list(call.shape())
    if call.x.dtype == TensorProto.UINT8:  # several values are packed into each byte
        shape[-1] *= 8 // call.get("bits", 4)
    axis = call.axis(call.get("gather_axis", 0), len(shape))
    return Fact((*shape[:axis], *call.shape(1), *shape[axis + 1 :]), None, call.input(2).dtype)


@contrib("Attention QAttention")
def attention(call: Call) -> Fact:
    batch, steps, _ = call.shape()
    sizes = call.get("qkv_hidden_sizes")
    hidden = sizes[2] if sizes else floordiv(call.shape(1)[1], 3)
    return Fact((batch, steps, hidden), None, call.input(2 if "QAtt" in call.node.op else 0).dtype)


@contrib("MultiHeadAttention")
def multi_head_attention(call: Call) -> list[Fact]:
    (batch, steps, _), value, heads = call.shape(), call.shape(2), call.get("num_heads")
    hidden = value[2] if len(value) == 3 else value[1] * value[3]
    outputs = [Fact((batch, steps, hidden), None, call.x.dtype)]
    if len(value) == 3 and not call.given(8):  # with that input, past and present share a buffer
        total = value[1] + (call.shape(6)[2] if call.given(6) else 0)
        for width in (call.shape(1)[2], hidden):
            outputs.append(Fact((batch, heads, total, floordiv(width, heads)), None, call.x.dtype))
    return outputs


@contrib("GroupQueryAttention")
def group_query_attention(call: Call) -> list[Fact]:
    batch, steps, hidden = call.shape()
    heads, shared = call.get("num_heads"), call.get("kv_num_heads")
    if not call.given(1):  # the query holds the key and the value too
        hidden = floordiv(hidden, heads + 2 * shared) * heads
    outputs = [Fact((batch, steps, hidden), None, call.x.dtype)]
    total = call.input(6).first
    for past in (call.input(3), call.input(4)):
        if past.shape is None or len(past.shape) != 4:
            break
        length = call.fresh() if total is None else maximum(past.shape[2], total)
        outputs.append(Fact(replaced(past.shape, 2, length), None, past.dtype))
    return outputs
