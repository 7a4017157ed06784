"""Operators that make a tensor out of sizes, or sizes out of a tensor."""

import math

from onnx import TensorProto

from onnxfix.graph.dtypes import FLOAT, INTEGERS
from onnxfix.shapes.algebra import ceildiv
from onnxfix.shapes.call import Call
from onnxfix.shapes.expr import Dim, product
from onnxfix.shapes.facts import Fact, Ramp, tensor_fact
from onnxfix.shapes.ops.arithmetic import as_dim
from onnxfix.shapes.rules import infers
from onnxfix.shapes.values import element_count, is_small


@infers("Shape")
def shape_of(call: Call) -> Fact:
    x = call.x
    bound = not any(attribute.ref_attr_name for attribute in call.attributes.values())
    if x.shape is None or x.wrap or not bound:
        return Fact((call.fresh(),))
    dims = x.shape[
        call.get("start", 0) : call.get("end", len(x.shape))
    ]  # Python clamps as the spec does
    call.note_sizes(*dims)
    call.walker.measured.update(dims)
    return Fact((len(dims),), dims)


@infers("Size")
def size_of(call: Call) -> Fact:
    if call.x.shape is None:
        return Fact(())
    call.note_sizes(count := product(call.x.shape))
    return Fact((), (count,))


@infers("ConstantOfShape")
def constant_of_shape(call: Call) -> Fact:
    tensor = call.get("value")
    fill = Fact((1,), (0.0,), FLOAT)
    if isinstance(tensor, TensorProto):
        fill = tensor_fact(tensor, call.walker.index.weights)
    if not isinstance(call.x.dim(0), int):
        return Fact(None, None, fill.dtype)
    shape = call.sizes(0)
    if fill.value and is_small(shape):
        return Fact(shape, fill.value * (element_count(shape) or 0), fill.dtype)
    return Fact(shape, None, fill.dtype, pattern=Ramp(1, 0) if fill.first == 1 else None)


@infers("Range")
def range_(call: Call) -> Fact:
    given = [call.x.first, call.input(1).first, call.input(2).first if call.given(2) else 1]
    start, limit, step = map(as_dim, given)
    if start is None or limit is None or step is None:
        return Fact((call.or_fresh(_float_range_length(given), 0, 1, 2),))
    span, stride = (limit - start, step) if call.is_size(step) else (start - limit, -step)
    if stride == 0 or not call.is_size(stride):
        return Fact((call.fresh(),))
    length = ceildiv(call.maximum(span, 0), stride)
    if call.x.dtype not in INTEGERS or not isinstance(step, int):
        return Fact((length,))
    if isinstance(length, int) and is_small([length]):
        return Fact((length,), tuple(start + step * position for position in range(length)))
    return Fact((length,), pattern=Ramp(start, step))


def _float_range_length(given: list[object]) -> Dim | None:
    numbers = [item for item in given if isinstance(item, float) and math.isfinite(item)]
    if len(numbers) < 3 or not numbers[2]:
        return None
    steps = (numbers[1] - numbers[0]) / numbers[2]
    if not math.isfinite(steps):
        return None
    # Close to a whole number, the count depends on the precision that a runtime computes in.
    near = 0 < abs(steps - round(steps)) < 1e-5 * max(abs(steps), 1)
    return None if near else max(math.ceil(steps), 0)


@infers("RandomNormalLike RandomUniformLike Bernoulli EyeLike")
def like(call: Call) -> Fact:
    return Fact(call.x.shape, None, call.get("dtype", call.x.dtype))


@infers("OneHot")
def one_hot(call: Call) -> Fact:
    dims = list(call.shape())
    depth = as_dim(call.input(1).first)
    dims.insert(call.axis(call.get("axis", -1), len(dims) + 1), call.or_fresh(depth, 1))
    return Fact(tuple(dims))
