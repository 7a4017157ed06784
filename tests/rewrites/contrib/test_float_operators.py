"""Activations, normalizations, fused operators, and those of no family."""

import numpy as np
import pytest
from contrib_nodes import Fed, Node, assert_lowered_rightly, floats, ints
from judges import build, run
from lowered import RefusedError


def x(*shape, dtype="f4"):
    return Fed(floats(*shape, dtype=dtype))


def of(op, *inputs, **attributes):
    return Node(op, *inputs, **attributes).expected()[0]


def softmax(scores, bias):
    weights = np.exp(scores + bias)
    return [weights / weights.sum(axis=(2, 3), keepdims=True)]


def split_gelu(data, bias):
    left, right = np.split(data + bias, 2, axis=-1)
    return [left * of("Gelu", right)]


def group_norm(data, gamma, beta, skip=None, bias=0):
    total = data if skip is None else data + skip[:, None, None] + bias
    text = "g (float[2,4,3,3] x, float[4] g, float[4] b) => (float[2,4,3,3] y) { y = GroupNormalization<num_groups=2>(x, g, b) }"
    (y,) = run(build(text, 21, 10), {"x": total.transpose(0, 3, 1, 2), "g": gamma, "b": beta})
    y = of("QuickGelu", y.transpose(0, 2, 3, 1), alpha=1.0)
    return [y] if skip is None else [y, total]


def nhwc_conv(data, weights, bias):
    first = 0, 3, 1, 2
    y = of("FusedConv", data.transpose(first), weights.transpose(first), bias, strides=[2, 1])
    return [y.transpose(0, 2, 3, 1)]


def conv(*optional, **settings):
    return Node("FusedConv", x(2, 3, 5, 5), floats(4, 3, 3, 3), *optional, **settings)


def embed(has_segments, *optional, **settings):
    ids, kinds = Fed(ints(0, 9, 2, 3), (0, 1)), Fed(ints(0, 2, 2, 3), (0, 1))
    tables = floats(9, 8), floats(5, 8), floats(2, 8) if has_segments else None
    inputs = ids, kinds if has_segments else None, *tables, floats(8), floats(8)
    return Node("EmbedLayerNormalization", *inputs, *optional, **settings)


NORM = {"groups": 2, "activation": 1, "twin": group_norm}
NODES = [
    Node("Gelu", x(2, 4)),
    Node("BiasGelu", x(2, 4), floats(4)),
    Node("FastGelu", x(2, 4)),
    Node("FastGelu", x(2, 4), floats(4)),
    Node("QuickGelu", x(2, 4)),
    Node("QuickGelu", x(2, 4), alpha=1.0),
    Node("GemmFastGelu", x(2, 3), floats(3, 4), floats(4), twin=lambda a, w, b: [of("FastGelu", a @ w, b)]),
    Node("BiasSplitGelu", x(2, 3, 8), floats(8), twin=split_gelu),
    Node("BiasAdd", x(2, 3, 4), floats(4), x(2, 3, 4), twin=lambda a, b, c: [a + b + c]),
    Node("BiasSoftmax", x(2, 3, 4, 5), floats(3, 4, 5), axis=2, is_inner_broadcast=0, twin=softmax),
    Node("SimplifiedLayerNormalization", x(2, 3, 4), floats(4), epsilon=0.1),
    Node("SimplifiedLayerNormalization", x(2, 3, 4), floats(3, 4), axis=1),
    Node("SimplifiedLayerNormalization", Fed(floats(2, 8, dtype="f2") * 300), floats(8, dtype="f2")),
    Node("SkipLayerNormalization", x(2, 3, 4), floats(3, 4), floats(4)),
    Node("SkipLayerNormalization", x(2, 3, 4), x(2, 3, 4), *floats(3, 4), epsilon=0.1, outputs="1001"),
    Node("SkipLayerNormalization", *(x(2, 3, 8, dtype="f2") for _ in "ab"), *floats(2, 8, dtype="f2")),
    Node("SkipSimplifiedLayerNormalization", x(2, 3, 4), x(2, 3, 4), floats(4)),
    Node("SkipSimplifiedLayerNormalization", x(2, 4), x(2, 4), *floats(2, 4), outputs="1001"),
    embed(False, outputs="11"),
    embed(True, Fed(np.array([[1, 1, 0], [1, 0, 1]], "i4")), epsilon=0.1, outputs="111"),
    embed(True, None, ints(0, 5, 1, 3), mask_index_type=0),
    Node("GroupNorm", x(2, 3, 3, 4), *floats(2, 4), **NORM),
    Node("SkipGroupNorm", x(2, 3, 3, 4), *floats(2, 4), x(2, 4), floats(4), outputs="11", **NORM),
    conv(activation="Relu", pads=[1, 0, 1, 0], strides=[2, 1]),
    conv(floats(4), x(2, 4, 3, 3), activation="Tanh"),
    conv(activation="LeakyRelu", activation_params=[0.3]),
    conv(activation="Clip", activation_params=[-1.0, 2.0]),
    conv(activation="HardSigmoid", activation_params=[0.1, 0.4]),
    Node("NhwcConv", x(2, 5, 5, 3), floats(4, 2, 2, 3), floats(4), strides=[2, 1], twin=nhwc_conv),
    Node("FusedGemm", x(2, 3), floats(4, 3), floats(4), transB=1, beta=0.5, activation="Relu"),
    Node("FusedGemm", x(2, 3), floats(3, 4), alpha=2.0, activation="LeakyRelu", activation_alpha=0.3),
    Node("FusedGemm", x(2, 3), floats(3, 4), activation="Selu", activation_alpha=0.3, activation_gamma=2.0),
    Node("FusedMatMul", x(2, 4, 3), x(2, 5, 4), transA=1, transB=1, alpha=0.5),
    Node("FusedMatMul", x(5, 2, 3, 4), x(6, 2, 3, 4), transBatchA=1, transBatchB=1, transB=1),
    Node("FusedMatMul", x(4), x(4, 3), transA=1),
    Node("TransposeMatMul", x(2, 4), floats(3, 4), transB=1),
    Node("Trilu", x(3, 4), np.int64(1), upper=0),
    Node("GatherND", x(3, 4), ints(0, 3, 2, 2)),
    Node("GridSample", x(1, 2, 4, 4), x(1, 3, 3, 2), padding_mode="border"),
    Node("Range", Fed(np.array([2], "i4"), ()), np.int32(7)),
    Node("Pad", x(2, 3), np.array([[0, 1, 2, 0]]), floats(1)),
    Node("ExpandDims", x(2, 3), np.int32(-1)),
    Node("CDist", x(2, 3), floats(4, 3)),
    Node("CDist", x(2, 3, dtype="f8"), floats(4, 3, dtype="f8"), metric="euclidean"),
    Node("Affine", x(2, 3), alpha=2.0, beta=0.5),
    Node("Scale", x(2, 3), scale=2.0),
    Node("ImageScaler", x(2, 2, 3, 3), scale=2.0, bias=[0.5, -1.0]),
    Node("ScaledTanh", x(2, 3), alpha=2.0, beta=0.5),
    Node("ParametricSoftplus", x(2, 3), alpha=2.0, beta=0.5),
    Node("Crop", x(2, 2, 5, 6), border=[1, 2, 0, 1]),
    Node("Crop", x(2, 2, 5, 6), border=[1, 2, 0, 1], scale=[2, 3]),
    Node("MemcpyToHost", x(2, 3), twin=lambda data: [data]),
    Node("DynamicSlice", x(2, 5), np.array([1]), np.array([-1]), np.array([1])),
]  # fmt: skip


@pytest.mark.parametrize("node", NODES, ids=str)
def test_it_gives_what_onnxruntime_gives(node):
    assert_lowered_rightly(node)


@pytest.mark.parametrize("scale_type", ["f4", "f2"])
def test_layer_normalization_before_opset_17(scale_type):
    node = Node("LayerNormalization", x(2, 3, 4), *floats(2, 4, dtype=scale_type), epsilon=0.1)
    assert_lowered_rightly(node, [(11, True), (16, False)])


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        (conv(activation="Mystery"), "activation Mystery"),
        (Node("BiasSoftmax", x(2, 3, 4), x(3, 4), axis=2, is_inner_broadcast=1), "broadcast"),
        (Node("SkipLayerNormalization", x(2, 4), x(2, 4), floats(4), outputs="11"), "output 1"),
        (Node("Tokenizer", x(2), mark=0), "no rewrite"),
    ],
    ids=str,
)
def test_what_is_not_handled_is_refused(node, cause):
    with pytest.raises(RefusedError, match=cause):
        node.lowered(17, False, [floats(1, 1), floats(1, 1)])
