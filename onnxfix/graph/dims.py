"""Declared dims, and their names across the whole model."""

import re
from collections.abc import Sequence

from onnxfix.graph.index import Index
from onnxfix.graph.names import Names
from onnxfix.graph.types import DeclaredDim, all_entries, declared

# The names that tf2onnx, onnx, onnxruntime, PyTorch, Paddle and onnx-ir make up.
_INVENTED = re.compile(
    r"unk__\d+|.+(_dim_|_o\d+__d)\d+|(p2o\.)?DynamicDimension\.\d+|_d\d+", re.DOTALL
)


def is_invented(dim: DeclaredDim) -> bool:
    return isinstance(dim, str) and _INVENTED.fullmatch(dim) is not None


def fitted(dims: Sequence[DeclaredDim] | None, shape: Sequence[int]) -> tuple[DeclaredDim, ...]:
    """The nearest dims that a tensor of this shape fits."""
    if dims is None or len(dims) != len(shape):
        return tuple(shape)
    pairs = zip(dims, shape, strict=True)
    return tuple(size if isinstance(dim, int) and dim >= 0 else dim for dim, size in pairs)


def dim_names(index: Index) -> set[str]:
    kinds = {declared(entry.type) for _, entry in all_entries(index)}
    return {dim for kind in kinds for dim in kind.dims or () if isinstance(dim, str)}


def unused_dim_names(index: Index) -> Names:
    return Names(dim_names(index))
