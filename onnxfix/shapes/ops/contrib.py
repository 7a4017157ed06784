"""onnxruntime's operators, as its optimizer, LLM exporters and old converters emit them."""

from collections.abc import Callable

from onnx import TensorProto

from onnxfix.graph.dtypes import FLOAT, INT32, INT64
from onnxfix.shapes.algebra import floordiv
from onnxfix.shapes.call import Call, UnprovenError
from onnxfix.shapes.facts import UNKNOWN, Fact, Shape
from onnxfix.shapes.ops import (
    elementwise,
    generators,
    indexing,
    layers,
    reshaping,
    slicing,
    windows,
)
from onnxfix.shapes.ops.products import gemm_shape, matmul_shape
from onnxfix.shapes.ops.windows import conv_shape
from onnxfix.shapes.rules import Inference, as_list, infers

WINDOW = "auto_pad dilations kernel_shape pads strides"
ROTARY = "interleaved is_packed_batching num_heads rotary_embedding_dim scale"
_ACTIVATION = "activation activation_alpha activation_beta activation_gamma"
_GROUP_NORM = "activation channels_last epsilon groups"
_EXPERTS = """activation_alpha activation_beta activation_type k normalize_routing_weights
    swiglu_fusion swiglu_limit swiglu_limit_after_activation use_sparse_mixer"""


def contrib(ops: str, inputs: int | None, attributes: str = "") -> Callable[[Inference], Inference]:
    return infers(ops, attributes, inputs, "com.microsoft")


def _typed_like_input(rule: Inference) -> Inference:
    """A rule of onnx's, for a twin of its operator that has no schema to give the types."""
    return lambda call: [fact._replace(dtype=call.x.dtype) for fact in as_list(rule(call))]


contrib("ExpandDims", 2)(_typed_like_input(reshaping.unsqueeze))
contrib("GatherND", 2)(_typed_like_input(indexing.gather_nd))
contrib("GridSample", 2, "align_corners mode padding_mode")(windows.grid_sample)
contrib("Range", 3)(_typed_like_input(generators.range_))
contrib("QuantizeLinear", 3, "axis")(layers.quantize)
contrib("DequantizeLinear", 3, "axis")(layers.dequantize)
contrib(
    "DynamicQuantizeLSTM",
    12,
    "activation_alpha activation_beta activations clip direction hidden_size input_forget",
)(_typed_like_input(layers.recurrent))
infers("DynamicSlice", inputs=4)(_typed_like_input(slicing.slice_))
infers("MemcpyFromHost MemcpyToHost", inputs=1)(elementwise.identity)


@contrib("BiasAdd BiasGelu FastGelu Gelu Inverse", 3)
@contrib("BiasSoftmax", 2, "axis is_inner_broadcast")
@contrib("GroupNorm", 3, _GROUP_NORM)
@contrib("MoE", 8, _EXPERTS)
@contrib("QMoE", 14, f"{_EXPERTS} accuracy_level block_size expert_weight_bits quant_type")
@contrib("QLinearLeakyRelu QLinearSigmoid QuickGelu", 5, "alpha")
@contrib("QLinearSoftmax", 5, "axis opset")
@contrib("LongformerAttention", 7, "num_heads window")
@contrib("Trilu", 2, "upper")
@contrib("GatedAdd GatedRMSNorm ScaledSiLU", 4, "activation alpha epsilon")
@contrib("MRotaryEmbedding", 4, f"{ROTARY} mrope_layout mrope_section")
@infers("Affine ParametricSoftplus ScaledTanh", "alpha beta", 1)
@infers("ImageScaler Scale", "bias scale", 1)
@infers("MeanVarianceNormalization", "across_channels normalize_variance", 1)
def like_input(call: Call) -> Fact:
    return Fact(call.x.shape, None, call.x.dtype)


@contrib("SkipGroupNorm", 5, _GROUP_NORM)
def skip_group_norm(call: Call) -> list[Fact]:
    return [Fact(call.x.shape, None, call.x.dtype)] * 2


@contrib("SkipLayerNormalization SkipSimplifiedLayerNormalization", 5, "epsilon")
def skip_layer_normalization(call: Call) -> list[Fact]:
    same = Fact(call.x.shape, None, call.x.dtype)
    return [same, UNKNOWN, UNKNOWN, same]


@contrib("EmbedLayerNormalization", 9, "epsilon mask_index_type")
@contrib("QEmbedLayerNormalization", 18, "epsilon")
def embed_layer_normalization(call: Call) -> list[Fact]:
    dtype = FLOAT if call.node.proto.op_type.startswith("Q") else call.input(2).dtype
    embedded = Fact((*call.shape(0, 2), call.shape(2, 2)[1]), None, dtype)
    return [embedded, Fact(call.shape()[:1], None, INT32), embedded]


@contrib("BiasSplitGelu", 2)
def bias_split_gelu(call: Call) -> Fact:
    *outer, width = call.shape(least=1)
    return Fact((*outer, floordiv(width, 2)), None, call.x.dtype)


@contrib(
    "FusedMatMul FusedMatMulActivation GemmFastGelu TransposeMatMul",
    3,
    f"{_ACTIVATION} activation_axis alpha transA transB transBatchA transBatchB",
)
def fused_matmul(call: Call) -> Fact:
    call.inputs = [Fact(_transposed(call, at, letter)) for at, letter in enumerate("AB")]
    return Fact(matmul_shape(call), None, call.x.dtype)


def _transposed(call: Call, position: int, letter: str) -> Shape:
    shape = call.shape(position)
    if call.get(f"transBatch{letter}", 0) and len(shape) > 2:
        shape = (*shape[1:-1], shape[0], shape[-1])
    return (*shape[:-2], *reversed(shape[-2:])) if call.get(f"trans{letter}", 0) else shape


@contrib("FusedGemm", 3, f"{_ACTIVATION} alpha beta transA transB")
def fused_gemm(call: Call) -> Fact:
    return Fact(gemm_shape(call), None, call.x.dtype)


@contrib("CDist", 2, "metric")
def distances(call: Call) -> Fact:
    return Fact((call.shape(0, 2)[0], call.shape(1, 2)[0]), None, call.x.dtype)


@contrib("FusedConv NhwcConv NhwcFusedConv", 4, f"{WINDOW} activation activation_params group")
def fused_conv(call: Call) -> Fact:
    if call.node.proto.op_type == "FusedConv":
        return Fact(conv_shape(call), None, call.x.dtype)
    weights = call.shape(1, least=3)
    if call.node.proto.op_type == "NhwcConv":  # its weights have their channels last too
        call.inputs = [call.x, Fact((weights[0], weights[-1], *weights[1:-1]))]
    return Fact(conv_shape(call, channels_last=True), None, call.x.dtype)


@contrib("CausalConvWithState", 4, "activation ndim")
def causal_conv(call: Call) -> list[Fact]:
    return [Fact(fact.shape, None, call.x.dtype) for fact in (call.x, call.input(3))]


@contrib("CropAndResize", 4, "extrapolation_value mode")
def crop_and_resize(call: Call) -> Fact:
    return Fact((call.shape(1, 2)[0], call.shape(0, 4)[1], *call.sizes(3, 2)), None, call.x.dtype)


@contrib("Tokenizer", 1, "mark mincharnum pad_value separators tokenexp")
def tokenizer(call: Call) -> Fact:
    if 0 in call.shape():
        raise UnprovenError
    return Fact((*call.shape(), call.data_dependent()), None, call.x.dtype)


@contrib("MurmurHash3", 1, "positive seed")
def murmur_hash(call: Call) -> Fact:
    return Fact(call.x.shape, None, TensorProto.UINT32 if call.get("positive", 1) else INT32)


@contrib("Unique", 1)
def unique(call: Call) -> list[Fact]:
    count = (call.data_dependent(),)
    return [
        Fact(count, None, call.x.dtype),
        *(Fact(s, None, INT64) for s in (call.shape(0, 1), count)),
    ]


@infers("Crop", "border scale", 1)
def crop(call: Call) -> Fact:
    batch, channels, height, width = call.shape(0, 4)
    match call.get("scale", []), call.get("border", []):
        case [height, width], _:
            return Fact((batch, channels, height, width), None, call.x.dtype)
        case [], [left, top, right, bottom]:
            shape = batch, channels, height - top - bottom, width - left - right
            return Fact(shape, None, call.x.dtype)
    raise UnprovenError


@infers(
    "EfficientNMS_TRT",
    """background_class box_coding class_agnostic iou_threshold max_output_boxes plugin_namespace
    plugin_version score_activation score_threshold""",
    3,
)
def efficient_nms(call: Call) -> list[Fact]:
    batch, most = call.shape(least=3)[0], call.positive("max_output_boxes")
    shapes = (batch, 1), (batch, most, 4), (batch, most), (batch, most)
    dtypes = INT32, call.x.dtype, call.x.dtype, INT32
    return [Fact(shape, None, dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]
