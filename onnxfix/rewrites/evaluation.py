"""Computing one node on constants, with onnx's reference implementation."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper

from onnxfix.graph.dtypes import BITS, FLOAT, FLOATS, HALVES, INTEGERS, NUMPY
from onnxfix.graph.index import Node
from onnxfix.graph.roles import REDUCTIONS

Array: TypeAlias = NDArray[Any]

# Only these are computed. That leaves out random operators, DequantizeLinear, whose weight would
# lose its quantization, and those that the reference computes element by element in Python.
_MOVING = {
    *"""Compress Concat DepthToSpace Flatten Gather GatherElements GatherND Identity Reshape Shape
    Size Slice SpaceToDepth Split Squeeze Tile Transpose Unsqueeze""".split()
}
_ORDERING = {*"ArgMax ArgMin Clip Max Min ReduceMax ReduceMin TopK".split()}
_EXACT = {
    *_MOVING,
    *_ORDERING,
    *"""Abs And BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CastLike Ceil
    ConstantOfShape Equal Expand EyeLike Floor Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual
    Neg NonZero Not OneHot Or Pad Relu Round ScatterElements ScatterND Sign Trilu Where
    Xor""".split(),
}
_CORRECTLY_ROUNDED = {*"Add Div Mod Mul Sqrt Sub".split()}
# Computed in double, which gives the nearest float. T5 cuts a logarithm off to get an index.
_CURVES = {*"Acos Acosh Asin Asinh Atan Atanh Cos Cosh Exp Log Sigmoid Sin Sinh Tan Tanh".split()}
_SUMMING = set(REDUCTIONS) - _ORDERING
_ROUNDING = {
    *_CURVES,
    *_SUMMING,
    *"""BlackmanWindow CumSum Einsum Erf Gemm HannWindow LogSoftmax MatMul Mean Pow QuantizeLinear
    Range Reciprocal Resize Softmax Sum""".split(),
}
# From which opset on the reference has the operator's meaning.
_FIRST_OPSET = dict.fromkeys(_EXACT | _CORRECTLY_ROUNDED | _ROUNDING, 7)
_FIRST_OPSET |= {"Softmax": 13, "LogSoftmax": 13, "Resize": 11, "OneHot": 11}
_HALVES = [helper.tensor_dtype_to_np_dtype(t) for t in HALVES]


def can_evaluate(node: Node, dtypes: set[int]) -> bool:
    """On inputs and outputs of these types. Runtimes round int4 and spell numbers their own way."""
    if node.op == "Resize" and node.get("mode", b"nearest") == b"nearest":
        return False  # in another precision, a coordinate may fall on the next element
    known = BITS.keys() if node.op in _MOVING else NUMPY.keys() | FLOATS
    return (
        node.version >= _FIRST_OPSET.get(node.op, node.version + 1)
        and node.schema is not None
        and dtypes <= known
        and not any(attribute.ref_attr_name for attribute in node.attributes.values())
    )


def is_exact(node: Node, dtypes: set[int]) -> bool:
    """Whether every runtime gets the same bits, on inputs and outputs of these types."""
    floats = dtypes & FLOATS
    if node.op in _EXACT or not floats:
        return True
    return node.op in _CORRECTLY_ROUNDED and floats <= {FLOAT, TensorProto.DOUBLE}


def is_defined(op: str, inputs: Sequence[Array], dtype: int) -> bool:
    """Whether ONNX settles the result, which is of that type. If not, each runtime has its own."""
    if op in _ORDERING:
        return not any(np.isnan(array).any() for array in inputs)
    if dtype not in INTEGERS:
        return True
    (low, high), x = INTEGERS[dtype], inputs[0].astype(np.float64)
    if op in ("Div", "Mod"):
        return bool(inputs[1].all())
    if op in ("Cast", "CastLike") and inputs[0].dtype.kind not in "biu":
        return bool(np.all((low - 1 < x) & (x < high + 1)))
    if op in _SUMMING:  # some wrap around, and some saturate
        bound = np.maximum(np.abs(x), 1).prod() if op == "ReduceProd" else np.square(x).sum()
        return bool(bound <= high)
    return True


def evaluate(node: NodeProto, version: int, inputs: Sequence[Array | None]) -> list[Array]:
    from onnx.reference import ReferenceEvaluator  # slow to import

    pairs = zip(node.input, inputs, strict=True)
    feeds = {name: _widened(node.op_type, array) for name, array in pairs if array is not None}
    # In a graph, since it would take a lone node for one of the newest opset.
    graph = GraphProto(node=[node], output=[ValueInfoProto(name=name) for name in node.output])
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        results = ReferenceEvaluator(graph, opsets={"": version}).run(None, feeds)
    return [np.asarray(result) for result in results]


def _widened(op: str, array: Array) -> Array:
    """numpy sums halves in their own type, where 2048 + 1 is 2048. Runtimes sum them in float."""
    if op in _CURVES:
        return array.astype(np.float64)
    return array.astype(np.float32) if op in _ROUNDING and array.dtype in _HALVES else array
