"""Forms that mean nothing to ONNX, but on which some runtime trips.

A target asks for one by its name, under `workarounds`. docs/targets.md names the bug behind each.
"""

from __future__ import annotations

import math
from functools import reduce

from onnxfix.graph.dtypes import BOOL, FLOATS, INT32, INT64, INTEGERS
from onnxfix.graph.index import Node
from onnxfix.graph.patch import Patch, Value
from onnxfix.graph.roles import REDUCTIONS
from onnxfix.rewrites.builder import Builder
from onnxfix.rewrites.lowering import EXACT, ROUNDING, Results, reforms
from onnxfix.rewrites.lowerings.common import END

POOLS = "AveragePool MaxPool LpPool"
_SPATIAL = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_shape": 1, "output_padding": 0}
_FAR = 10**9
_HUGE = 1e5  # added to this, a float32 keeps two decimals


def _producer(value: Value | None) -> Node | None:
    return value.builder.scope.producer(value.name) if value and value.name else None


def _is_from(value: Value | None, *ops: str) -> bool:
    producer = _producer(value)
    return producer is not None and producer.op in ops


def _numbers(value: Value | None) -> list[int] | None:
    """Its shape, if that is static."""
    shape = value.fact.shape if value else None
    sizes = [dim for dim in shape or () if isinstance(dim, int)]
    return sizes if shape is not None and len(sizes) == len(shape) else None


def _adds_one_to_curve(patch: Patch) -> bool:
    has_one = any(value and value.numbers == [1] for value in patch.inputs)
    return has_one and any(_is_from(value, "Erf", "Tanh") for value in patch.inputs)


@reforms("fusable_gelu", "Add", EXACT, _adds_one_to_curve)
def fusable_gelu(op: Builder, patch: Patch) -> Results:
    """`curve - -1` is not recognised as part of a Gelu."""
    one, curve = sorted(map(patch.required, (0, 1)), key=lambda value: value.numbers != [1])
    return curve - (-one)


def _is_tall_bias(patch: Patch) -> bool:
    has_bias = any(v and v.is_constant and len(v.fact.shape or ()) > 2 for v in patch.inputs)
    return has_bias and any(_is_from(value, "MatMul") for value in patch.inputs)


@reforms("tall_bias", "Add", EXACT, _is_tall_bias)
def tall_bias(op: Builder, patch: Patch) -> Results:
    """A MatMul and a Sub are not fused into a Gemm, which takes no bias above rank 2."""
    product, bias = sorted(map(patch.required, (0, 1)), key=lambda value: value.is_constant)
    return product - (-bias)


def _scales_mask(patch: Patch) -> bool:
    is_huge = any(v and v.numbers and abs(v.numbers[0]) > _HUGE for v in patch.inputs)
    is_float = patch.fact().dtype in FLOATS
    return is_float and is_huge and any(_is_from(value, "Sub", "Add") for value in patch.inputs)


@reforms("huge_mask", "Mul", EXACT, _scales_mask)
def huge_mask(op: Builder, patch: Patch) -> Results:
    """A Max that changes nothing keeps `(1 - mask) * huge + bias` from being multiplied out."""
    mask, huge = sorted(map(patch.required, (0, 1)), key=lambda value: value.is_constant)
    return op.Max(mask, -math.inf) * huge


def _has_implied_sizes(patch: Patch) -> bool:
    given, sizes = patch.numbers(1), _numbers(patch.outputs[0])
    return given is not None and sizes is not None and 0 not in sizes and given != sizes


@reforms("implied_sizes", "Reshape", EXACT, _has_implied_sizes)
def implied_sizes(op: Builder, patch: Patch) -> Results:
    """A 0 or -1 in the shape becomes the size that it stands for."""
    return op.again(patch, patch.input(), _numbers(patch.outputs[0]), allowzero=None)


def _is_1d(patch: Patch) -> bool:
    return len(patch.fact().shape or ()) == 3 and not patch.needs(1)


@reforms("1d", f"Conv ConvTranspose {POOLS}", EXACT, _is_1d)
def as_2d(op: Builder, patch: Patch) -> Results:
    """A convolution or pool over one axis gets a second, of length 1."""
    changes = {name: [*patch.get(name), size] for name, size in _SPATIAL.items() if patch.get(name)}
    if pads := patch.get("pads"):
        changes["pads"] = [pads[0], 0, pads[1], 0]
    raised = [op.Unsqueeze(value, [3]) for value in patch.inputs[:2] if value]
    return op.Squeeze(op.again(patch, *raised, *patch.inputs[2:], **changes)[0], [3])


@reforms("bias", "Conv ConvTranspose", ROUNDING, lambda patch: patch.input(2))
def bias(op: Builder, patch: Patch) -> Results:
    """It is added afterwards."""
    x, weights, channels = map(patch.required, range(3))
    (result,) = op.again(patch, x, weights)
    return op.Add(result, op.Reshape(channels, [-1] + [1] * (x.rank - 2)))


def _idle_axes(patch: Patch) -> list[int]:
    """The spatial axes that have a stride, though only one window fits."""
    sizes = _numbers(patch.outputs[0])
    if not sizes or not _numbers(patch.input()) or patch.get("auto_pad", b"NOTSET") != b"NOTSET":
        return []
    strides = patch.get("strides", ())
    return [at for at, stride in enumerate(strides) if stride > 1 and sizes[2 + at] == 1]


@reforms("idle_stride", "Conv", EXACT, _idle_axes)
def idle_stride(op: Builder, patch: Patch) -> Results:
    """Where only one window fits, the input is cut to it and the stride is 1."""
    x, strides, kernel = patch.required(), patch.get("strides"), _numbers(patch.input(1))
    count, sizes = len(strides), _numbers(x)
    if kernel is None or sizes is None:
        return None
    pads, dilations = patch.get("pads", [0] * 2 * count), patch.get("dilations", [1] * count)
    for at in _idle_axes(patch):
        reach = (kernel[2 + at] - 1) * dilations[at] + 1 - pads[at]
        if reach <= 0:
            return None
        if reach < sizes[2 + at]:
            x = op.Slice(x, [0], [reach], [2 + at])
        strides[at], pads[count + at] = 1, max(reach - sizes[2 + at], 0)
    return op.again(patch, x, *patch.inputs[1:], strides=strides, pads=pads)


@reforms("default_strides", POOLS, EXACT, lambda patch: not patch.get("strides"))
def default_strides(op: Builder, patch: Patch) -> Results:
    """The strides are written out."""
    return op.again(patch, patch.input(), strides=[1] * len(patch.get("kernel_shape")))


def _filled_parts(patch: Patch) -> list[Value]:
    return [part for part in patch.inputs if part and part.fact.dim(patch.get("axis")) != 0]


@reforms("empty_parts", "Concat", EXACT, lambda p: 0 < len(_filled_parts(p)) < len(p.inputs))
def empty_parts(op: Builder, patch: Patch) -> Results:
    """The inputs that add nothing are left out."""
    parts = _filled_parts(patch)
    return parts[0] if len(parts) == 1 else op.again(patch, *parts)


def _has_far_end(patch: Patch) -> bool:
    is_far = any(_FAR <= end < END for end in patch.numbers(2) or ())
    return is_far and patch.fact(2).dtype == INT64


@reforms("far_end", "Slice", EXACT, _has_far_end)
def far_end(op: Builder, patch: Patch) -> Results:
    """An end of a billion or more is taken for an open one."""
    ends = [END if end >= _FAR else end for end in patch.numbers(2) or ()]
    return op.again(patch, *patch.inputs[:2], ends, *patch.inputs[3:])


def _runs_backwards(patch: Patch) -> bool:
    return min(patch.numbers(4) or [1]) < 0 and _numbers(patch.input()) is not None


@reforms("backwards", "Slice", EXACT, _runs_backwards)
def backwards(op: Builder, patch: Patch) -> Results:
    """A Slice of a static tensor with a negative step becomes a Gather for each axis."""
    x, starts, ends, steps = patch.required(), patch.numbers(1), patch.numbers(2), patch.numbers(4)
    axes = patch.numbers(3) if patch.input(3) else list(range(len(steps or ())))
    if starts is None or ends is None or axes is None or steps is None:
        return None
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        size = x.shape[axis]
        # Before the axis, ONNX clamps a start to 0 and Python to -1. Runtimes differ past its end.
        if not isinstance(size, int) or (step < 0 and (start < -size or end >= size)):
            return None
        x = op.Gather(x, list(range(size)[start:end:step]), axis=axis)
    return x


@reforms("whole_power", "Pow", ROUNDING, lambda patch: patch.numbers(1) in ([2], [3], [4]))
def whole_power(op: Builder, patch: Patch) -> Results:
    """A product, for a runtime whose Pow is wrong below 0."""
    x, exponent = patch.required(), patch.required(1)
    if exponent.rank and exponent.rank > x.rank:
        return None
    return reduce(op.Mul, [x] * int(exponent.fact.first))


def _widens_both_integers(patch: Patch) -> bool:
    shapes, result = list(map(_numbers, patch.inputs)), _numbers(patch.outputs[0])
    if result is None or None in shapes or patch.fact().dtype not in INTEGERS:
        return False
    return all(math.prod(shape or ()) < math.prod(result) for shape in shapes)


@reforms("mutual_broadcast", "Add Div Mul Sub", EXACT, _widens_both_integers)
def mutual_broadcast(op: Builder, patch: Patch) -> Results:
    """Of two integer tensors that are both broadcast, the first is expanded beforehand."""
    return op.again(patch, op.Expand(patch.input(), _numbers(patch.outputs[0])), patch.input(1))


def _has_idle_noop(patch: Patch) -> bool:
    return bool(patch.get("noop_with_empty_axes") and patch.numbers(1))


@reforms("noop_with_empty_axes", " ".join(REDUCTIONS), EXACT, _has_idle_noop)
def noop_with_empty_axes(op: Builder, patch: Patch) -> Results:
    """It is dropped where axes are given."""
    return op.again(patch, *patch.inputs, noop_with_empty_axes=None)


@reforms("no_reduction", "ScatterElements", EXACT, lambda patch: patch.get("reduction") == b"none")
def no_reduction(op: Builder, patch: Patch) -> Results:
    """The default is left out."""
    return op.again(patch, *patch.inputs, reduction=None)


def _has_empty_setting(patch: Patch) -> bool:
    """They can be left out from opset 13 on."""
    return patch.version >= 13 and any(patch.fact(at).shape == (0,) for at in (1, 2))


@reforms("empty_scales", "Resize", EXACT, _has_empty_setting)
def empty_scales(op: Builder, patch: Patch) -> Results:
    """An empty `roi` or `scales` is left out."""
    settings = [None if value and value.fact.shape == (0,) else value for value in patch.inputs[1:]]
    return op.again(patch, patch.input(), *settings)


def _casts_to_bool(patch: Patch) -> bool:
    return patch.get("to") == BOOL and patch.fact().dtype not in (BOOL, 0)


@reforms("cast_to_bool", "Cast", EXACT, _casts_to_bool)
def cast_to_bool(op: Builder, patch: Patch) -> Results:
    """A comparison with 0."""
    return op.Not(op.Equal(patch.input(), 0))


def _casts_data_to_int64(patch: Patch) -> bool:
    result = patch.outputs[0]
    is_data = result is not None and None in (result.fact.value or [None])
    return patch.get("to") == INT64 and is_data and patch.version >= 15  # which brought CastLike


@reforms("int64_data", "Cast", EXACT, _casts_data_to_int64)
def int64_data(op: Builder, patch: Patch) -> Results:
    """A CastLike, for a runtime that takes the result of any Cast to int64 for a size."""
    return op.CastLike(patch.input(), op.const(0, INT64))


def _skips_int32(patch: Patch) -> bool:
    is_to_integer = patch.get("to") in INTEGERS and patch.get("to") != INT32
    return is_to_integer and patch.fact().dtype in (BOOL, *FLOATS)


@reforms("direct_cast", "Cast", EXACT, _skips_int32)
def direct_cast(op: Builder, patch: Patch) -> Results:
    """A Cast to integers goes through int32.

    To a wider type it is of the grade rounding: a runtime that refuses it computes in 32 bits.
    """
    x, dtype = patch.required(), patch.get("to")
    if x.dtype != BOOL and INTEGERS[dtype][1] > INTEGERS[INT32][1]:
        op.loosen(ROUNDING)
        x = op.Sign(x) * op.Floor(op.Abs(x))  # QNN merges the two Casts into one that rounds
    return op.Cast(op.Cast(x, to=INT32), to=dtype)


@reforms("unused_states", "LSTM", EXACT, lambda patch: sum(map(bool, patch.outputs)) < 3)
def unused_states(op: Builder, patch: Patch) -> Results:
    """All three outputs get a name."""
    whole = Patch(op, patch.op_type, "", patch.version, list(patch.inputs), dict(patch.attributes))
    return op.write(whole, [True] * 3)
