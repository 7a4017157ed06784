"""The operators in which onnxruntime saves a fully optimized model, with channels in blocks."""

from functools import partial

from onnxfix.shapes.call import Call, UnprovenError
from onnxfix.shapes.facts import Fact
from onnxfix.shapes.ops.contrib import WINDOW
from onnxfix.shapes.ops.windows import convolved_space, pool_shape
from onnxfix.shapes.rules import infers

blocked = partial(infers, domain="com.microsoft.nchwc")


@blocked("ReorderInput", "channels_last", 1)
def reorder_input(call: Call) -> Fact:
    batch, *rest = call.shape(least=3)
    space = rest[:-1] if call.get("channels_last", 0) else rest[1:]
    # The channels are padded to a block whose size depends on the processor.
    return Fact((batch, call.fresh(), *space), None, call.x.dtype)


@blocked("ReorderOutput", "channels channels_last", 1)
def reorder_output(call: Call) -> Fact:
    (batch, _, *space), channels = call.shape(least=3), call.positive("channels")
    shape = (batch, *space, channels) if call.get("channels_last", 0) else (batch, channels, *space)
    return Fact(shape, None, call.x.dtype)


@blocked("Conv", f"{WINDOW} activation activation_params group", 4)
def conv(call: Call) -> Fact:
    filters, _, *kernel = call.shape(1, least=3)
    space = convolved_space(call, kernel)
    return Fact((call.shape()[0], filters, *space), None, call.x.dtype)


@blocked(
    "AveragePool GlobalAveragePool GlobalMaxPool MaxPool",
    f"{WINDOW} ceil_mode count_include_pad storage_order",
    1,
)
def pool(call: Call) -> Fact:
    return Fact(pool_shape(call), None, call.x.dtype)


@blocked("Upsample", "coordinate_transformation_mode mode scales", 1)
def upsample(call: Call) -> Fact:
    shape, scales = call.shape(), call.get("scales", [])
    if [type(scale) for scale in scales] != [int] * len(shape):
        raise UnprovenError
    dims = [dim * scale for dim, scale in zip(shape, scales, strict=True)]
    return Fact(tuple(dims), None, call.x.dtype)
