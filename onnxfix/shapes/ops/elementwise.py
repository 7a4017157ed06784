"""Operators that keep or broadcast their inputs' shapes, and reductions."""

import math
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import numpy as np

from onnxfix import limits
from onnxfix.graph.dtypes import BOOL, INT64, INTEGERS
from onnxfix.graph.roles import REDUCTIONS
from onnxfix.shapes.call import Call, UnprovenError
from onnxfix.shapes.expr import lowest
from onnxfix.shapes.facts import Fact, Ramp, Shape
from onnxfix.shapes.ops.arithmetic import OPERATIONS, cast
from onnxfix.shapes.rules import infers
from onnxfix.shapes.values import Values, element_count, flat, is_small, stored_as, to_array

UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Elu Erf Exp Expm1
    Floor Gelu HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log Log1p Mish Neg Not Reciprocal Relu
    Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu"""
BROADCASTING = """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual
    Less LessOrEqual Max Mean Min Mod Mul Or Pow Sub Sum Where Xor"""
_SAME_SHAPE = """CumProd GroupNormalization LogCumSumExp LpNormalization LRN ReverseSequence
    TensorScatter Trilu"""
_FOLDS = {"ReduceSum": "Add", "ReduceProd": "Mul", "ReduceMax": "Max", "ReduceMin": "Min"}


@infers("Identity")
def identity(call: Call) -> Fact:
    return call.x


@infers(_SAME_SHAPE)
def same_shape(call: Call) -> Fact:
    return Fact(call.x.shape)


@infers("Hardmax LogSoftmax Softmax")
def softmax(call: Call) -> Fact:
    if call.x.shape and "axis" in call.attributes and call.node.version >= 11:
        call.axis(call.get("axis"), len(call.x.shape))
    return Fact(call.x.shape)


@infers("PRelu")
def parametric_relu(call: Call) -> Fact:
    shape, slope = call.x.shape, call.input(1).shape
    if shape is None or not slope or call.node.version < 7:
        return Fact(shape)
    # By the spec the slope never stretches the input, but in onnxruntime it does.
    both = call.broadcast([shape, slope])
    if len(both) > len(shape):
        raise UnprovenError
    pairs = zip(shape, both, strict=True)
    return Fact(tuple(call.disputed() if dim == 1 and size != 1 else dim for dim, size in pairs))


@infers("InstanceNormalization")
def instance_normalization(call: Call) -> Fact:
    if call.rank() not in (None, 0, 1) and call.input(1).shape:
        call.same((0, 1), (1, 0))
    return Fact(call.x.shape)


@infers("CumSum")
def cumulative_sum(call: Call) -> Fact:
    x = call.x
    is_plain = not call.get("exclusive", 0) and not call.get("reverse", 0)
    if x.value is None or len(call.shape()) != 1 or x.dtype not in INTEGERS or not is_plain:
        return Fact(x.shape)
    return Fact(x.shape, tuple(accumulate(x.value, partial(OPERATIONS["Add"], call))))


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
    shape = call.broadcast([call.shape(at) for at in range(max(len(call.inputs), 1))])
    known = [x.value is not None for x in call.inputs]
    # An integer's or a bool's result may follow from one operand alone.
    is_followed = any(known) if call.x.dtype in (*INTEGERS, BOOL) else all(known)
    if call.node.op not in OPERATIONS or not is_followed or not is_small(shape):
        return Fact(shape)
    rows = zip(*(_spread(x, shape) for x in call.inputs), strict=True)
    return Fact(shape, tuple(_computed(call, row) for row in rows))


def _spread(x: Fact, shape: Shape) -> Values:
    if x.value is not None and x.shape == shape:
        return x.value
    if x.value is None or len(x.value) == 1:
        return (x.first,) * (element_count(shape) or 0)
    return flat(np.broadcast_to(to_array(x.value, x.shape), [*map(lowest, shape)]))


def _computed(call: Call, row: Values) -> Any:
    operation = OPERATIONS[call.node.op]
    if call.node.op == "Where":
        return operation(call, *row) if len(row) == 3 else None
    return reduce(lambda a, b: operation(call, stored_as(a, call.x.dtype), b), row)


@infers("Cast CastLike")
def cast_to(call: Call) -> Fact:
    x = call.x
    dtype = call.get("to") if call.node.op == "Cast" else call.input(1).dtype
    if type(dtype) is not int:
        return Fact(x.shape)
    value = x.value and tuple(cast(call, item, dtype) for item in x.value)
    keeps_pattern = dtype == INT64 or x.pattern == Ramp(1, 0)
    return Fact(x.shape, value, dtype, pattern=x.pattern if keeps_pattern else None)


@infers("Clip")
def clip(call: Call) -> Fact:
    values = call.x.value
    if values is None or math.inf in values or -math.inf in values:
        return Fact(call.x.shape)  # a missing bound may stand for the largest finite number
    for position, name, operation in ((1, "min", "Max"), (2, "max", "Min")):
        if call.given(position, name):
            bound = call.get(name, 0.0) if name in call.attributes else call.input(position).first
            values = tuple(OPERATIONS[operation](call, bound, item) for item in values)
    return Fact(call.x.shape, values)


@infers("Dropout")
def dropout(call: Call) -> list[Fact]:
    return [Fact(call.x.shape)] * 2


@infers(" ".join(REDUCTIONS))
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
    return Fact(result, _reduced(call, sorted(axes)))


def _reduced(call: Call, axes: list[int]) -> Values | None:
    x, fold = call.x, _FOLDS.get(call.node.op)
    if not fold or not x.value or x.dtype not in INTEGERS:
        return None
    if x.ints is None and len(x.value) > limits.RANK:
        return None
    array = np.moveaxis(to_array(x.value, x.shape), axes, range(len(axes)))
    columns = array.reshape(math.prod(array.shape[: len(axes)]), -1).T.tolist()
    return tuple(reduce(partial(OPERATIONS[fold], call), column) for column in columns)


@infers("ArgMax ArgMin")
def arg_extreme(call: Call) -> Fact:
    shape = call.shape()
    axis = call.axis(call.get("axis", 0), len(shape))
    kept = (1,) if call.get("keepdims", 1) else ()
    return Fact((*shape[:axis], *kept, *shape[axis + 1 :]))
