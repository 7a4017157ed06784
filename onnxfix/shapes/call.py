"""What an operator's rule gets to see and to say."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from onnxfix import limits
from onnxfix.graph.index import Attributes, Node, attribute_value
from onnxfix.shapes.algebra import at_most, broadcast, differ, floordiv
from onnxfix.shapes.expr import Dim, Expr
from onnxfix.shapes.facts import UNKNOWN, Fact, Shape
from onnxfix.shapes.symbols import FED, UNPROVEN, VARIES, fresh_symbols, readable

if TYPE_CHECKING:
    from onnxfix.shapes.walk import Walker

Inference: TypeAlias = "Callable[[Call], Fact | list[Fact]]"
INFERENCES: dict[str, Inference] = {}
Axis: TypeAlias = tuple[int, int]  # an input's position, and an axis of it


def infers(ops: str) -> Callable[[Inference], Inference]:
    """Register a rule. It may leave out the element types, which the schema then gives."""

    def register(function: Inference) -> Inference:
        INFERENCES.update(dict.fromkeys(ops.split(), function))
        return function

    return register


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
        if value is None and attribute is not None:
            raise UnprovenError
        return value

    def given(self, position: int, attribute: str = "") -> bool:
        return bool(self.node.input(position)) or attribute in self.attributes

    def input(self, position: int) -> Fact:
        return self.inputs[position] if position < len(self.inputs) else UNKNOWN

    def shape(self, position: int = 0) -> Shape:
        shape = self.input(position).shape
        if shape is None:
            raise UnprovenError
        return shape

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

    def dims(self, position: int, attribute: str = "") -> list[Dim | None]:
        elements = self.elements(position, attribute)
        return [item if isinstance(item, int | Expr) else None for item in elements]

    def axis(self, axis: Any, rank: int) -> int:
        if type(axis) is not int:
            raise UnprovenError
        if not -rank <= axis < rank:
            raise ConflictError(f"it names axis {axis}, but has {self.describe(0)}", axis=axis)
        return axis % rank

    def fresh(self, *positions: int) -> Expr:
        """A size that follows from the values of these inputs, which are not known."""
        feeds = self.walker.fed
        fed = any(self.node.input(position) in feeds for position in positions)
        return self.walker.facts.fresh(FED if fed else UNPROVEN, self.node)

    def or_fresh(self, dim: Dim | None, *positions: int) -> Dim:
        return self.fresh(*positions) if dim is None else dim

    def data_dependent(self, position: int = 0) -> Expr:
        varies = self.node.input(position) in self.walker.data
        return self.walker.facts.fresh(VARIES if varies else UNPROVEN, self.node)

    def is_size(self, dim: Dim) -> bool:
        """Whether it cannot be negative. H - 2 cannot if some tensor has that size."""
        return dim in self.walker.sizes or at_most(0, dim)

    def note_sizes(self, *dims: Dim) -> None:
        for dim in dims:
            if isinstance(dim, Expr) and dim.lo < 0:
                # If 2*n - 1 is a size, then n - 1 is not negative either.
                self.walker.sizes.update(dict.fromkeys([dim, floordiv(dim, dim.step)]))

    def require(self, a: Dim, relation: str, b: Dim) -> None:
        if self.walker.certain and a != b and (isinstance(a, Expr) or isinstance(b, Expr)):
            self.walker.facts.conditions.add((a, relation, b))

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
                if a == b or b == 1:
                    continue
                if a != 1:
                    if isinstance(a, int) and isinstance(b, int):
                        other = next(p for p, s in enumerate(shapes) if s[axis:][:1] == (a,))
                        axis -= trailing
                        self.clash((other, axis), (position, axis), "equal, or one of them 1")
                    self.require(a, "broadcast", b)
                result[axis] = broadcast(a, b)
        return tuple(result)

    def describe(self, position: int) -> str:
        return f"'{self.node.input(position)}' {self.input(position)}"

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
    return min(dims, key=lambda d: (isinstance(d, Expr), bool(fresh_symbols(d)), len(str(d))))


def replaced(shape: Sequence[Dim], axis: int, dim: Dim) -> Shape:
    return (*shape[:axis], dim, *shape[axis + 1 :])
