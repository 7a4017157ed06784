"""Nodes and values that are built off the graph. Nothing changes until the editor applies them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from onnx import AttributeProto, NodeProto, TensorProto, helper

from onnxfix.graph.index import Node, Scope, attribute_value
from onnxfix.graph.schemas import Schema, find_schema

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from onnxfix.findings import Grade
    from onnxfix.rewrites.builder import Builder, Operand
    from onnxfix.shapes.facts import Fact, Shape


class MisfitError(Exception):
    """A node cannot be written as asked. The text says why, and what would let it."""


def _operator(op_type: str, reflected: bool = False) -> Callable[[Value, Operand], Value]:
    def apply(value: Value, other: Operand) -> Value:
        operands = (other, value) if reflected else (value, other)
        return value.builder.several(op_type, 1, *operands)[0]

    return apply


@dataclass(slots=True, eq=False)
class Value:
    """A value of the graph, a constant that is still to be stored, or an output of a patch."""

    builder: Builder
    fact: Fact
    name: str = ""  # only if the graph has it already
    source: Patch | None = None
    tensor: TensorProto | None = None  # of a constant
    hint: str = ""  # the name that it would like
    is_constant: bool = False  # it is one, or follows from constants alone
    open_rank: str = ""  # the input whose empty shape leaves its rank open

    @property
    def label(self) -> str:
        return f"'{self.name or self.hint}'" if self.name or self.hint else "an inner value"

    @property
    def dtype(self) -> int:
        if not self.fact.dtype:
            raise MisfitError(f"the type of {self.label} is not proven")
        return self.fact.dtype

    @property
    def shape(self) -> Shape:
        if self.fact.shape is None:
            advice = f"; give --input-shape {self.open_rank}=..." if self.open_rank else ""
            raise MisfitError(f"the rank of {self.label} is not proven{advice}")
        return self.fact.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    def number(self, axis: int) -> int:
        """The size of an axis, for a rewrite that cannot leave it dynamic."""
        dim = self.shape[axis]
        if isinstance(dim, int):
            return dim
        size = f"axis {axis} of {self.label}" if self.name or self.hint else "one of its sizes"
        raise MisfitError(f"it needs a number for {size}{self.builder.pins(dim)}")

    @property
    def numbers(self) -> list[Any] | None:
        """The elements, where there are few and each is a proven number."""
        return self.fact.numbers

    def array(self) -> NDArray[Any] | None:
        """The elements of a constant. This loads them, so keep it from weights."""
        return None if self.tensor is None else self.builder.index.weights.array(self.tensor)

    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    # For sizes. Div rounds towards zero, so this is Python's // only where nothing is negative.
    __floordiv__, __rfloordiv__ = __truediv__, __rtruediv__
    __matmul__ = _operator("MatMul")
    __array_ufunc__ = None  # so that numpy leaves `array + value` to us

    def __neg__(self) -> Value:
        return self.builder.Neg(self)


@dataclass(slots=True, eq=False)
class Patch:
    """A new node, or what `node` is to become: another form of itself, or its `replacement`."""

    builder: Builder
    op_type: str
    domain: str
    version: int  # the opset that it is written for
    inputs: list[Value | None]
    attributes: dict[str, Any]  # protos, or plain new values
    outputs: list[Value | None] = field(default_factory=list)
    node: Node | None = None
    replacement: list[Value | None] | None = None  # for each output
    template: NodeProto | None = None  # of an inlined node, whose name and metadata it keeps
    captures: dict[str, Value | None] = field(default_factory=dict)  # read by inlined subgraphs
    grade: Grade = "exact"

    @property
    def op(self) -> str:
        return f"{self.domain}.{self.op_type}" if self.domain else self.op_type

    @property
    def schema(self) -> Schema | None:
        return find_schema(self.domain, self.op_type, self.version)

    @property
    def callee(self) -> Scope | None:
        """The local function that it calls."""
        return self.builder.index.callee(self.node) if self.node else None

    @property
    def references(self) -> list[str]:
        """The attributes whose value the caller of its function gives."""
        protos = {n: a for n, a in self.attributes.items() if isinstance(a, AttributeProto)}
        return [name for name, attribute in protos.items() if attribute.ref_attr_name]

    @property
    def results(self) -> list[Value | None]:
        return self.outputs if self.replacement is None else self.replacement

    def get(self, name: str, default: Any = None) -> Any:
        value = self.attributes.get(name, default)
        return attribute_value(value) if isinstance(value, AttributeProto) else value

    def input(self, position: int = 0) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def required(self, position: int = 0) -> Value:
        value = self.input(position)
        if value is None:
            raise MisfitError(f"it lacks input {position}")
        return value

    def fact(self, position: int = 0) -> Fact:
        """Of an input; unknown for one that is left out."""
        return (self.input(position) or self.builder.unknown).fact

    def numbers(self, position: int) -> list[Any] | None:
        return (self.input(position) or self.builder.unknown).numbers

    def needs(self, position: int) -> bool:
        """Whether something reads that output."""
        value = self.outputs[position] if position < len(self.outputs) else None
        if value is None or self.node is None:
            return value is not None
        return self.builder.index.uses[self.node.scope, value.name] > 0

    def require_own_attributes(self) -> None:
        if names := self.references:
            raise MisfitError(
                f"its {names[0]} is up to the function's caller; add --lower functions"
            )

    def set_input(self, position: int, value: Value | None) -> Patch:
        self.inputs += [None] * (position + 1 - len(self.inputs))
        self.inputs[position] = value
        return self

    def replace(self, *values: Value | None) -> Patch:
        self.replacement = list(values)
        return self

    def copy(self) -> Patch:
        twin = replace(self, inputs=list(self.inputs), attributes=dict(self.attributes))
        twin.outputs = [value and replace(value, source=twin) for value in self.outputs]
        return twin

    @property
    def changes_anything(self) -> bool:
        node = self.node
        if node is None or self.replacement is not None:
            return True
        before = node.op, node.inputs, node.outputs, node.attributes
        return (self.op, _names(self.inputs), _names(self.outputs), self.attributes) != before


def _names(values: list[Value | None]) -> list[str | None]:
    """As a node lists them, and None for a value that is new."""
    return [(value.name or None) if value else "" for value in values]


def as_proto(patch: Patch, wanted: Sequence[bool]) -> NodeProto:
    """The node alone, with made-up names."""
    return NodeProto(
        op_type=patch.op_type,
        domain=patch.domain,
        input=[f"#input{at}" if value else "" for at, value in enumerate(patch.inputs)],
        output=[f"#output{at}" if is_wanted else "" for at, is_wanted in enumerate(wanted)],
        attribute=[as_attribute(name, value) for name, value in patch.attributes.items()],
    )


def as_attribute(name: str, value: Any) -> AttributeProto:
    if not isinstance(value, AttributeProto):
        return helper.make_attribute(name, value)
    if value.name == name:
        return value
    renamed = copy(value)
    renamed.name = name
    return renamed
