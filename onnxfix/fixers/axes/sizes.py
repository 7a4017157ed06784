"""Computing a size in the graph, given its formula."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import add, mul

from onnxfix.fixers.axes.step import Cut, LostError, Step
from onnxfix.graph.dtypes import INT64
from onnxfix.graph.patch import Value
from onnxfix.rewrites.builder import Builder, Size
from onnxfix.shapes import Fact
from onnxfix.shapes.algebra import substitute
from onnxfix.shapes.expr import Atom, Dim, from_atom, terms_of
from onnxfix.shapes.facts import Shape

_OPERATORS = {"floor": "Div", "min": "Min", "max": "Max", "broadcast": "Max"}


class Sizes:
    def __init__(self, op: Builder, pins: Mapping[str, int]) -> None:
        """`pins` has the numbers that some symbols are to become."""
        self.op, self.pins = op, pins
        self._axes: dict[Dim, tuple[str, int]] = {}  # the first tensor that has each size
        self._made: dict[Dim, Size] = {}
        self._counts: dict[Dim, Value] = {}

    def note(self, name: str, fact: Fact) -> None:
        for axis, dim in enumerate(fact.shape or ()):
            if not (isinstance(dim, int) or fact.wrap):
                self._axes.setdefault(dim, (name, axis))

    def pinned(self, dim: Dim) -> Dim:
        return substitute(dim, self.pins) if self.pins else dim

    def size(self, dim: Dim | None) -> Size:
        if dim is None:
            raise LostError("it needs a size that is not proven")
        if isinstance(number := self.pinned(dim), int):
            return number
        if dim not in self._made:
            self._made[dim] = self._compute(dim)
        return self._made[dim]

    def _compute(self, dim: Dim) -> Size:
        if dim in self._axes:
            name, axis = self._axes[dim]
            return self.op.size(self.op.value(name), axis)
        terms = []
        for monomial, factor in terms_of(dim).items():
            factors = [self._atom(atom) for atom in monomial]
            terms.append(reduce(mul, factors if factor == 1 and factors else [*factors, factor]))
        total: Size = reduce(add, terms)
        return total

    def _atom(self, atom: Atom) -> Size:
        if from_atom(atom) in self._axes:
            return self.size(from_atom(atom))
        if not atom.args:
            raise LostError("it needs a size that no tensor has")
        operands = [self.op.vector(self.size(arg)) for arg in atom.args]
        return self.op.several(_OPERATORS[atom.kind], 1, *operands)[0]

    def vector(self, dims: Sequence[Dim]) -> Value:
        vector = self.op.vector(*map(self.size, dims))
        return as_fact(vector, Fact((len(dims),), tuple(dims), INT64))

    def scalar(self, dim: Dim) -> Value:
        size = self.size(dim)
        scalar = self.op.const(size) if isinstance(size, int) else self.op.Reshape(size, [])
        return as_fact(scalar, Fact((), (dim,), INT64))

    def count(self, dim: Dim) -> Value:
        """0, 1, 2 and so on."""
        if dim not in self._counts:
            self._counts[dim] = with_shape(self.op.Range(0, self.scalar(dim), 1), (dim,))
        return self._counts[dim]

    def target(self, shape: Shape, source: Shape) -> Value:
        """For a Reshape. It is a constant wherever 0 and -1 can say it."""
        entries = list(shape)
        dynamic = [axis for axis, dim in enumerate(shape) if not isinstance(self.pinned(dim), int)]
        for axis in list(dynamic):
            if len(dynamic) > 1 and source[axis : axis + 1] == (shape[axis],):
                entries[axis] = 0
                dynamic.remove(axis)
        if len(dynamic) == 1:
            entries[dynamic[0]] = -1
        return self.vector(entries)

    def reshape(self, x: Value, shape: Shape) -> Value:
        if x.shape == shape:
            return x
        _require_elements(shape)
        return with_shape(self.op.Reshape(x, self.target(shape, x.shape)), shape)

    def retarget(self, step: Step, shape: Shape, reason: str) -> None:
        """Make a Reshape give that shape."""
        _require_elements(shape)
        step.put(1, self.target(shape, step.value().shape), reason)
        step.patch.attributes.pop("allowzero", None)

    def expand(self, x: Value, shape: Shape) -> Value:
        """To a shape of the same rank."""
        if x.shape == shape:
            return x
        target = [1 if old == new else new for old, new in zip(x.shape, shape, strict=True)]
        return with_shape(self.op.Expand(x, self.vector(target)), shape)

    def slice(self, x: Value, cuts: Sequence[Cut]) -> Value:
        axes, starts, ends, strides = map(self.vector, zip(*cuts, strict=True))
        return self.op.Slice(x, starts, ends, axes, strides)


def _require_elements(shape: Shape) -> None:
    if 0 in shape:
        raise LostError("it works on an empty tensor")  # a Reshape takes 0 for "as it was"


def as_fact(value: Value, fact: Fact) -> Value:
    """The builder folds on facts, so each new value gets the one that we know it to have."""
    value.fact = fact
    return value


def with_shape(value: Value, shape: Shape) -> Value:
    return as_fact(value, Fact(shape, None, value.fact.dtype))
