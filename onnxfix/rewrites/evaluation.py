"""Computing one node on constants, with onnx's reference implementation."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto

from onnxfix.graph.dtypes import FLOAT, FLOATS
from onnxfix.graph.index import Node
from onnxfix.graph.roles import REDUCTIONS

Array: TypeAlias = NDArray[Any]

# Only these are computed. That leaves out random operators, DequantizeLinear, whose weight would
# lose its quantization, and those that the reference computes element by element in Python.
_SELECTING = """Abs And ArgMax ArgMin BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast
    CastLike Ceil Clip Compress Concat ConstantOfShape DepthToSpace Equal Expand EyeLike Flatten
    Floor Gather GatherElements GatherND Greater GreaterOrEqual Identity IsInf IsNaN Less
    LessOrEqual Max Min Neg NonZero Not OneHot Or Pad ReduceMax ReduceMin Relu Reshape Round
    ScatterElements ScatterND Shape Sign Size Slice SpaceToDepth Split Squeeze Tile TopK Transpose
    Trilu Unsqueeze Where Xor""".split()
_CORRECTLY_ROUNDED = "Add Div Mod Mul Sqrt Sub".split()
# Computed in double, which gives the nearest float. T5 cuts a logarithm off to get an index.
_CURVES = "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Exp Log Sigmoid Sin Sinh Tan Tanh".split()
_ROUNDING = (
    _CURVES
    + """BlackmanWindow CumSum Einsum Erf Gemm HannWindow LogSoftmax MatMul Mean Pow
    QuantizeLinear Range Reciprocal Resize Softmax Sum""".split()
)
# From which opset on the reference has the operator's meaning.
_FIRST_OPSET = dict.fromkeys([*REDUCTIONS, *_ROUNDING, *_CORRECTLY_ROUNDED, *_SELECTING], 7)
_FIRST_OPSET |= {"Softmax": 13, "LogSoftmax": 13, "Resize": 11, "OneHot": 11}
_EXACT = frozenset(_SELECTING)


def can_evaluate(node: Node) -> bool:
    return (
        node.version >= _FIRST_OPSET.get(node.op, node.version + 1)
        and node.schema is not None
        and not any(attribute.ref_attr_name for attribute in node.attributes.values())
    )


def is_exact(node: Node, dtypes: set[int]) -> bool:
    """Whether every runtime gets the same bits, on inputs and outputs of these types."""
    floats = dtypes & FLOATS
    if node.op in _EXACT or not floats:
        return True
    return node.op in _CORRECTLY_ROUNDED and floats <= {FLOAT, TensorProto.DOUBLE}


def evaluate(node: NodeProto, version: int, inputs: Sequence[Array | None]) -> list[Array]:
    from onnx.reference import ReferenceEvaluator  # slow to import

    if node.op_type in _CURVES:
        inputs = [np.asarray(array, np.float64) for array in inputs]
    feeds = {name: array for name, array in zip(node.input, inputs, strict=True) if name}
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        results = ReferenceEvaluator(node, opsets={"": version}).run(None, feeds)
    return [np.asarray(result) for result in results]
