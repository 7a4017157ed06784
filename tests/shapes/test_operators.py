"""Operator rules against onnxruntime, with formulas and with numbers."""

import numpy as np
import onnx
import pytest
from judges import onnxruntime
from proofs import check, facts_of, feeds_for, graph, shape_of

from onnxfix.shapes.rules import RULES

RUNS = [{"N": n, "S": s, "P": p} for n, s, p in ((2, 3, 4), (1, 5, 1), (3, 12, 7), (1, 1, 2))]
X, IMAGE, BYTES = "float[N,S,32] x", "float[N,4,S,P] x", "uint8[N,S,P,4] x"
TABLE = "float[N,2] x"
Q = {"s": np.float32(1), "z": np.uint8(0)}
TREE = """nodes_treeids=[0], nodes_nodeids=[0], nodes_featureids=[0], nodes_modes=["LEAF"],
    nodes_values=[0.0], nodes_truenodeids=[0], nodes_falsenodeids=[0]"""
SVM = """classlabels_ints=[0,1,2,3], vectors_per_class=[1,1,1,1], kernel_params=[1.0,0.0,1.0],
    support_vectors=[1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0], rho=[0.0,0.0,0.0,0.0,0.0,0.0],
    coefficients=[1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0]"""
SIX = "[1.0,1.0,1.0,1.0,1.0,1.0]"
TOTAL = """a = Shape<start=1, end=2>(x)  b = Shape<start=2, end=3>(p)  c = Add(a, b)  total = Cast<to=6>(c)
    last = Sub(total, one)  rows = Shape<end=1>(x)  lengths = Expand(last, rows)"""


def ones(dtype, *shape):
    return np.ones(shape, dtype)


def case(inputs, nodes, opset=21, **constants):
    name = nodes.rsplit("= ", 1)[-1].split("<")[0].split("(")[0]
    nodes = nodes.replace("MS.", "com.microsoft.").replace("ML.", "ai.onnx.ml.")
    return pytest.param(graph(inputs, nodes, opset, **constants), id=name)


# fmt: off
CASES = [
    case(X, "y = MS.MatMulNBits<K=32, N=8, bits=4, block_size=32>(x, q, s)", q=ones("u1", 8, 1, 16), s=(8,)),
    case(X, "y, , , t = MS.SkipLayerNormalization(x, x, g)", g=(32,)),
    case(X, "y = MS.SkipSimplifiedLayerNormalization(x, x, g)", g=(32,)),
    case(X, "y = MS.BiasGelu(x, g)", g=(32,)),
    case(X, "y = MS.FusedMatMul<transB=1>(x, x)"),
    case(IMAGE, "y = MS.FusedMatMul<transA=1, transBatchA=1, transBatchB=1>(x, x)"),
    case(X, "y = MS.DynamicQuantizeMatMul(x, q, s)", q=ones("u1", 32, 5), s=(1,)),
    case(f"{X}, float[2,N,2,P,8] p", "y, t = MS.Attention<num_heads=2>(x, w, b, , p)", w=(32, 48), b=(48,)),
    case("uint8[N,S,32] x", "y = MS.QAttention<num_heads=2>(x, w, b, s, s)", w=ones("u1", 32, 48), b=(48,), **Q),
    case(f"{X}, float[N,2,P,16] p", "y, k, v = MS.MultiHeadAttention<num_heads=2>(x, x, x, , , , p, p)"),
    case(f"{X}, float[N,2,P,16] p", "y = MS.MultiHeadAttention<num_heads=2>(x, p, p)"),
    case(f"{X}, float[N,1,P,8] p", f"{TOTAL} y, k, v = MS.GroupQueryAttention<num_heads=2, kv_num_heads=1>(x, , , p, p, lengths, total)", one=np.int32(1)),
    case(f"{X}, int64[N,S] at", "y = MS.RotaryEmbedding<num_heads=2>(x, at, c, c)", c=(9, 8)),
    case(f"{X}, int64[N,S] at", "y = RotaryEmbedding<num_heads=2>(x, c, c, at)", 23, c=(9, 8)),
    case(f"{X}, float[N,2,P,16] p", "y, k, v = Attention<q_num_heads=2, kv_num_heads=2>(x, x, x, , p, p)", 23),
    case("int32[N,S] x", "y, m = MS.EmbedLayerNormalization(x, , w, w, , g, g)", w=(20, 8), g=(8,)),
    case("int64[N,S] x", "y = MS.GatherBlockQuantized<block_size=16, bits=4>(q, x, s)", q=ones("u1", 4, 8), s=(4, 1)),
    case(f"{BYTES}, bool[P,1] c", "y = MS.QLinearWhere(c, x, s, z, x, s, z, s, z)", **Q),
    case(BYTES, "y = MS.QLinearAdd(x, s, z, z, s, z, s, z)", **Q),
    case(BYTES, "y = MS.QLinearConcat<axis=1>(s, z, x, s, z, x, s, z)", **Q),
    case(BYTES, "y = MS.QLinearSoftmax<opset=13>(x, s, z, s, z)", **Q),
    case(BYTES, "y = MS.NhwcMaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)"),
    case(BYTES, "y = MS.QLinearAveragePool<kernel_shape=[2,1], pads=[1,0,0,0], channels_last=1>(x, s, z, s, z)", **Q),
    case(BYTES, "y = MS.QLinearGlobalAveragePool<channels_last=1>(x, s, z, s, z)", **Q),
    case(BYTES, "y = MS.QLinearConv<channels_last=1>(x, s, z, w, s, z, s, z)", w=ones("u1", 6, 4, 2, 1), **Q),
    case("uint8[N,4] x", "y = MS.QGemm(x, s, z, w, s, z)", w=ones("u1", 4, 3), **Q),
    case(IMAGE, 'y = MS.FusedConv<activation="Relu", strides=[2,1]>(x, w)', w=(6, 4, 3, 1)),
    case(f"{X}, float[N,2,16,16] p", 'y, t = MS.LinearAttention<q_num_heads=2, kv_num_heads=2, update_rule="linear">(x, x, x, p)'),
    case("float[N,4,S] x, float[N,4,2] p", "y, t = MS.CausalConvWithState(x, w, , p)", w=(4, 1, 3)),
    case(X, "y = MS.GatedRMSNorm(x, g, x)", g=(8,)),
    case(f"{X}, float[1,N,8] h", "u = Transpose<perm=[1,0,2]>(x)  y, t = GRU<hidden_size=8>(u, w, r, , , h)", w=(1, 24, 32), r=(1, 24, 8)),
    case(X, "y = MS.ExpandDims(x, a)", a=np.int32(-1)),
    case(TABLE, "y = MS.CDist(x, w)", w=(7, 2)),
    case("string[N,S] x", "y = MS.MurmurHash3(x)"),
    case(X, "y = SimplifiedLayerNormalization(x, g)", g=(32,)),
    case(X, "y, m = LayerNormalization(x, g)", 14, g=(32,)),
    case(IMAGE, "y = Crop<border=[1,0,0,1]>(x)", 9),
    case(IMAGE, "y = DynamicSlice(x, a, b, c)", 9, a=[1], b=[4], c=[2]),
    case(TABLE, "y = ML.Imputer<imputed_value_floats=[1.0], replaced_value_float=0.0>(x)"),
    case(TABLE, "y = ML.Scaler<offset=[1.0], scale=[2.0]>(x)"),
    case(TABLE, 'y = ML.Normalizer<norm="L1">(x)'),
    case("int64[N,S] x", "y = ML.OneHotEncoder<cats_int64s=[1,2,3]>(x)"),
    case("int64[N,S] x", 'y = ML.LabelEncoder<keys_int64s=[1], values_strings=["a"]>(x)'),
    case(f"{TABLE}, int64[S,P] at", "y = ML.ArrayFeatureExtractor(x, at)"),
    case(TABLE, "y = ML.FeatureVectorizer<inputdimensions=[2,3]>(x, x)"),
    case(TABLE, f"y = ML.LinearRegressor<targets=3, coefficients={SIX}>(x)"),
    case(TABLE, "y, p = ML.LinearClassifier<classlabels_ints=[0,1], coefficients=[1.0,1.0], intercepts=[0.0]>(x)"),
    case(TABLE, f"y, p = ML.SVMClassifier<{SVM}>(x)"),
    case(TABLE, f"y, p = ML.SVMClassifier<{SVM}, prob_a={SIX}, prob_b={SIX}>(x)"),
    case(TABLE, f'y, p = ML.TreeEnsembleClassifier<{TREE}, classlabels_strings=["a","b"], class_treeids=[0], class_nodeids=[0], class_ids=[0], class_weights=[1.0]>(x)'),
    case(TABLE, f"y = ML.TreeEnsembleRegressor<{TREE}, n_targets=3, target_treeids=[0], target_nodeids=[0], target_ids=[0], target_weights=[1.0]>(x)"),
    case("string[N] x", 'y = StringNormalizer<locale="C">(x)'),
    case(f"{IMAGE}, float[N,2,3] t", "s = Shape(x)  g = AffineGrid(t, s)  y = GridSample(x, g)"),
    case(IMAGE, "s = Shape<start=2>(x)  c = Reshape(x, to)  y = Col2Im<pads=[0,0,1,1]>(c, s, b)", to=[0, 0, -1], b=[2, 2]),
    case("float[N,S,1] x", "y = DFT<onesided=1>(x)"),
    case("float[S] x", "n = Size(x)  y = HannWindow(n)"),
    case("float[S] x", "s = Shape(x)  c = ConstantOfShape<value=int64[1] {1}>(s)  y = NonZero(c)"),
]
# fmt: on


@pytest.mark.parametrize("model", CASES)
def test_every_size_is_known_and_true(model):
    assert check(model, RUNS, exact=True) >= 2


def test_a_model_that_onnxruntime_has_optimized_for_this_processor(tmp_path):
    nodes = """a = Conv<strides=[2,2]>(x, w)  b = Relu(a)  c = MaxPool<kernel_shape=[1,1]>(b)
        d = Resize(c, , scales)  y = Conv(d, v)"""
    model = graph(
        IMAGE, nodes, 17, w=(16, 4, 1, 1), v=(5, 16, 1, 1), scales=np.float32([1, 1, 2, 2])
    )
    del model.graph.output[:-1]
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    saved = onnx.load(tmp_path / "saved.onnx")
    assert shape_of(saved) == shape_of(model) == ["N", 5, "2*((S + 1) // 2)", "2*((P + 1) // 2)"]
    assert check(saved, RUNS) == len(RUNS)


def test_an_attribute_that_a_rule_was_not_written_for_gives_unknown():
    for op in ("Relu", "com.microsoft.Gelu"):
        assert shape_of(graph(X, f"y = {op}(x)")) == ["N", "S", 32]
        assert shape_of(graph(X, f"y = {op}<halved=1>(x)")) is None


def test_an_input_or_a_version_that_a_rule_was_not_written_for_gives_unknown():
    assert shape_of(graph(X, "y = com.microsoft.Trilu(x, k, k)", k=0)) is None
    model = graph(X, "r = Relu(x)  y = com.microsoft.Gelu(x)")
    for entry in model.opset_import:
        entry.version += 90
    assert shape_of(model) is shape_of(model, "r") is None


def test_contrib_rules_name_only_what_onnxruntime_has():
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

    known = {f"{schema.domain}.{schema.name}" for schema in get_all_operator_schema()}
    assert {op for op in RULES if op.startswith("com.microsoft")} <= known


def test_a_sliding_window_cache_keeps_its_size():
    nodes = f"{TOTAL} y, k, v = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1, sliding_window_cache=1, local_window_size=4>(x, , , p, p, lengths, total)"
    assert shape_of(graph(f"{X}, float[N,1,P,8] p", nodes, one=np.int32(1)), "k") == [
        "N",
        1,
        "P",
        8,
    ]


def test_layer_normalization_below_opset_17_returns_the_type_of_its_scale():
    model = graph("float16[N,32] x", "y = LayerNormalization(x, g)", 14, g=(32,))
    facts, main = facts_of(model)
    assert (facts.get(main, "y").dtype, facts.mixed_types) == (1, [])


ROTARY = "y = RotaryEmbedding<num_heads=2>(x, c, c, at)"
ATTENTION = "y = Attention<q_num_heads=2, kv_num_heads=2>(x, k, v, m)"


@pytest.mark.parametrize(
    ("inputs", "nodes", "culprit"),
    [
        (f"{X}, int64[N,P] at", ROTARY, "'at'"),
        (f"{X}, int64[P,S] at", ROTARY, "'at'"),
        ("float[N,P,32] x, int64[N,P] at", ROTARY, "only 9 positions"),
        (f"{X}, float[N,S,32] k, float[N,P,32] v, float[S,S] m", ATTENTION, "'v'"),
        (f"{X}, float[P,S,32] k, float[P,S,32] v, float[S,S] m", ATTENTION, "'k'"),
        (f"{X}, float[N,S,32] k, float[N,S,32] v, float[S,P] m", ATTENTION, "'m'"),
    ],
)
def test_attention_names_the_size_that_onnxruntime_refuses(inputs, nodes, culprit):
    model = graph(inputs, nodes, 23, c=(9, 8))
    good, bad = {"N": 3, "S": 3, "P": 3}, {"N": 3, "S": 3, "P": 10}
    assert (check(model, [good]), check(model, [bad])) == (1, 0)
    [conflict] = facts_of(model, feeds_for(model, bad))[0].conflicts
    assert culprit in conflict.message
