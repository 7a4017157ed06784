"""The numeric operators of ai.onnx.ml, which few runtimes but onnxruntime have."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxfix.graph.dtypes import FLOAT, INT64, INTEGERS, NUMPY, dtype_text
from onnxfix.graph.patch import MisfitError, Value
from onnxfix.rewrites.builder import Builder
from onnxfix.rewrites.lowering import EXACT, ROUNDING, lowers
from onnxfix.rewrites.lowerings.common import product, reshape


def as_rows(x: Value) -> Value:
    """A vector is one sample."""
    return x.builder.Unsqueeze(x, [0]) if x.rank == 1 else x


@lowers("ai.onnx.ml.ArrayFeatureExtractor", EXACT)
def array_feature_extractor(op: Builder, x: Value, indices: Value) -> Value:
    rows = as_rows(x)
    return op.Gather(rows, reshape(indices, [product(op.sizes(indices))]), axis=rows.rank - 1)


@lowers("ai.onnx.ml.Scaler", ROUNDING)
def scaler(op: Builder, x: Value, *, offset: list[float], scale: list[float]) -> Value:
    if x.rank > 2 and len(scale) > 1:
        raise MisfitError("its rewrite is for one sample in each row")
    wide = op.cast(x, FLOAT) if x.dtype in INTEGERS else x
    return op.cast((wide - offset) * scale, FLOAT)


@lowers("ai.onnx.ml.Binarizer", EXACT)
def binarizer(op: Builder, x: Value, *, threshold: float = 0.0) -> Value:
    bound = math.floor(threshold) if x.dtype in INTEGERS else threshold
    return op.cast(op.Greater(x, bound), x.dtype)


@lowers("ai.onnx.ml.Imputer", EXACT)
def imputer(
    op: Builder,
    x: Value,
    *,
    imputed_value_floats: list[float] | None = None,
    imputed_value_int64s: list[int] | None = None,
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Value:
    replaced = replaced_value_float if imputed_value_floats else replaced_value_int64
    is_missing = op.IsNaN(x) if math.isnan(replaced) else op.Equal(x, replaced)
    return op.Where(is_missing, imputed_value_floats or imputed_value_int64s, x)


@lowers("ai.onnx.ml.Normalizer", ROUNDING)
def normalizer(op: Builder, x: Value, *, norm: str = "MAX") -> Value:
    rows, last = op.cast(x, FLOAT), x.rank - 1
    if norm != "MAX":
        return op.LpNormalization(rows, axis=last, p=1 if norm == "L1" else 2)
    peak = op.ReduceMax(rows, [last])
    return rows / op.Where(op.Equal(peak, 0), 1, peak)


@lowers("ai.onnx.ml.OneHotEncoder", EXACT)
def one_hot_encoder(op: Builder, x: Value, *, cats_int64s: list[int], zeros: int = 1) -> Value:
    """For numbers. One that is in no category gives zeros, also where it would be an error."""
    if x.dtype not in NUMPY:
        raise MisfitError(f"its rewrite is for numbers, not for {dtype_text(x.dtype)}")
    return op.cast(op.Equal(op.Unsqueeze(op.cast(x, INT64), [x.rank]), cats_int64s), FLOAT)


@lowers("ai.onnx.ml.LinearRegressor", ROUNDING)
def linear_regressor(
    op: Builder,
    x: Value,
    *,
    coefficients: list[float],
    intercepts: list[float] | None = None,
    targets: int = 1,
    post_transform: str = "NONE",
) -> Value:
    """Without a post_transform."""
    if post_transform != "NONE":
        raise MisfitError(f"its rewrite is not written for post_transform={post_transform}")
    return _scores(x, coefficients, intercepts or [0.0] * targets)


@lowers("ai.onnx.ml.LinearClassifier", ROUNDING)
def linear_classifier(
    op: Builder,
    x: Value,
    *,
    coefficients: list[float],
    intercepts: list[float],
    classlabels_ints: list[int] | None = None,
    classlabels_strings: list[str] | None = None,
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> list[Value]:
    """With a row of coefficients for each class."""
    labels = class_labels(classlabels_ints, classlabels_strings)
    if len(labels) != len(intercepts) or len(labels) < 2:
        raise MisfitError("its rewrite needs a row of coefficients for each class")
    scores = _scores(x, coefficients, intercepts)
    winner = op.ArgMax(scores, axis=1, keepdims=0)
    return [op.Gather(labels, winner), transformed(scores, post_transform)]


def class_labels(numbers: list[int] | None, texts: list[str] | None) -> NDArray[Any]:
    return np.array(numbers, np.int64) if numbers else np.array(texts or [], object)


def transformed(scores: Value, post_transform: str) -> Value:
    if post_transform == "LOGISTIC":
        return scores.builder.Sigmoid(scores)
    if post_transform == "SOFTMAX":
        return scores.builder.Softmax(scores, axis=1)
    if post_transform != "NONE":
        raise MisfitError(f"its rewrite is not written for post_transform={post_transform}")
    return scores


def _scores(x: Value, coefficients: list[float], intercepts: list[float]) -> Value:
    if not intercepts or len(coefficients) % len(intercepts):
        raise MisfitError("its coefficients and intercepts do not fit one another")
    weights = np.array(coefficients, np.float32).reshape(len(intercepts), -1).T
    return as_rows(x.builder.cast(x, FLOAT)) @ weights + intercepts
