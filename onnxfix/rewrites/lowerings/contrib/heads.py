"""The core that all attention operators share. Heads are [batch, head, position, feature]."""

from __future__ import annotations

import numpy as np

from onnxfix.graph.dtypes import FLOAT
from onnxfix.graph.patch import Value
from onnxfix.rewrites.builder import Builder, Size
from onnxfix.rewrites.lowerings.common import widened
from onnxfix.rewrites.lowerings.contrib.common import require_positive

NEVER = float(np.finfo(np.float32).min)  # the score of a key that must not be seen


def split_heads(op: Builder, x: Value, count: int) -> Value:
    require_positive(num_heads=count)
    return op.Transpose(op.Reshape(x, [0, 0, count, op.size(x, 2) // count]), perm=[0, 2, 1, 3])


def scaled_scores(op: Builder, query: Value, key: Value, scale: float) -> Value:
    """[batch, head, query, key], in float32 at least. Several query heads may share a key head."""
    query, key = widened(query), widened(key)
    width = op.size(query, 3)
    if scale:
        query = query * scale
    elif isinstance(width, int):
        query = query * width**-0.5
    else:
        query = query / op.Sqrt(op.cast(width, query.dtype))
    return _grouped_matmul(op, query, op.Transpose(key, perm=[0, 1, 3, 2]))


def weighted_values(op: Builder, weights: Value, value: Value) -> Value:
    """[batch, query, feature], with the heads side by side, in the value's type."""
    heads = op.cast(_grouped_matmul(op, weights, widened(value)), value.dtype)
    width = op.size(heads, 1) * op.size(heads, 3)
    return op.Reshape(op.Transpose(heads, perm=[0, 2, 1, 3]), [0, 0, width])


def _grouped_matmul(op: Builder, many: Value, few: Value) -> Value:
    """The heads of a group are stacked as rows, so that the shared one is never copied."""
    heads, shared = op.size(many, 1), op.size(few, 1)
    if not isinstance(heads, int) or not isinstance(shared, int) or heads == shared:
        return many @ few
    rows: Size = op.size(many, 2)
    stacked = op.Reshape(many, [0, shared, rows * (heads // shared), 0])
    return op.Reshape(stacked @ few, [0, heads, rows, 0])


def penalty(op: Builder, is_hidden: Value, amount: float) -> Value:
    """What to add to the scores. A product with 0 would be NaN where a runtime uses float16."""
    return op.Where(is_hidden, op.const(amount, FLOAT), op.const(0, FLOAT))
