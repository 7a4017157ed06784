"""Tree ensembles. All trees go down one level at a time, through Gathers from tables."""

from typing import Any

import numpy as np

from onnxfix.graph.dtypes import FLOAT, INT64, INTEGERS
from onnxfix.graph.patch import MisfitError, Value
from onnxfix.rewrites.builder import Builder
from onnxfix.rewrites.lowering import ROUNDING, lowers
from onnxfix.rewrites.lowerings.control import require_room
from onnxfix.rewrites.lowerings.ml import as_rows, class_labels, transformed

_TESTS = {
    "BRANCH_LEQ": "LessOrEqual",
    "BRANCH_LT": "Less",
    "BRANCH_GTE": "GreaterOrEqual",
    "BRANCH_GT": "Greater",
    "BRANCH_EQ": "Equal",
}
_NODES_FOR_EACH_LEVEL = 10


class Forest:
    """The attributes of an ensemble, with each node known by its place in their lists."""

    def __init__(self, attributes: dict[str, Any]) -> None:
        self.attributes = attributes
        trees, nodes = self["nodes_treeids"], self["nodes_nodeids"]
        self.places = {key: at for at, key in enumerate(zip(trees, nodes, strict=True))}
        self.is_branch = np.array(self["nodes_modes"]) != "LEAF"
        # By outcome of the test. A leaf leads to itself.
        self.children = np.tile(np.arange(len(nodes), dtype=np.int64), (2, 1))
        for outcome, name in enumerate(("nodes_falsenodeids", "nodes_truenodeids")):
            for at in np.flatnonzero(self.is_branch):
                self.children[outcome, at] = self._place(trees[at], self[name][at])
        self.roots = np.unique(trees, return_index=True)[1].astype(np.int64)

    def __getitem__(self, name: str) -> Any:
        if name not in self.attributes:
            raise MisfitError(f"its rewrite needs the attribute {name}")
        return self.attributes[name]

    def _place(self, tree: int, node: int) -> int:
        if (tree, node) not in self.places:
            raise MisfitError(f"tree {tree} has no node {node}")
        return self.places[tree, node]

    def scores(self, x: Value, prefix: str, count: int) -> Value:
        """[samples, count]: the sum over the trees."""
        op, table = x.builder, np.zeros((len(self.places), count), np.float32)
        columns = (self[f"{prefix}_{name}"] for name in ("treeids", "nodeids", "ids", "weights"))
        for tree, node, column, weight in zip(*columns, strict=True):
            table[self._place(tree, node), column] += weight
        leaves = self._leaves(as_rows(op.cast(x, FLOAT) if x.dtype in INTEGERS else x))
        return op.ReduceSum(op.Gather(table, leaves), [1], keepdims=0)

    def _leaves(self, x: Value) -> Value:
        """[samples, trees]"""
        op, modes = x.builder, set(self["nodes_modes"]) - {"LEAF"} or {"BRANCH_LEQ"}
        if len(modes) > 1 or not modes <= set(_TESTS):
            raise MisfitError(f"its rewrite is not written for {' with '.join(sorted(modes))}")
        test, tracks = _TESTS[modes.pop()], self.attributes.get("nodes_missing_value_tracks_true")
        features = op.const(np.where(self.is_branch, self["nodes_featureids"], 0), INT64)
        bounds, children = op.like(self["nodes_values"], x), op.const(self.children.T.ravel())
        takes_nan = op.const(np.array(tracks, bool)) if tracks and any(tracks) else None
        at = op.Expand(self.roots, [op.size(x, 0), 1])
        for _ in range(self._depth()):
            values = op.GatherElements(x, op.Gather(features, at), axis=1)
            (holds,) = op.several(test, 1, values, op.Gather(bounds, at))
            if takes_nan:
                holds = op.Or(holds, op.And(op.IsNaN(values), op.Gather(takes_nan, at)))
            at = op.Gather(children, at * 2 + op.cast(holds, INT64))
        return at

    def _depth(self) -> int:
        level, depth = self.roots, 0
        while self.is_branch[level].any():
            level, depth = np.unique(self.children[:, level[self.is_branch[level]]]), depth + 1
            require_room(depth, _NODES_FOR_EACH_LEVEL)  # which also ends a cycle
        return depth


@lowers("ai.onnx.ml.TreeEnsembleRegressor", ROUNDING)
def tree_regressor(
    op: Builder,
    x: Value,
    *,
    n_targets: int,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    **attributes: Any,
) -> Value:
    """For one kind of test, and the sum or average of the trees."""
    if aggregate_function not in ("SUM", "AVERAGE") or post_transform != "NONE":
        raise MisfitError("its rewrite is for sums and averages without a post_transform")
    forest = Forest(attributes)
    y = forest.scores(x, "target", n_targets)
    return _with_base(y / len(forest.roots) if aggregate_function == "AVERAGE" else y, attributes)


@lowers("ai.onnx.ml.TreeEnsembleClassifier", ROUNDING)
def tree_classifier(
    op: Builder, x: Value, *, post_transform: str = "NONE", **attributes: Any
) -> list[Value]:
    """For one kind of test. Of two classes only one may have weights, as converters write it."""
    forest = Forest(attributes)
    labels = class_labels(
        attributes.get("classlabels_int64s"), attributes.get("classlabels_strings")
    )
    if len(labels) > 2:
        scores = _with_base(forest.scores(x, "class", len(labels)), attributes)
    else:
        scores = _both_classes(x, forest, post_transform)
    winner = op.ArgMax(scores, axis=1, keepdims=0)
    return [op.Gather(labels, winner), transformed(scores, post_transform)]


def _both_classes(x: Value, forest: Forest, post_transform: str) -> Value:
    """onnxruntime takes weights that are never negative for probabilities."""
    is_probability = min(forest["class_weights"]) >= 0
    is_plain = post_transform == "NONE" or (post_transform == "LOGISTIC" and not is_probability)
    if (
        any(forest["class_ids"])
        or len(forest.attributes.get("base_values", ())) > 1
        or not is_plain
    ):
        raise MisfitError("its rewrite is not written for this way to score two classes")
    score = _with_base(forest.scores(x, "class", 1), forest.attributes)
    return x.builder.Concat(1 - score if is_probability else -score, score, axis=1)


def _with_base(scores: Value, attributes: dict[str, Any]) -> Value:
    if "base_values_as_tensor" in attributes:
        raise MisfitError("its rewrite is not written for base_values_as_tensor")
    return scores + attributes["base_values"] if attributes.get("base_values") else scores
