"""Element types."""

import re

import numpy as np
from onnx import TensorProto

FLOAT: int = TensorProto.FLOAT
INT32: int = TensorProto.INT32
INT64: int = TensorProto.INT64
BOOL: int = TensorProto.BOOL

NAMES: dict[int, str] = {number: name.lower() for name, number in TensorProto.DataType.items()}
_NUMBERS = {name: number for number, name in NAMES.items()}

# The types whose values we compute with.
NUMPY = {
    _NUMBERS[name]: np.dtype({"float": "float32"}.get(name, name)).newbyteorder("<")
    for name in _NUMBERS
    if re.fullmatch(r"float|double|float16|bool|u?int(8|16|32|64)", name)
}
INTEGERS = {
    number: (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
    for number, dtype in NUMPY.items()
    if dtype.kind in "iu"
}
HALVES = {TensorProto.FLOAT16, TensorProto.BFLOAT16}
FLOATS = {FLOAT, TensorProto.DOUBLE, *HALVES}

# Every other name gives its width: float8e4m3fn, uint4.
BITS = {number: dtype.itemsize * 8 for number, dtype in NUMPY.items()} | {
    number: int(width[0]) for number, name in NAMES.items() if (width := re.search(r"\d+", name))
}

_FIRST_IR = {"bfloat16": 4, "float8e8m0": 12, "float8": 9, "int4": 10, "float4": 11, "int2": 13}
_FIRST_IR["float6"] = 14


def first_ir_version(dtype: int) -> int | None:
    """The IR version that brought a type; None for one that our onnx does not know."""
    if dtype not in NAMES:
        return None
    return next((version for part, version in _FIRST_IR.items() if part in NAMES[dtype]), 1)


def dtype_text(dtype: int) -> str:
    return NAMES.get(dtype, f"type {dtype}") if dtype else "?"


def tensor_dtype(type_text: str) -> int:
    """The element type in a schema's "tensor(float)"; 0 for a sequence or the like."""
    return _NUMBERS.get(type_text.removeprefix("tensor(")[:-1], 0)
