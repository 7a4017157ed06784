"""Python's numbers, lists and strings as the inputs and attributes of a new node."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from onnxfix.graph.dtypes import BOOL, FLOAT, INT64, dtype_text
from onnxfix.graph.patch import MisfitError, Value
from onnxfix.graph.schemas import Schema

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from onnxfix.rewrites.builder import Builder, Operand
    from onnxfix.shapes import Fact


def as_tensor(data: Any, dtype: int = 0) -> TensorProto:
    """Without a type, an array keeps its own, and Python's numbers give int64, float or bool."""
    if not dtype and not isinstance(data, np.ndarray | np.generic):
        dtype = _natural_dtype(data)
    try:
        with np.errstate(over="ignore"):  # Clip's float limits become infinite in float16
            array = np.asarray(data, helper.tensor_dtype_to_np_dtype(dtype) if dtype else None)
    except OverflowError as error:
        raise MisfitError(f"it needs {data}, which {dtype_text(dtype)} does not hold") from error
    return numpy_helper.from_array(array)


def proven_array(fact: Fact) -> NDArray[Any]:
    """For a fact whose elements are all known."""
    shape: Any = fact.shape
    return np.array(fact.value, helper.tensor_dtype_to_np_dtype(fact.dtype)).reshape(shape)


def _natural_dtype(literal: Any) -> int:
    array = np.asarray(literal)
    return {"b": BOOL, "f": FLOAT}.get(array.dtype.kind, INT64) if array.size else INT64


def as_inputs(op: Builder, schema: Schema | None, operands: list[Operand]) -> list[Value | None]:
    """A number or a list takes the type that the operator wants there."""
    while operands and operands[-1] is None:
        operands.pop()
    for position, operand in enumerate(operands):
        if isinstance(operand, np.ndarray | np.generic):
            operands[position] = op.const(operand)
        elif isinstance(operand, list | tuple) and any(isinstance(i, Value) for i in operand):
            operands[position] = op.vector(*operand)
    return [
        operand
        if operand is None or isinstance(operand, Value)
        else _literal(op, schema, operands, position)
        for position, operand in enumerate(operands)
    ]


def _literal(op: Builder, schema: Schema | None, operands: list[Operand], position: int) -> Value:
    literal, formal = operands[position], schema.input(position) if schema else None
    if schema is None or formal is None:
        return op.const(literal)
    for at, peer in enumerate(operands):
        other = schema.input(at)
        if isinstance(peer, Value) and other and formal.shares_type_with(other):
            return op.like(literal, peer)
    if len(formal.dtypes) == 1:
        return op.const(literal, *formal.dtypes)
    first = operands[0]
    if isinstance(literal, float) and isinstance(first, Value) and first.dtype in formal.dtypes:
        return op.like(literal, first)  # Pow's exponent
    return op.const(literal)


def as_attributes(schema: Schema | None, given: dict[str, Any]) -> dict[str, Any]:
    """Those that are None are left out."""
    kinds = schema.attributes if schema else {}
    return {
        name: _attribute(name, value, kinds.get(name))
        for name, value in given.items()
        if value is not None
    }


def _attribute(name: str, value: Any, kind: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = numpy_helper.from_array(value)
    elif kind == AttributeProto.FLOAT and isinstance(value, int):
        value = float(value)
    elif isinstance(value, AttributeProto):
        return value
    return helper.make_attribute(name, value, attr_type=kind)
