"""Along which axes each operator treats rows independently."""

from onnxfix.graph.index import Node
from onnxfix.shapes import Fact
from onnxfix.shapes.ops.elementwise import BROADCASTING, REDUCTIONS, UNARY

BROADCASTS = {*BROADCASTING.split(), "PRelu", "MatMul", "MatMulInteger"}
# Where these mix rows, the batch vanishes from the output's shape or changes its size.
_ANY_AXIS = BROADCASTS | {
    *UNARY.split(),
    *REDUCTIONS.split(),
    *"""ArgMax ArgMin Cast CastLike Clip Concat DequantizeLinear Dropout Einsum Expand Flatten
    Gather Gemm Identity OneHot QuantizeLinear QLinearMatMul Reshape Resize Split Squeeze Tile
    Transpose Unsqueeze Upsample RandomNormalLike RandomUniformLike Bernoulli""".split(),
}
_FIRST_AXIS = set(
    """Attention AveragePool BatchNormalization Col2Im Conv ConvInteger ConvTranspose DepthToSpace
    GatherND GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample GroupNormalization
    InstanceNormalization LRN LpPool MaxPool QLinearConv RotaryEmbedding ScatterND
    SpaceToDepth STFT""".split()
)
_CONTRIB_FIRST_AXIS = set(
    """Attention BiasGelu EmbedLayerNormalization FastGelu FusedConv FusedMatMul Gelu MatMulNBits
    MultiHeadAttention QGemm QLinearAdd QLinearAveragePool QLinearGlobalAveragePool QLinearLeakyRelu
    QLinearMul QLinearSigmoid QuickGelu SkipLayerNormalization SkipSimplifiedLayerNormalization
    DequantizeLinear QuantizeLinear""".split()
)
# In the others, only the first input may hold the batch.
_SEVERAL_INPUTS = BROADCASTS | {
    *"""Attention Concat Einsum Gather GatherElements GatherND Gemm GridSample GRU LSTM RNN
    RotaryEmbedding ScatterElements ScatterND""".split()
}


def keeps_rows_apart(node: Node, inputs: list[Fact], position: int, axis: int) -> bool:
    """Whether the node works row by row when that input has the batch on that axis."""
    op, rank = node.op, len(inputs[position].shape or ())

    def differs(other: object) -> bool:
        return isinstance(other, int) and other % rank != axis

    def before(other: object) -> bool:
        return isinstance(other, int) and axis < other % rank

    if position and op not in _SEVERAL_INPUTS and not (node.domain and "Conv" not in op):
        return False
    if op in ("Softmax", "LogSoftmax", "Hardmax"):
        return differs(node.get("axis", -1)) if node.version >= 13 else before(node.get("axis", 1))
    if op.endswith(("LayerNormalization", "RMSNormalization")) and not node.domain:
        return before(node.get("axis", -1))
    if op in ("TopK", "LpNormalization"):
        return differs(node.get("axis", -1))
    if op in ("GatherElements", "ScatterElements"):
        return differs(node.get("axis", 0))
    if op in ("CumSum", "CumProd"):
        return differs(inputs[1].first)
    if op == "Trilu":
        return before(-2)
    if op == "Slice":
        return (
            not node.input(4)
            or all(step > 0 for step in inputs[4].ints or [0])
            or _spares(inputs, axis)
        )
    if op == "Pad":
        return min(node.get("pads") or inputs[1].ints or [0], default=0) >= 0
    if op in ("LSTM", "GRU", "RNN"):
        return axis == recurrent_axis(node, position)
    if op == "MaxPool" and any(node.outputs[1:]):
        return False  # its indices count through the whole batch
    first = op in _FIRST_AXIS or op.removeprefix("com.microsoft.") in _CONTRIB_FIRST_AXIS
    return op in _ANY_AXIS or (first and axis == 0)


def _spares(inputs: list[Fact], axis: int) -> bool:
    axes = inputs[3].ints
    return axes is not None and all(other % len(inputs[0].shape or ()) != axis for other in axes)


def recurrent_axis(node: Node, position: int) -> int | None:
    return 0 if position == 4 else None if position not in (0, 5, 6) else 1 - node.get("layout", 0)


def companions(node: Node, axis: int) -> dict[int, int]:
    """The inputs that need a row for each row of the batch, and their batch axes."""
    if node.op in ("LSTM", "GRU", "RNN"):
        axes = {at: recurrent_axis(node, at) for at, name in enumerate(node.inputs) if name}
        return {position: found for position, found in axes.items() if found is not None}
    if node.op in ("Concat", "GatherElements", "ScatterElements", "GridSample"):
        return dict.fromkeys(range(len(node.inputs)), axis)
    return {}
