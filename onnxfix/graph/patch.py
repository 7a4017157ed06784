"""A change to one node, as data. Nothing happens to the model until the editor applies it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

from onnx import AttributeProto

from onnxfix.graph.dtypes import INT64
from onnxfix.graph.index import Node, attribute_value


@dataclass(frozen=True, slots=True)
class Const:
    """A small constant that is still to be stored."""

    values: tuple[Any, ...]
    shape: tuple[int, ...]
    dtype: int = INT64


def vector(values: Iterable[Any], dtype: int = INT64) -> Const:
    items = tuple(values)
    return Const(items, (len(items),), dtype)


def scalar(value: float, dtype: int = INT64) -> Const:
    return Const((value,), (), dtype)


class New:
    """A node that is still to be inserted; it stands for its one output."""

    def __init__(self, op: str, *inputs: Operand, **attributes: Any) -> None:
        self.op, self.inputs, self.attributes = op, inputs, attributes


Operand: TypeAlias = str | Const | New


class Patch:
    """What a node is to become."""

    __slots__ = ("attributes", "inputs", "node", "op", "outputs", "then", "version")

    def __init__(self, node: Node, version: int | None = None) -> None:
        self.node, self.op = node, node.proto.op_type
        self.version = version or node.version  # the opset that it is written for
        self.inputs: list[Operand] = list(node.inputs)
        self.outputs = list(node.outputs)
        self.attributes: dict[str, Any] = dict(node.attributes)  # protos, or plain new values
        self.then: New | None = None  # takes the node's output as its first input, and its place

    def get(self, name: str, default: Any = None) -> Any:
        value = self.attributes.get(name, default)
        return attribute_value(value) if isinstance(value, AttributeProto) else value

    def input(self, position: int) -> Operand:
        return self.inputs[position] if position < len(self.inputs) else ""

    def set_input(self, position: int, operand: Operand) -> Patch:
        self.inputs += [""] * (position + 1 - len(self.inputs))
        self.inputs[position] = operand
        return self

    @property
    def changes_anything(self) -> bool:
        node = self.node
        before = node.proto.op_type, node.inputs, node.outputs, node.attributes, None
        return (self.op, self.inputs, self.outputs, self.attributes, self.then) != before
