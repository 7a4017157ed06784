"""Forms that no opset has, and that have one right repair. Each returns what it did, in words."""

from __future__ import annotations

import math
from collections.abc import Callable
from copy import copy

from onnx import TensorProto

from onnxfix.graph.patch import MisfitError, Patch
from onnxfix.rewrites.moves import name_blank_outputs


def _constant_of_shape(patch: Patch) -> list[str]:
    value = patch.get("value")
    if not isinstance(value, TensorProto) or value.dims[:] == [1] or math.prod(value.dims) != 1:
        return []
    patch.attributes["value"] = listed = copy(value)
    listed.dims[:] = [1]
    return ["give value the shape [1]"]


def _batch_normalization(patch: Patch) -> list[str]:
    if len(patch.outputs) < 2 or any(patch.outputs[1:]) or patch.get("training_mode"):
        return []
    del patch.outputs[1:]
    return ["drop the blank outputs"]


def _mean_variance(patch: Patch) -> list[str]:
    """onnx's checker trips over the default from opset 13 to 28."""
    if "axes" in patch.attributes or not 13 <= patch.version <= 28:
        return []
    patch.attributes["axes"] = [0, 2, 3]
    return ["write out the default axes"]


def _recurrent(patch: Patch) -> list[str]:
    sides = 2 if patch.get("direction") == b"bidirectional" else 1
    needed, given = sides * {"RNN": 1, "GRU": 2, "LSTM": 3}[patch.op], patch.get("activations")
    # RNN's own default has two, whatever the direction.
    if given and len(given) != needed and (patch.op, len(given)) != ("RNN", 2):
        raise MisfitError(f"it needs {needed} activations, and has {len(given)}")
    return []


def _top_k(patch: Patch) -> list[str]:
    return name_blank_outputs(patch, 2)


def _cum_sum(patch: Patch) -> list[str]:
    if patch.input(1) or "axis" in patch.attributes or len(patch.fact().shape or ()) != 1:
        return []
    patch.set_input(1, patch.builder.const(0))
    return ["write out the only axis"]


SLIPS: dict[str, Callable[[Patch], list[str]]] = {
    "BatchNormalization": _batch_normalization,
    "ConstantOfShape": _constant_of_shape,
    "CumSum": _cum_sum,
    "MeanVarianceNormalization": _mean_variance,
    "TopK": _top_k,
    **dict.fromkeys(("GRU", "LSTM", "RNN"), _recurrent),
}
