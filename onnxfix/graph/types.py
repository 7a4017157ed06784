"""Declared types: reading them out of a TypeProto, and writing them back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from onnx import TypeProto, ValueInfoProto

from onnxfix.findings import shape_text
from onnxfix.graph.dtypes import dtype_text
from onnxfix.graph.index import Index, Scope

DeclaredDim: TypeAlias = int | str | None
_INNER = {"sequence": "elem_type", "optional": "elem_type", "map": "value_type"}


class Declared(NamedTuple):
    wrap: tuple[str, ...]  # what lies around the tensor: "sequence", "map" and so on
    dtype: int
    dims: tuple[DeclaredDim, ...] | None

    @property
    def is_scalar(self) -> bool:
        return self.dims == () and not self.wrap

    @property
    def has_facts(self) -> bool:
        """Tensors, also in sequences and optionals, are followed; maps and the like are not."""
        return {"sequence", "optional"}.issuperset(self.wrap)

    def __str__(self) -> str:
        text = dtype_text(self.dtype) + shape_text(self.dims)
        return "".join(f"{kind} of " for kind in self.wrap) + text


def all_entries(index: Index) -> Iterator[tuple[Scope, ValueInfoProto]]:
    """Every input, output and value_info."""
    for scope in index.scopes:
        ends = (*scope.graph.input, *scope.graph.output) if scope.graph is not None else ()
        yield from ((scope, entry) for entry in (*ends, *scope.proto.value_info))


def declared(proto: TypeProto) -> Declared:
    return _parse(proto.SerializeToString())  # a model repeats a few types many times


@lru_cache(maxsize=4096)
def _parse(serialized: bytes) -> Declared:
    wrap, tensor = _leaf(TypeProto.FromString(serialized))
    if tensor is None:
        return Declared(wrap, 0, None)
    if not tensor.HasField("shape"):
        return Declared(wrap, tensor.elem_type, None)
    dims = ((which := dim.WhichOneof("value")) and getattr(dim, which) for dim in tensor.shape.dim)
    return Declared(wrap, tensor.elem_type, tuple(dims))


def _leaf(proto: TypeProto) -> tuple[tuple[str, ...], Any]:
    wrap: tuple[str, ...] = ()
    while (kind := (proto.WhichOneof("value") or "tensor").removesuffix("_type")) in _INNER:
        wrap += (kind,)
        proto = getattr(getattr(proto, f"{kind}_type"), _INNER[kind])
    if kind == "tensor":
        return wrap, proto.tensor_type
    return (*wrap, kind), proto.sparse_tensor_type if kind == "sparse_tensor" else None


def declare(proto: TypeProto, new: Declared) -> None:
    """Change only what differs, so that denotations and unknown fields stay."""
    wrap, tensor = _leaf(proto)
    if wrap != new.wrap:
        proto.ClearField(proto.WhichOneof("value") or "tensor_type")
        for kind in new.wrap:
            proto = getattr(proto, f"{kind}_type").elem_type
        tensor = proto.tensor_type
    if new.dtype:
        tensor.elem_type = new.dtype
    if new.dims is None:
        tensor.ClearField("shape")
    else:
        _set_dims(tensor.shape, new.dims)


def _set_dims(shape: Any, dims: Sequence[DeclaredDim]) -> None:
    if len(shape.dim) != len(dims) or not dims:
        del shape.dim[:]
        shape.SetInParent()
        for _ in dims:
            shape.dim.add()
    for dim, value in zip(shape.dim, dims, strict=True):
        if value is None:
            dim.ClearField("value")
        elif isinstance(value, int):
            dim.dim_value = value
        else:
            dim.dim_param = value


def type_proto(new: Declared) -> TypeProto:
    return TypeProto.FromString(_serialize(new))


@lru_cache(maxsize=4096)
def _serialize(new: Declared) -> bytes:
    proto = TypeProto()
    declare(proto, new)
    return proto.SerializeToString()
