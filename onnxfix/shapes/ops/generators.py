"""Operators that make a tensor out of sizes, or sizes out of a tensor."""

import math

from onnxfix.graph.dtypes import FLOAT, INTEGERS
from onnxfix.shapes.algebra import ceildiv, maximum
from onnxfix.shapes.call import Call, infers
from onnxfix.shapes.expr import Dim, product
from onnxfix.shapes.facts import Fact
from onnxfix.shapes.ops.arithmetic import as_dim
from onnxfix.shapes.values import constant_values, is_small


@infers("Shape")
def shape_of(call: Call) -> Fact:
    x = call.x
    bound = not any(attribute.ref_attr_name for attribute in call.attributes.values())
    if x.shape is None or x.wrap or not bound:
        return Fact((call.fresh(),))
    dims = x.shape[call.get("start", 0) : call.get("end")]  # Python clamps as the spec does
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
    _, fill, dtype = (
        constant_values(tensor, call.walker.index.weights)
        if hasattr(tensor, "data_type")
        else ((), (0.0,), FLOAT)
    )
    if not isinstance(call.x.dim(0), int):
        return Fact(None, None, dtype)
    shape = tuple(call.or_fresh(dim, 0) for dim in call.dims(0))
    count = product(shape) if is_small(shape) else None
    return Fact(shape, fill * count if fill and isinstance(count, int) else None, dtype)


@infers("Range")
def range_(call: Call) -> Fact:
    given = [call.input(position).first for position in range(3)]
    start, limit, step = map(as_dim, given)
    if start is None or limit is None or not isinstance(step, int) or not step:
        return Fact((call.or_fresh(_float_range_length(given), 0, 1, 2),))
    span = limit - start if step > 0 else start - limit
    length = ceildiv(span if call.is_size(span) else maximum(span, 0), abs(step))
    if isinstance(length, int) and is_small([length]) and call.x.dtype in INTEGERS:
        return Fact((length,), tuple(start + step * position for position in range(length)))
    return Fact((length,))


def _float_range_length(given: list[object]) -> Dim | None:
    numbers = [item for item in given if isinstance(item, float) and math.isfinite(item)]
    if len(numbers) < 3 or not numbers[2]:
        return None
    steps = (numbers[1] - numbers[0]) / numbers[2]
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
