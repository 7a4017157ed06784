"""The signatures of products, normalizations, attention and other layers."""

from __future__ import annotations

from onnxfix.fixers.axes.signatures import (
    RECURRENT,
    SUMMED,
    Labels,
    Signature,
    alike,
    broadcast,
    elementwise,
    from_end,
    signs,
    without,
)
from onnxfix.fixers.axes.step import Step


def _contrib(ops: str) -> list[str]:
    return [f"com.microsoft.{op}" for op in ops.split()]


# The position of the second factor.
MATMULS = {
    **dict.fromkeys(["MatMul", "MatMulInteger", *_contrib("FusedMatMul MatMulIntegerToFloat")], 1),
    "QLinearMatMul": 3,
}
# The positions of the second factor and the bias.
_GEMMS = {"Gemm": (1, 2), "com.microsoft.FusedGemm": (1, 2), "com.microsoft.QGemm": (3, 6)}
NORMS = ["LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"]
# Their weights do not depend on the size of the image.
IMAGE_LAYERS = [
    *"""AveragePool BatchNormalization Conv ConvInteger ConvTranspose DepthToSpace GlobalAveragePool
    GlobalLpPool GlobalMaxPool GroupNormalization InstanceNormalization LRN LpPool MaxPool
    QLinearConv SpaceToDepth STFT""".split(),
    *_contrib("GroupNorm NhwcMaxPool QLinearAveragePool QLinearGlobalAveragePool"),
]
_TABULAR = """LinearClassifier LinearRegressor Normalizer Scaler Imputer SVMClassifier SVMRegressor
    TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor ArrayFeatureExtractor ZipMap
    OneHotEncoder"""
# Operators that have their batch on axis 0, with the inputs that hold it.
FIRST_AXIS = {
    **dict.fromkeys([*IMAGE_LAYERS, "Col2Im"], (0,)),
    **dict.fromkeys([f"ai.onnx.ml.{op}" for op in _TABULAR.split()], (0,)),
    "GridSample": (0, 1),
    "com.microsoft.Attention": (0, 3, 5),
    "com.microsoft.EmbedLayerNormalization": (0, 1, 7, 8),
    "com.microsoft.FusedConv": (0, 3),
    "com.microsoft.GroupQueryAttention": (0, 1, 2, 3, 4, 5, 9, 10),
    "com.microsoft.MultiHeadAttention": (0, 1, 2, 4, 5, 6, 7),
    "com.microsoft.RotaryEmbedding": (0, 1),
}
signs(f"ai.onnx.ml.{op}" for op in ("Binarizer", "CategoryMapper", "LabelEncoder"))(elementwise)
signs(_contrib("Gelu QuickGelu QLinearLeakyRelu QLinearSigmoid"))(elementwise)


def _first(rank: int) -> Labels:
    return ("rows", *[None] * (rank - 1))[:rank]


@signs(FIRST_AXIS)
def first_axis(step: Step) -> Signature | None:
    node = step.node
    if node.op in ("MaxPool", "BatchNormalization") and any(node.outputs[1:]):
        return None  # its indices or statistics run through the whole batch
    if node.op == "com.microsoft.Attention" and node.input(4):
        return None  # its past has the batch on axis 1
    if node.get("training_mode") or step.rank() < 2:
        return None
    inputs = {at: _first(step.rank(at)) for at in FIRST_AXIS[node.op] if node.input(at)}
    if node.op.endswith("RotaryEmbedding") and step.rank(1) < 2:
        del inputs[1]  # one offset for all rows
    return Signature(inputs, [_first(max(len(fact.shape or ()), 1)) for fact in step.was])


def _matrix(rank: int, last: Labels, is_flipped: bool) -> Labels:
    if rank == 1:
        return (SUMMED,)
    return (*from_end(rank - 2), *(last[::-1] if is_flipped else last))


def _product(step: Step, second: int) -> Signature:
    a = _matrix(step.rank(), ("m", SUMMED), step.node.get("transA"))
    b = _matrix(step.rank(second), (SUMMED, "n"), step.node.get("transB"))
    result = (*max(a[:-2], b[:-2], key=len), *[label for label in "mn" if label in (*a, *b)])
    # The second factor of a quantized product may have a scale for each column.
    fixed = [] if step.node.op in ("MatMul", "Gemm") else ["n"]
    return Signature({0: a, second: b}, [result], fixed, broadcasts=True)


@signs(MATMULS)
def matmul(step: Step) -> Signature | None:
    node, second = step.node, MATMULS[step.node.op]
    if node.get("transBatchA") or node.get("transBatchB"):
        return None
    return _product(step, second)


@signs(_GEMMS)
def gemm(step: Step) -> Signature:
    second, bias = _GEMMS[step.node.op]
    signature = _product(step, second)
    if step.node.input(bias):
        signature.inputs[bias] = ("m", "n")[2 - step.rank(bias) :]
    return signature


def einsum_terms(step: Step) -> tuple[list[str], str]:
    """Those of the inputs, and that of the output."""
    left, arrow, right = step.node.get("equation").decode().replace(" ", "").partition("->")
    if not arrow:
        once = [letter for letter in left if letter.isalpha() and left.count(letter) == 1]
        right = "".join(["..." if "..." in left else "", *sorted(once)])
    return left.split(","), right


@signs(["Einsum"])
def einsum(step: Step) -> Signature:
    def labels(term: str, rank: int) -> Labels:
        head, _, tail = term.partition("...")
        return (*head, *from_end(rank - len(head) - len(tail)), *tail)

    terms, result = einsum_terms(step)
    inputs = {at: labels(term, step.rank(at)) for at, term in enumerate(terms)}
    twice = [letter for term in terms for letter in term if term.count(letter) > 1]
    return Signature(inputs, [labels(result, len(step.result))], twice, broadcasts=True)


@signs(NORMS)
def norm(step: Step) -> Signature:
    first = step.node.get("axis", -1) % step.rank() - step.rank()
    return _only_before(broadcast(step, range(len(step.old))), first)


def _only_before(signature: Signature, first: int) -> Signature:
    def kept(labels: Labels) -> Labels:
        return tuple(at if isinstance(at, int) and at < first else None for at in labels)

    inputs = {at: kept(labels) for at, labels in signature.inputs.items()}
    return Signature(inputs, list(map(kept, signature.outputs)), broadcasts=True)


@signs(_contrib("SkipLayerNormalization SkipSimplifiedLayerNormalization"))
def skip_norm(step: Step) -> Signature:
    return _only_before(broadcast(step, [0, 1]), -1)


@signs(_contrib("BiasGelu BiasSplitGelu FastGelu MatMulBnb4 MatMulNBits"))
def along_last_axis(step: Step) -> Signature:
    return alike(step, without(step.rank(), [-1]))


@signs(_contrib("QLinearSoftmax"))
def quantized_softmax(step: Step) -> Signature:
    axis, rank = step.node.get("axis", -1) % step.rank(), step.rank()
    return alike(step, without(rank, [axis] if step.node.get("opset") >= 13 else range(axis, rank)))


@signs(_contrib("QLinearAdd QLinearMul QLinearWhere"))
def quantized_broadcast(step: Step) -> Signature:
    return broadcast(step, [0, 1, 4] if step.node.op.endswith("Where") else [0, 3])


@signs(_contrib("QLinearConcat"))
def quantized_concat(step: Step) -> Signature:
    labels = without(step.rank(2), [step.node.get("axis")])
    return alike(step, labels, range(2, len(step.old), 3))


@signs(["QuantizeLinear", "DequantizeLinear", *_contrib("QuantizeLinear DequantizeLinear")])
def quantize(step: Step) -> Signature | None:
    if step.node.get("block_size"):
        return None
    is_per_axis = any(dim != 1 for dim in step.shape(1))
    return alike(step, without(step.rank(), [step.node.get("axis", 1)] if is_per_axis else []))


@signs(_contrib("GatherBlockQuantized"))
def quantized_gather(step: Step) -> Signature | None:
    labels = from_end(step.rank(1))
    if step.node.get("gather_axis"):
        return None
    return Signature({1: labels}, [(*labels, *[None] * (step.rank() - 1))])


@signs(RECURRENT)
def recurrent(step: Step) -> Signature:
    x: Labels = ("steps", "rows", None)
    y: Labels = ("steps", None, "rows", None)
    state: Labels = (None, "rows", None)
    if step.node.get("layout"):
        x, y, state = ("rows", "steps", None), ("rows", "steps", None, None), ("rows", None, None)
    inputs = {0: x, 4: ("rows",), 5: state, 6: state}
    given = {at: labels for at, labels in inputs.items() if step.patch.input(at)}
    return Signature(given, [y, state, state][: len(step.was)], ["steps"])


def _by_heads(rank: int, length: str | None) -> Labels:
    return ("rows", None, length, None) if rank == 4 else ("rows", length, None)


@signs(["Attention"])
def attention(step: Step) -> Signature:
    node, rank = step.node, step.rank()
    keys = None if node.input(4) else "keys"
    inputs = {0: _by_heads(rank, "queries"), 1: _by_heads(rank, keys), 2: _by_heads(rank, keys)}
    if node.input(3):
        inputs[3] = ("rows", None, "queries", keys)[4 - step.rank(3) :]
    inputs |= {at: _first(step.rank(at)) for at in (4, 5, 6) if node.input(at)}
    outputs = [inputs[0], *[_first(4)] * (len(step.was) - 1)]
    return Signature(inputs, outputs, ["queries"])


@signs(["RotaryEmbedding"])
def rotary_embedding(step: Step) -> Signature:
    x, positions = _by_heads(step.rank(), "steps"), ("rows", "steps")
    if step.node.input(3):
        return Signature({0: x, 3: positions}, [x], ["steps"])
    return Signature({0: x, 1: (*positions, None), 2: (*positions, None)}, [x], ["steps"])
