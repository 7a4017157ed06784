"""Operators that keep or broadcast their inputs' shapes, and reductions."""

from functools import partial, reduce
from typing import Any

import numpy as np

from onnxfix import limits
from onnxfix.graph.dtypes import BOOL, INTEGERS
from onnxfix.shapes.call import Call, UnprovenError, infers
from onnxfix.shapes.facts import Fact
from onnxfix.shapes.ops.arithmetic import OPERATIONS, cast
from onnxfix.shapes.values import flat, is_small, to_array

UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Elu Erf Exp Expm1
    Floor Gelu HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log Log1p Mish Neg Not Reciprocal Relu
    Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu"""
BROADCASTING = """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual
    Less LessOrEqual Max Mean Min Mod Mul Or Pow Sub Sum Where Xor"""
REDUCTIONS = """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReduceSumSquare"""
_SAME_SHAPE = """CumProd CumSum Hardmax InstanceNormalization GroupNormalization LogSoftmax
    LpNormalization LRN MeanVarianceNormalization PRelu ReverseSequence Scatter ScatterElements
    RotaryEmbedding ScatterND Softmax TensorScatter Trilu"""
_FOLDS = {"ReduceSum": "Add", "ReduceProd": "Mul", "ReduceMax": "Max", "ReduceMin": "Min"}


@infers("Identity")
def identity(call: Call) -> Fact:
    return call.x


@infers(_SAME_SHAPE)
def same_shape(call: Call) -> Fact:
    op, rank = call.node.op, len(call.x.shape or ())
    if rank and op.endswith("max") and "axis" in call.attributes and call.node.version >= 11:
        call.axis(call.get("axis"), rank)
    elif rank and op == "PRelu" and call.node.version >= 7 and call.input(1).shape:
        call.broadcast([call.shape(), call.shape(1)])
    elif rank > 1 and op == "InstanceNormalization" and call.input(1).shape:
        call.same((0, 1), (1, 0))
    return Fact(call.x.shape)


@infers(UNARY)
def unary(call: Call) -> Fact:
    operation, x = OPERATIONS.get(call.node.op), call.x
    if operation is None or x.value is None:
        return Fact(x.shape)
    return Fact(x.shape, tuple(operation(call, item) for item in x.value))


@infers(BROADCASTING)
def broadcasting(call: Call) -> Fact:
    if "broadcast" in call.attributes:  # before opset 7 the second input followed the first
        return Fact(call.x.shape)
    shape = call.broadcast([call.shape(position) for position in range(len(call.inputs))])
    operation = OPERATIONS.get(call.node.op)
    if not (operation and any(x.value is not None for x in call.inputs) and is_small(shape)):
        return Fact(shape)
    if call.x.dtype not in (*INTEGERS, BOOL) and any(x.value is None for x in call.inputs):
        return Fact(shape)
    rows = zip(*(_spread(x, shape) for x in call.inputs), strict=True)
    if call.node.op == "Where":
        return Fact(shape, tuple(operation(call, *row) for row in rows))
    return Fact(shape, tuple(reduce(partial(operation, call), row) for row in rows))


def _spread(x: Fact, shape: Any) -> tuple[Any, ...]:
    if x.value is not None and x.shape == shape:
        return x.value
    if x.value is None or len(x.value) == 1:
        return (x.value or (None,)) * int(np.prod(shape))
    return flat(np.broadcast_to(to_array(x.value, x.shape), shape))


@infers("Cast CastLike")
def cast_to(call: Call) -> Fact:
    x = call.x
    dtype = call.get("to") if call.node.op == "Cast" else call.input(1).dtype
    if type(dtype) is not int:
        return Fact(x.shape)
    value = x.value and tuple(cast(call, item, dtype) for item in x.value)
    return Fact(x.shape, value, dtype)


@infers("Clip")
def clip(call: Call) -> Fact:
    values = call.x.value
    for position, name, operation in ((1, "min", "Max"), (2, "max", "Min")):
        if values is not None and call.given(position, name):
            bound = call.get(name) if name in call.attributes else call.input(position).value
            bound = bound[0] if isinstance(bound, tuple) else bound
            values = tuple(OPERATIONS[operation](call, bound, item) for item in values)
    return Fact(call.x.shape, values)


@infers("Dropout")
def dropout(call: Call) -> list[Fact]:
    return [Fact(call.x.shape)] * 2


@infers(REDUCTIONS)
def reduction(call: Call) -> Fact:
    keep = call.get("keepdims", 1)
    listed = call.dims(1, "axes") if call.given(1, "axes") else []
    if not listed and call.get("noop_with_empty_axes", 0):
        return Fact(call.x.shape)
    if not listed and not keep and call.x.shape is None:
        return Fact(())
    shape = call.shape()
    if not all(isinstance(axis, int) for axis in listed):
        if not keep:
            raise UnprovenError  # an axis may be listed twice
        return Fact(tuple(1 if dim == 1 else call.fresh(1) for dim in shape))
    axes = {call.axis(axis, len(shape)) for axis in listed} or set(range(len(shape)))
    result = tuple(
        1 if at in axes else dim for at, dim in enumerate(shape) if keep or at not in axes
    )
    fold = _FOLDS.get(call.node.op)
    values = call.x.value if call.x.dtype in INTEGERS and len(axes) == len(shape) else None
    if fold and values and len(values) <= limits.RANK:
        return Fact(result, (reduce(partial(OPERATIONS[fold], call), values),))
    return Fact(result)


@infers("ArgMax ArgMin")
def arg_extreme(call: Call) -> Fact:
    shape = call.shape()
    axis = call.axis(call.get("axis", 0), len(shape))
    return Fact((*shape[:axis], *[1] * bool(call.get("keepdims", 1)), *shape[axis + 1 :]))
