"""Nodes that ONNX's node tests lack. onnxruntime gives the expected arrays.

A case is "opset: graph" in ONNX's text syntax, and the arrays for the inputs that are not random.
"""

import numpy as np
from judges import dims_of
from lowered import judged_by_onnxruntime
from onnx import helper, parser

EXTREMES = [-np.inf, -1e30, -200, -20, -1, -0.0, 0, 1e-20, 0.5, 20, 200, 1e30, np.inf, np.nan]


# fmt: off
CASES = {}


def add(names, text, **feeds):
    """`OP` in the text stands for each operator in turn."""
    for op in names.split():
        CASES.setdefault(op, []).append((text.replace("OP", op), feeds))


# Infinities, NaN and what overflows.
add("Abs Atan Ceil Cosh Sinh Elu Erf Floor HardSigmoid LeakyRelu Neg Relu Round Selu Sigmoid Softplus Tanh", "17: (float[14] x) => (float[14] y) { y = OP(x) }", x=EXTREMES)
add("Clip Reciprocal", "17: (float[14] x) => (float[14] y) { y = OP(x) }", x=EXTREMES)
add("IsInf IsNaN", "17: (float[14] x) => (bool[14] y) { y = OP(x) }", x=EXTREMES)
add("Gelu Mish", "20: (float[11] x) => (float[11] y) { y = OP(x) }", x=EXTREMES[1:12])
add("Mish Softplus", "20: (float16[4] x) => (float16[4] y) { y = OP(x) }", x=[-30, 0.5, 30, 6e4])
add("Erf", "13: (float[801] x) => (float[801] y) { y = Erf(x) }", x=np.linspace(-5, 5, 801))
add("Max Min", "13: (float[14,1] a, float[14] b) => (float[14,14] y) { y = OP(a, b) }", a=EXTREMES, b=EXTREMES)
add("GreaterOrEqual LessOrEqual", "16: (float[14,1] a, float[14] b) => (bool[14,14] y) { y = OP(a, b) }", a=EXTREMES, b=EXTREMES)
add("Where", "16: (bool[2,1] c, float[14] a, float[1] b) => (float[2,14] y) { y = Where(c, a, b) }", c=[0, 1], a=EXTREMES)
add("Where", "16: (bool[2,3] c) => (float[2,3] y) <float a = {0}, float b = {-1e9}> { y = Where(c, a, b) }")
add("ReduceLogSumExp", "13: (float[3,2] x) => (float[3] y) { y = ReduceLogSumExp<axes = [1], keepdims = 0>(x) }", x=[1e3, 999, -1e3, -np.inf, -np.inf, -np.inf])
add("CumSum", "14: (float[2,7] x) => (float[2,7] y) <int64 a = {1}> { y = CumSum(x, a) }", x=[1, 2, 3, np.inf, 5, np.nan, 7])
add("LayerNormalization RMSNormalization", "23: (float16[2,4] x, float16[4] s) => (float16[2,4] y) { y = OP(x, s) }", x=[900, -700, 10, 300])
add("LpNormalization", "13: (float[2,2] x) => (float[2,2] y) { y = LpNormalization(x) }", x=[0, 0, 3, 4])
add("ArgMin", "13: (int32[3] x) => (int64[1] y) { y = ArgMin(x) }", x=[5, -(2**31), 0])
add("Pow", "13: (float[2,3] x) => (float[2,3] y) <float p = {3}> { y = Pow(x, p) }")
add("Pow", "13: (float[3] x) => (float[1,3] y) <float[1,1] p = {-0.5}> { y = Pow(x, p) }", x=[0, 2, 9])
add("BitwiseAnd", "18: (int64[6] x) => (int64[6] y) <int64 m = {7}> { y = BitwiseAnd(x, m) }", x=[-9, -8, -1, 0, 7, 13])
add("BitwiseAnd BitwiseOr BitwiseXor", "18: (bool[8] p, bool[8] q) => (int32[8] y) { a = Cast<to = 6>(p) b = Cast<to = 6>(q) y = OP(a, b) }")

# Empty tensors, and sizes of 1.
add("Flatten", "13: (float[2,0,3] x) => (float[0,3] y) { y = Flatten<axis = 2>(x) }")
add("Unsqueeze", "11: (float[2,0,3] x) => (float[1,2,0,3] y) { y = Unsqueeze<axes = [0]>(x) }")
add("Squeeze", "13: (float[1,2,1] x) => (float[2] y) { y = Squeeze(x) }")
add("Tile", "13: (float[2,0] x) => (float[20,0] y) <int64[2] r = {10, 2}> { y = Tile(x, r) }")
add("DepthToSpace", "13: (float[0,8,2,3] x) => (float[0,2,4,6] y) { y = DepthToSpace<blocksize = 2>(x) }")
add("Pad", '19: (float[1,3] x) => (float[3,14] y) <int64[4] p = {1, 7, 1, 4}> { y = Pad<mode = "wrap">(x, p) }')
add("Pad", '13: (float[2,6] x) => (float[2,7] y) <int64[4] p = {0, -2, 0, 3}> { y = Pad<mode = "reflect">(x, p) }')
add("Einsum", '12: (float[2,1,3] a, float[4,3,5] b, float[5] c) => (float[2,4] y) { y = Einsum<equation = "ijk,jkl,l->ij">(a, b, c) }')
add("Einsum", '12: (float[2,3,4,5] a, float[3,6,5] b) => (float[2,3,4,6] y) { y = Einsum<equation = "bhwc,hkc->bhwk">(a, b) }')
add("Resize", '13: (float[1,1,2,3] x) => (float[1,1,6,6] y) <float[4] s = {1, 1, 3, 2}> { y = Resize(x, , s) }')
add("Resize", '13: (float[1,1,5,3] x) => (float[1,1,1,7] y) <int64[4] s = {1, 1, 1, 7}> { y = Resize<mode = "cubic", coordinate_transformation_mode = "pytorch_half_pixel">(x, , , s) }')

# Attention.
for dtype, hidden in (("float", -np.inf), ("float", np.finfo(np.float32).min), ("float16", -65504)):
    add("Attention", f"23: ({dtype}[1,2,3,4] q, {dtype}[3,3] m) => ({dtype}[1,2,3,4] y) {{ y = Attention<scale = 0.01>(q, q, q, m) }}", m=[hidden] * 4 + [0] * 5)
add("Attention", "23: (float[1,4,3,8] q, float[1,2,3,8] k, float[1,2,3,8] v, bool[3,3] m) => (float[1,4,3,8] y) { y = Attention(q, k, v, m) }", m=[0, 0, 0, 1, 0, 0, 1, 1, 1])
add("Attention", "23: (float[1,4,1,8] q, float[1,2,1,8] k, float[1,2,1,8] v, float[1,2,0,8] pk, float[1,2,0,8] pv) => (float[1,4,1,8] y, float[1,2,1,8] a, float[1,2,1,8] b) { y, a, b = Attention<is_causal = 1>(q, k, v, , pk, pv) }")

# Forms.
add("Conv", '13: (float[1,2,7,8] x, float[3,2,3,2] w) => (float[1,3,4,3] y) { y = Conv<auto_pad = "SAME_LOWER", strides = [2, 3], kernel_shape = [3, 2]>(x, w) }')
add("ConvInteger", '13: (uint8[1,1,5,5] x, uint8[1,1,2,2] w) => (int32[1,1,5,5] y) { y = ConvInteger<auto_pad = "SAME_UPPER", kernel_shape = [2, 2]>(x, w) }', x=range(25), w=range(4))
add("QLinearConv", '13: (uint8[1,1,5,5] x) => (uint8[1,1,5,5] y) <float s = {0.5}, uint8 z = {3}, uint8[1,1,2,2] w = {1, 4, 5, 6}> { y = QLinearConv<auto_pad = "SAME_UPPER">(x, s, z, w, s, z, s, z) }', x=range(25))
add("AveragePool", "19: (float[1,1,6,7] x) => (float[1,1,4,4] y) { y = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1, count_include_pad = 1>(x) }")
add("LpPool MaxPool", "18: (float[1,1,6,7] x) => (float[1,1,3,3] y) { y = OP<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(x) }")
add("Gather", "13: (float[4,3] x) => (float[3] y) <int64 i = {-1}> { y = Gather(x, i) }")
add("GatherElements", "13: (float[2,3] x) => (float[2,1] y) <int64[2,1] i = {-1, 0}> { y = GatherElements<axis = -1>(x, i) }")
add("ArgMax ArgMin", "13: (float[2,3] x) => (int64[1,3] y) { y = OP(x) }")
add("Flatten Hardmax LogSoftmax LpNormalization Softmax", "13: (float[2,3] x) => (float[2,3] y) { y = OP(x) }")
add("Split", "13: (float[2,4] x) => (float[2,2] a, float[2,2] b) { a, b = Split<axis = -1>(x) }")
add("Split", "13: (float[4,2] x) => (float[2,2] a, float[2,2] b) { a, b = Split(x) }")
add("CumSum", "14: (int64[2,3] x) => (int64[2,3] y) <int32 a = {-1}> { y = CumSum(x, a) }")

# Forms that a runtime trips on.
add("Add", "13: (float[3] x) => (float[3] y) <float one = {1}> { e = Erf(x) y = Add(one, e) }")
add("Add", "13: (float[1,2,3] x, float[3,2] w) => (float[1,2,2] y) <float[1,1,2] b = {1, 2}> { m = MatMul(x, w) y = Add(m, b) }")
add("Cast", "13: (float[14] x) => (bool[14] y) { y = Cast<to = 9>(x) }", x=EXTREMES)
add("Conv", "13: (float[1,1,2,4] x, float[1,1,3,3] w) => (float[1,1,1,1] y) { y = Conv<strides = [2, 2], pads = [1, 0, 1, 0]>(x, w) }")
add("Mul", "13: (int64[3,1] a, int64[4] b) => (int64[3,4] y) { y = Mul(a, b) }")
add("Mul", "13: (float[3] x) => (float[3] y) <float one = {1}, float huge = {-1e9}> { a = Sub(one, x) y = Mul(a, huge) }")
add("Concat", "13: (float[2,3] a, float[2,0] b) => (float[2,6] y) { y = Concat<axis = 1>(a, b, a) }")
add("Slice", "13: (float[3] x) => (float[2] y) <int64[1] s = {1}, int64[1] e = {1000000000}> { y = Slice(x, s, e) }", x=[1, 2, 3])
add("ReduceSum", "13: (float[2,3] x) => (float[2,1] y) <int64[1] a = {1}> { y = ReduceSum<noop_with_empty_axes = 1>(x, a) }")
add("Conv ConvTranspose", "13: (float[1,2,3] x, float[2,2,1] w, float[2] b) => (float[1,2,3] y) { y = OP(x, w, b) }")
add("Gather", "13: (float[2,3] x) => (float[2,3] y) <int64[3] i = {-1, 0, -2}> { y = Gather<axis = 1>(x, i) }")
add("Gather", "13: (float[2,3] x) => (float[3] y) <int64 i = {1}> { y = Gather(x, i) }")
add("ScatterElements", '16: (float[1,3] x, float[1,1] u) => (float[1,3] y) <int64[1,1] i = {2}> { y = ScatterElements<reduction = "none", axis = 1>(x, i, u) }')
add("Resize", "13: (float[1,1,2,2] x) => (float[1,1,4,4] y) <float[0] e = {}, int64[4] s = {1,1,4,4}> { y = Resize(x, e, e, s) }")
add("Cast", "15: (float[5] x) => (int64[5] y) { y = Cast<to = 7>(x) }")

# Operators without node tests of their own.
add("GlobalLpPool", "13: (float[1,2,3,3] x) => (float[1,2,1,1] y) { y = GlobalLpPool<p = 3>(x) }")
add("SequenceAt", "13: (float[2,5] x) => (float[2,1] y) <int64 n = {2}, int64 i = {-1}> { s = SplitToSequence<axis = 1>(x, n) y = SequenceAt(s, i) }")
add("SequenceAt", "13: (float[3,5] x) => (float[5] y) <int64 i = {1}> { s = SplitToSequence<keepdims = 0>(x) y = SequenceAt(s, i) }")
add("SequenceLength", "13: (float[2] a) => (int64 y) { s = SequenceConstruct(a, a) y = SequenceLength(s) }")
add("ConcatFromSequence SequenceErase SequenceInsert", "13: (float[2] a, float[2] b) => (float[2,2] y) <int64 i = {0}> { e = SequenceEmpty() s = SequenceInsert(e, a) t = SequenceInsert(s, b, i) u = SequenceInsert(t, b) v = SequenceErase(u) y = ConcatFromSequence<axis = -1, new_axis = 1>(v) }")
add("ai.onnx.ml.Scaler", "13: (float[2,3] x) => (float[2,3] y) { y = OP<offset = [1.0, 2.0, 3.0], scale = [0.5, 1.0, 2.0]>(x) }")
add("ai.onnx.ml.Imputer", "13: (float[2,2] x) => (float[2,2] y) { y = OP<imputed_value_floats = [7.0, 8.0], replaced_value_float = 2.0>(x) }", x=[1, 2, 2, np.nan])
for norm in ("MAX", "L1", "L2"):
    add("ai.onnx.ml.Normalizer", f'13: (float[3,2] x) => (float[3,2] y) {{ y = OP<norm = "{norm}">(x) }}', x=[0, 0, 1, -3, -2, -1])
add("ai.onnx.ml.OneHotEncoder", "13: (int64[3,1] x) => (float[3,1,2] y) { y = OP<cats_int64s = [4, 2]>(x) }", x=[2, 4, 9])
add("ai.onnx.ml.LinearRegressor", "13: (float[3,2] x) => (float[3,2] y) { y = OP<coefficients = [1.0, 2.0, 3.0, 4.0], intercepts = [0.5, 1.0], targets = 2>(x) }")
TREES = """nodes_treeids = [0,0,0,0,0,1,1,1], nodes_nodeids = [0,1,2,3,4,0,1,2], nodes_featureids = [0,1,0,0,0,1,0,0],
    nodes_modes = ["BRANCH_LEQ","BRANCH_LEQ","LEAF","LEAF","LEAF","BRANCH_LEQ","LEAF","LEAF"], nodes_values = [0.5,-1.0,0.0,0.0,0.0,2.0,0.0,0.0],
    nodes_truenodeids = [1,3,0,0,0,1,0,0], nodes_falsenodeids = [2,4,0,0,0,2,0,0], nodes_missing_value_tracks_true = [1,0,0,0,0,0,0,0]"""
SAMPLES = [0.5, -1, 0, 3, 1, 0, np.nan, -2, 4, np.nan]
add("ai.onnx.ml.TreeEnsembleRegressor", f'13: (float[5,2] x) => (float[5,1] y) {{ y = OP<{TREES}, n_targets = 1, base_values = [3.0], aggregate_function = "AVERAGE", target_treeids = [0,0,0,1,1], target_nodeids = [2,3,4,1,2], target_ids = [0,0,0,0,0], target_weights = [1.0,2.0,4.0,8.0,16.0]>(x) }}', x=SAMPLES)
for count, scoring in (
    (3, 'classlabels_int64s = [5,6,7], class_ids = [0,1,2,0,2], class_weights = [1.0,2.0,4.0,1.5,-1.0], base_values = [0.1,0.2,0.3], post_transform = "SOFTMAX"'),
    (2, "classlabels_int64s = [5,6], class_ids = [0,0,0,0,0], class_weights = [0.0,0.5,0.25,0.1,0.25]"),
    (2, 'classlabels_int64s = [5,6], class_ids = [0,0,0,0,0], class_weights = [1.0,-2.0,0.5,0.1,-1.0], base_values = [0.2], post_transform = "LOGISTIC"'),
):
    add("ai.onnx.ml.TreeEnsembleClassifier", f"13: (float[5,2] x) => (int64[5] y, float[5,{count}] z) {{ y, z = OP<{TREES}, class_treeids = [0,0,0,1,1], class_nodeids = [2,3,4,1,2], {scoring}>(x) }}", x=SAMPLES)
for transform in ("LOGISTIC", "SOFTMAX"):
    add("ai.onnx.ml.LinearClassifier", f'13: (float[5,2] x) => (int64[5] y, float[5,2] z) {{ y, z = OP<coefficients = [1.0, 2.0, -1.0, -2.0], intercepts = [0.5, -0.5], classlabels_ints = [3, 7], post_transform = "{transform}">(x) }}')
# fmt: on


def own_cases(op):
    return [case_of(text, **feeds) for text, feeds in CASES.get(op, ())]


def case_of(text, /, **given):
    opset, graph = text.split(": ", 1)
    imports = f'"": {opset}' + (', "ai.onnx.ml": 1' if "ai.onnx.ml" in graph else "")
    model = parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> g {graph}")
    rng, feeds = np.random.default_rng(0), {}
    for entry in model.graph.input:
        dtype = helper.tensor_dtype_to_np_dtype(entry.type.tensor_type.elem_type)
        values = given.get(entry.name, rng.standard_normal(dims_of(entry)) * 3)
        values = np.asarray(values) > 0 if dtype == np.bool_ else np.asarray(values)
        feeds[entry.name] = np.resize(values, dims_of(entry)).astype(dtype)
    return judged_by_onnxruntime(text, model, feeds)
