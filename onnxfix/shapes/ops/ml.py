"""Classical models and text, as skl2onnx and its kin write them."""

from functools import partial

from onnx import TensorProto

from onnxfix.graph.dtypes import FLOAT, INT64
from onnxfix.shapes.call import Call, UnprovenError
from onnxfix.shapes.expr import product
from onnxfix.shapes.facts import Fact
from onnxfix.shapes.rules import infers

ml = partial(infers, domain="ai.onnx.ml")


def _count(call: Call, *names: str) -> int:
    """The length of a list that stands under one of these names. The list may be huge."""
    attributes = [call.attributes[name] for name in names if name in call.attributes]
    return sum(len(a.ints) + len(a.floats) + len(a.strings) for a in attributes)


@ml("Binarizer Imputer Normalizer Scaler")
def like_input(call: Call) -> Fact:
    return Fact(call.x.shape)


@ml("ArrayFeatureExtractor")
def array_feature_extractor(call: Call) -> Fact:
    # Of a vector, onnx infers a vector and runtimes return a matrix.
    return Fact((*call.shape(least=2)[:-1], product(call.shape(1))))


@ml("FeatureVectorizer")
def feature_vectorizer(call: Call) -> Fact:
    return Fact((call.shape(0, 2)[0], sum(call.get("inputdimensions", []))))


@ml("LinearRegressor SVMRegressor")
def linear_regressor(call: Call) -> Fact:
    return Fact((call.shape(0, 2)[0], call.get("targets", 1)))


@ml("TreeEnsemble TreeEnsembleRegressor")
def tree_regressor(call: Call) -> Fact:
    return Fact((call.shape(0, 2)[0], call.positive("n_targets")))


@ml("SVMClassifier TreeEnsembleClassifier")
def classifier(call: Call) -> list[Fact]:
    rows, strings = call.shape(0, 2)[0], _count(call, "classlabels_strings")
    scores = strings or _count(call, "classlabels_ints", "classlabels_int64s")
    if not scores:
        raise UnprovenError
    is_voting = _count(call, "vectors_per_class") and not _count(call, "prob_a")
    if is_voting and scores > 2:
        scores = scores * (scores - 1) // 2  # one for each pair of classes
    labels = Fact((rows,), None, TensorProto.STRING if strings else INT64)
    return [labels, Fact((rows, scores), None, FLOAT)]


@infers("StringNormalizer")
def string_normalizer(call: Call) -> Fact:
    *outer, words = call.shape(0, 1, 2)
    return Fact((*outer, call.data_dependent() if _count(call, "stopwords") else words))
