"""What an operator's rule gets to see and to say."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from onnxfix import limits
from onnxfix.graph.index import Attributes, Node, Scope, attribute_value
from onnxfix.shapes.algebra import broadcast, differ, maximum, minimum, operands
from onnxfix.shapes.expr import Dim, Expr, highest, lowest
from onnxfix.shapes.facts import UNKNOWN, Fact, Shape
from onnxfix.shapes.symbols import FED, UNPROVEN, VARIES, fresh_symbols, readable

if TYPE_CHECKING:
    from onnxfix.shapes.walk import Walker

Axis: TypeAlias = tuple[int, int]  # an input's position, and an axis of it
_WIDEST_BROADCAST = 6  # sizes; one of more is a fresh symbol


class UnprovenError(Exception):
    """The rule lacks something that it needs, so the shapes of the outputs are unknown."""


class ConflictError(Exception):
    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message)
        self.details = details


class Call:
    __slots__ = ("attributes", "inputs", "node", "walker", "x")

    def __init__(
        self, walker: Walker, node: Node, inputs: Sequence[Fact], attributes: Attributes
    ) -> None:
        self.walker, self.node, self.inputs, self.attributes = walker, node, inputs, attributes
        self.x = inputs[0] if inputs else UNKNOWN

    def get(self, name: str, default: Any = None) -> Any:
        attribute = self.attributes.get(name)
        value = attribute_value(attribute, default)
        is_mistyped = default is not None and type(value) is not type(default)
        if is_mistyped or (value is None and attribute is not None):
            raise UnprovenError
        return value

    def positive(self, name: str) -> int:
        """An attribute that has to be there, and above 0."""
        value: int = self.get(name, 0)
        if value <= 0:
            raise UnprovenError
        return value

    def given(self, position: int, attribute: str = "") -> bool:
        return bool(self.node.input(position)) or attribute in self.attributes

    def input(self, position: int) -> Fact:
        return self.inputs[position] if position < len(self.inputs) else UNKNOWN

    def shape(self, position: int = 0, *ranks: int, least: int = 0) -> Shape:
        """Of an input that has one of these ranks, or any from `least` on."""
        shape = self.input(position).shape
        if shape is None or len(shape) < least or (ranks and len(shape) not in ranks):
            raise UnprovenError
        return shape

    def rank(self, position: int = 0) -> int | None:
        shape = self.input(position).shape
        return None if shape is None else len(shape)

    def elements(self, position: int, attribute: str = "") -> list[Any]:
        """The elements of an input, or of the attribute that holds them at other opsets."""
        if attribute in self.attributes and not self.node.input(position):
            value = self.get(attribute)
            return value if isinstance(value, list) else [value]
        fact = self.input(position)
        if fact.value is not None:
            return list(fact.value)
        count = 1 if fact.shape == () else self.shape(position)[0]
        if not isinstance(count, int) or count > limits.INTEGER_VALUES:
            raise UnprovenError
        return [None] * count

    def dims(
        self, position: int, attribute: str = "", count: int | None = None
    ) -> list[Dim | None]:
        """The elements as sizes. With `count`, there have to be that many."""
        is_hidden = self.input(position).value is None and attribute not in self.attributes
        if count is not None and is_hidden:
            return [None] * count
        elements = self.elements(position, attribute)
        if count not in (None, len(elements)):
            raise UnprovenError
        return [item if isinstance(item, int | Expr) else None for item in elements]

    def sizes(self, position: int, count: int | None = None) -> Shape:
        """The elements as a shape, with a fresh symbol for each that is not known."""
        return tuple(self.or_fresh(dim, position) for dim in self.dims(position, count=count))

    def body(self, name: str, inputs: int, outputs: int) -> Scope:
        body = self.node.body(name)
        if body is None or (len(body.inputs), len(body.outputs)) != (inputs, outputs):
            raise UnprovenError
        return body

    def axis(self, axis: Any, rank: int) -> int:
        if type(axis) is not int:
            raise UnprovenError
        if not -rank <= axis < rank:
            raise ConflictError(f"it names axis {axis}, but has {self.describe(0)}", axis=axis)
        return axis % rank

    def fresh(self, *positions: int) -> Expr:
        """A size that follows from the values of these inputs, which are not known."""
        fed = any(self.walker.is_fed(self.node.input(position)) for position in positions)
        return self.walker.facts.fresh(FED if fed else UNPROVEN, self.node)

    def disputed(self) -> Expr:
        """A size that onnx and onnxruntime count differently."""
        dim = self.fresh()
        self.walker.facts.disputed.add(dim.text)
        return dim

    def or_fresh(self, dim: Dim | None, *positions: int) -> Dim:
        return self.fresh(*positions) if dim is None else dim

    def data_dependent(self, position: int = 0) -> Expr:
        varies = self.walker.is_data(self.node.input(position))
        return self.walker.facts.fresh(VARIES if varies else UNPROVEN, self.node)

    def is_size(self, dim: Dim) -> bool:
        """Whether it cannot be negative. H - 2 cannot if some tensor has that size."""
        return self.walker.facts.bounds.is_size(dim)

    def at_most(self, a: Dim, b: Dim) -> bool:
        return self.walker.facts.bounds.at_most(a, b)

    def note_sizes(self, *dims: Dim) -> None:
        for dim in dims:
            self.walker.facts.bounds.note(dim)

    def minimum(self, a: Dim, b: Dim) -> Dim:
        if self.at_most(a, b):
            return a
        return b if self.at_most(b, a) else minimum(a, b)

    def maximum(self, a: Dim, b: Dim) -> Dim:
        if self.at_most(b, a):
            return a
        return b if self.at_most(a, b) else maximum(a, b)

    def require(self, a: Dim, relation: str, b: Dim) -> None:
        if self.walker.certain and a != b and (isinstance(a, Expr) or isinstance(b, Expr)):
            self.walker.facts.conditions.add((a, relation, b))

    def need(self, axis: Axis, size: Dim, reason: str) -> None:
        """An axis that has to have this size."""
        dim = self.shape(axis[0])[axis[1]]
        if dim != size and differ(dim, size):
            self.refuse(axis, f"but {reason} {readable(size)}")
        self.require(dim, "==", size)

    def need_at_least(self, axis: Axis, size: Dim, problem: str) -> None:
        dim = self.shape(axis[0])[axis[1]]
        if highest(dim) < lowest(size):
            self.refuse(axis, problem)
        if lowest(dim) < highest(size):
            self.require(size, "<=", dim)
            self.walker.facts.bounds.note(dim, lowest(size))

    def need_multiple(self, axis: Axis, divisor: Dim) -> None:
        dim = self.shape(axis[0])[axis[1]]
        if isinstance(dim, int) and isinstance(divisor, int) and divisor and dim % divisor:
            self.refuse(axis, f"which does not divide by {divisor}")

    def same(self, first: Axis, second: Axis) -> Dim:
        """Two axes that have to be equal. Returns the plainer spelling."""
        a, b = self.shape(first[0])[first[1]], self.shape(second[0])[second[1]]
        if a == b:
            return a
        if differ(a, b):
            self.clash(first, second, "equal")
        self.require(a, "==", b)
        return plainest(a, b)

    def broadcast(self, shapes: Sequence[Shape], trailing: int = 0) -> Shape:
        """Of the inputs' shapes, in order, each given without its `trailing` last axes."""
        result = list(shapes[0])
        for position, shape in enumerate(shapes[1:], 1):
            result[:0] = [1] * (len(shape) - len(result))
            for axis in range(-len(shape), 0):
                a, b = result[axis], shape[axis]
                if isinstance(a, int) and isinstance(b, int) and a != b and 1 not in (a, b):
                    other = next(p for p, s in enumerate(shapes) if s[axis:][:1] == (a,))
                    axis -= trailing
                    self.clash((other, axis), (position, axis), "equal, or one of them 1")
                result[axis] = self.broadcast_dim(a, b)
        return tuple(result)

    def broadcast_dim(self, a: Dim, b: Dim) -> Dim:
        if a == b or 1 in (a, b):
            return b if a == 1 else a
        self.require(a, "broadcast", b)
        are_formulas = isinstance(a, Expr) and isinstance(b, Expr)
        if are_formulas and (never_one := [dim for dim in (a, b) if self.at_most(2, dim)]):
            return plainest(*never_one)
        dim = broadcast(a, b)
        return self.fresh() if len(operands("broadcast", dim)) > _WIDEST_BROADCAST else dim

    def describe(self, position: int) -> str:
        return f"'{self.node.input(position)}' {self.input(position)}"

    def refuse(self, axis: Axis, problem: str) -> NoReturn:
        position, shape = axis[0], self.shape(axis[0])
        at = axis[1] % len(shape)
        size = readable(shape[at])
        raise ConflictError(f"axis {at} of {self.describe(position)} is {size}, {problem}", axis=at)

    def clash(self, first: Axis, second: Axis, demand: str) -> NoReturn:
        axes = [axis % len(self.shape(position)) for position, axis in (first, second)]
        positions = first[0], second[0]
        sizes = [readable(self.shape(p)[axis]) for p, axis in zip(positions, axes, strict=True)]
        raise ConflictError(
            f"axis {axes[0]} of {self.describe(first[0])} is {sizes[0]} and axis {axes[1]} of"
            f" {self.describe(second[0])} is {sizes[1]}, but they must be {demand}",
            tensors=[self.node.input(position) for position in positions],
            axes=axes,
            sizes=sizes,
        )


def plainest(*dims: Dim) -> Dim:
    """Of sizes that are equal in every run: a number, or else the shortest formula."""
    return min(dims, key=lambda d: (isinstance(d, Expr), bool(fresh_symbols(d)), len(str(d))))


def replaced(shape: Sequence[Dim], axis: int, dim: Dim) -> Shape:
    return (*shape[:axis], dim, *shape[axis + 1 :])
