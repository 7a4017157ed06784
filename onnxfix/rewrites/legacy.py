"""What opsets 1 to 6 said in their own way."""

from __future__ import annotations

from collections.abc import Callable

from onnx import TensorProto

from onnxfix.graph.patch import MisfitError, Patch

BROADCASTING = "Add And Div Equal Greater Less Mul Or Pow Sub Xor".split()


def align_broadcast(patch: Patch) -> list[str]:
    """`axis` put the second input at that axis of the first, not at its end."""
    if patch.version < 7 or not {"axis", "broadcast"} & patch.attributes.keys():
        return []
    axis, broadcasts = patch.get("axis"), patch.get("broadcast")
    for name in ("axis", "broadcast"):
        patch.attributes.pop(name, None)
    if axis is None or not broadcasts:
        return ["drop broadcast, which goes without saying"]
    a, b = patch.required(0), patch.required(1)
    trailing = a.rank - axis % max(a.rank, 1) - b.rank
    if trailing < 0 and set(b.shape) != {1}:
        raise MisfitError(f"{b.label} does not fit into {a.label} from axis {axis} on")
    if trailing > 0 and b.rank:
        patch.inputs[1] = patch.builder.Unsqueeze(b, list(range(b.rank, b.rank + trailing)))
    return [f"align {b.label} at axis {axis} by its shape"]


def _explicit_broadcast(patch: Patch, up: bool) -> None:
    if not up and patch.required(0).shape != patch.required(1).shape:
        raise MisfitError("it broadcasts, which needs opset 7; add --opset 11")


def _inference_only(patch: Patch, up: bool) -> None:
    """Runtimes go by the outputs, since exporters left is_test at its default of 0."""
    patch.attributes.pop("is_test", None)


def _cast(patch: Patch, up: bool) -> None:
    to = patch.get("to")
    if not up:
        patch.attributes["to"] = TensorProto.DataType.Name(to).encode()
    elif isinstance(to, bytes):
        names = dict(TensorProto.DataType.items())
        if (dtype := names.get(to.decode(errors="replace").upper())) is None:
            raise MisfitError(f"there is no type {to!r}")
        patch.attributes["to"] = dtype


def _prelu(patch: Patch, up: bool) -> None:
    """A list of slopes had one for each channel."""
    x, slope = patch.required(0), patch.required(1)
    if up and slope.rank == 1 and x.rank > 2 and slope.shape[0] == x.shape[1]:
        patch.inputs[1] = patch.builder.Unsqueeze(slope, list(range(1, x.rank - 1)))


def _upsample(patch: Patch, up: bool) -> None:
    if up and "scales" not in patch.attributes:
        names = "height_scale", "width_scale"
        patch.attributes["scales"] = [1.0, 1.0, *(float(patch.get(name, 1)) for name in names)]
        for name in names:
            patch.attributes.pop(name, None)


def _tile(patch: Patch, up: bool) -> None:
    """It repeated along one axis."""
    count, axis = patch.numbers(1), patch.numbers(2)
    if up and count and axis:
        repeats = [1] * patch.required().rank
        repeats[int(axis[0])] = int(count[0])
        patch.inputs[1:] = [patch.builder.const(repeats)]


def _renamed(old: str, new: str) -> Callable[[Patch, bool], None]:
    def step(patch: Patch, up: bool) -> None:
        if up and old in patch.attributes:
            patch.attributes[new] = patch.attributes.pop(old)

    return step


def _defaults(**old: float) -> Callable[[Patch, bool], None]:
    def step(patch: Patch, up: bool) -> None:
        if up:
            patch.attributes = old | patch.attributes

    return step


# By operator, and the opset that changed it.
STEPS: dict[str, dict[int, Callable[[Patch, bool], None]]] = {
    **{op: {7: _explicit_broadcast} for op in BROADCASTING},
    "BatchNormalization": {7: _inference_only},
    "Cast": {6: _cast},
    "Concat": {4: _defaults(axis=1)},
    "Dropout": {7: _inference_only},
    "Pad": {2: _renamed("paddings", "pads")},
    "PRelu": {7: _prelu},
    "Selu": {6: _defaults(alpha=1.6732, gamma=1.0507)},
    "Tile": {6: _tile},
    "Upsample": {7: _upsample},
}
