"""The results of a walk."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from onnx import TensorProto, TypeProto

from onnxfix import limits
from onnxfix.findings import shape_text
from onnxfix.graph.dtypes import NUMPY
from onnxfix.graph.index import Node, Scope
from onnxfix.graph.types import Declared, declared
from onnxfix.graph.weights import Weights
from onnxfix.shapes.algebra import differ
from onnxfix.shapes.bounds import Bounds
from onnxfix.shapes.expr import Dim, Expr, symbol, symbols
from onnxfix.shapes.names import DimNames
from onnxfix.shapes.symbols import UNPROVEN, VARIES, has_kind, readable
from onnxfix.shapes.values import STORED, elements_of

Shape: TypeAlias = tuple[Dim, ...]


class Ramp(NamedTuple):
    """The flattened elements of a tensor of any length: start, start + step and so on."""

    start: Dim
    step: int


class Chunks(NamedTuple):
    """A sequence that holds an axis of size `total` in pieces of `step`, and then the rest."""

    axis: int
    total: Dim
    step: Dim


class Fact(NamedTuple):
    """What holds for a value in every run. For a sequence, what holds for each element."""

    shape: Shape | None = None
    value: tuple[Any, ...] | None = None  # flattened: a Dim, float or Ratio each, or None
    dtype: int = 0
    wrap: tuple[str, ...] = ()  # "sequence" and "optional", outermost first
    items: tuple[Fact, ...] | None = None  # of a sequence whose length is a number
    length: Dim | None = None  # of any other sequence
    pattern: Ramp | Chunks | None = None

    @property
    def ints(self) -> list[int] | None:
        """The elements, if each is a known integer."""
        if self.value is None or not all(type(item) is int for item in self.value):
            return None
        return list(self.value)

    @property
    def numbers(self) -> list[Any] | None:
        """The elements, if each is a known number."""
        if self.value is None or not all(isinstance(item, int | float) for item in self.value):
            return None
        return list(self.value)

    @property
    def first(self) -> Any:
        """The element of a scalar, or None."""
        return self.value[0] if self.value else None

    def dim(self, axis: int | None) -> Dim | None:
        if self.shape is None or axis is None:
            return None
        return self.shape[axis] if -len(self.shape) <= axis < len(self.shape) else None

    def reshaped(self, shape: Iterable[Dim]) -> Fact:
        """The same elements in another shape."""
        return Fact(tuple(shape), self.value, pattern=self.pattern)

    def __str__(self) -> str:
        return shape_text(None if self.shape is None else map(readable, self.shape))


UNKNOWN = Fact()


@dataclass
class Conflict:
    """A node that cannot run on what reaches it."""

    node: Node
    message: str
    details: dict[str, Any]
    certain: bool  # every run gets here
    reachable: bool  # some run may


@dataclass
class Facts:
    values: dict[Scope, dict[str, Fact]] = field(default_factory=dict)
    conflicts: list[Conflict] = field(default_factory=list)
    mixed_types: list[Node] = field(default_factory=list)  # inputs of differing or unfit types
    # What every run needs of the sizes, as (a, "==" or "<=" or "broadcast", b).
    conditions: set[tuple[Dim, str, Dim]] = field(default_factory=set)
    bounds: Bounds = field(default_factory=Bounds)
    origins: dict[str, Node | None] = field(default_factory=dict)  # of the fresh symbols
    any_rank: dict[str, str] = field(default_factory=dict)  # values, with the input that opens it
    names: DimNames = field(default_factory=DimNames)  # of the inputs' dims
    disputed: set[str] = field(default_factory=set)  # symbols that onnx and runtimes count apart
    data: set[str] | None = None  # values that follow from the inputs' contents, once asked for

    def get(self, scope: Scope, name: str) -> Fact:
        fact = self.values[scope].get(name)
        if fact is not None:
            return fact
        home = scope.home(name)
        if home is None:
            return UNKNOWN
        return self.values[home].get(name) or constant_fact(home, name)

    def input(self, node: Node, position: int = 0) -> Fact:
        return self.get(node.scope, node.input(position))

    def fresh(self, kind: str = UNPROVEN, origin: Node | None = None) -> Expr:
        text = f"{kind}{len(self.origins)}"
        self.origins[text] = origin
        return symbol(text)

    def is_disputed(self, dim: Dim | None) -> bool:
        """Whether onnx and onnxruntime may count it differently, so that no number suits both."""
        return not self.disputed.isdisjoint(symbols(dim))

    def join(self, facts: Iterable[Fact], origin: Node | None) -> Fact:
        """What holds for whichever of them a run takes."""
        first, *others = dict.fromkeys(facts)
        if not others:
            return first
        wrap = first.wrap
        if any(other.wrap != wrap for other in others):
            return UNKNOWN
        filled = [fact for fact in (first, *others) if fact.items != ()] or [first]
        dtypes = {fact.dtype for fact in filled}
        dtype = dtypes.pop() if len(dtypes) == 1 else 0
        shapes = [fact.shape for fact in filled if fact.shape is not None]
        if len(shapes) < len(filled) or len(set(map(len, shapes))) > 1:
            return Fact(None, None, dtype, wrap)

        def merge(dims: tuple[Dim, ...]) -> Dim:
            if len(set(dims)) == 1:
                return dims[0]
            known = not any(has_kind(dim, UNPROVEN) for dim in dims)
            varies = known or any(differ(dims[0], dim) for dim in dims[1:])
            merged = self.fresh(VARIES if varies else UNPROVEN, origin)
            if any(map(self.is_disputed, dims)):
                self.disputed.add(merged.text)
            return merged

        return Fact(tuple(map(merge, zip(*shapes, strict=True))), None, dtype, wrap)


def constant_fact(scope: Scope, name: str) -> Fact:
    tensor = scope.constant(name)
    if tensor is None:
        return UNKNOWN
    return tensor_fact(tensor, scope.index.weights)


def tensor_fact(tensor: TensorProto, weights: Weights) -> Fact:
    dtype, dims = tensor.data_type, tuple(tensor.dims[:])
    if len(dims) > limits.RANK or (dims and min(dims) < 0):
        return Fact(None, None, dtype)
    if math.prod(dims) > STORED.get(dtype, -1):
        return Fact(dims, None, dtype)
    if raw := tensor.raw_data:
        return _raw_fact(dims, raw, dtype)
    array = weights.array(tensor)
    return Fact(dims, None if array is None else elements_of(array), dtype)


@lru_cache(maxsize=1024)  # exporters repeat a few small constants thousands of times
def _raw_fact(dims: tuple[int, ...], raw: bytes, dtype: int) -> Fact:
    if len(raw) != math.prod(dims) * NUMPY[dtype].itemsize:
        return Fact(dims, None, dtype)
    return Fact(dims, elements_of(np.frombuffer(raw, NUMPY[dtype])), dtype)


def type_fact(proto: TypeProto | Declared, dim_of: Callable[[int | str | None], Dim]) -> Fact:
    """A type taken at its word."""
    wrap, dtype, dims = kind = declared(proto) if isinstance(proto, TypeProto) else proto
    if not kind.has_facts:
        return UNKNOWN
    shape = None if dims is None else [d if type(d) is int and d >= 0 else dim_of(d) for d in dims]
    return Fact(None if shape is None else tuple(shape), None, dtype, wrap)
