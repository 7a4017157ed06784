"""Attributes that take one of a few values."""

from __future__ import annotations

from typing import Any

from onnxfix.graph.index import Node
from onnxfix.graph.patch import MisfitError, Patch

_PADDING = {"auto_pad": ["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", ""]}
_DIRECTION = {"direction": ["forward", "reverse", "bidirectional"]}
_INTERPOLATION = {"mode": ["nearest", "linear", "cubic"]}
_COORDINATES = """half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric
    tf_half_pixel_for_nn tf_crop_and_resize""".split()
_RNN_ACTIVATIONS = """Relu Tanh Sigmoid Affine LeakyRelu ThresholdedRelu ScaledTanh HardSigmoid Elu
    Softsign Softplus""".split()

# Only those where onnxruntime refuses any other value. Where it takes one for the default, or in
# any letter case, the model runs as it is.
CHOICES: dict[str, dict[str, list[Any]]] = {
    **dict.fromkeys("Conv ConvInteger ConvTranspose QLinearConv".split(), _PADDING),
    **dict.fromkeys("AveragePool LpPool MaxPool".split(), _PADDING),
    "BitShift": {"direction": ["LEFT", "RIGHT"]},
    "DepthToSpace": {"mode": ["DCR", "CRD"]},
    "Gelu": {"approximate": ["none", "tanh"]},
    "GridSample": {
        "mode": ["nearest", "linear", "cubic", "bilinear", "bicubic"],
        "padding_mode": ["zeros", "border", "reflection"],
    },
    "GRU": _DIRECTION,
    "LSTM": _DIRECTION,
    "RNN": _DIRECTION | {"activations": _RNN_ACTIVATIONS},
    "LpNormalization": {"p": [1, 2]},
    "Pad": {"mode": ["constant", "reflect", "edge", "wrap"]},
    "Resize": _INTERPOLATION
    | {
        "coordinate_transformation_mode": _COORDINATES,
        "nearest_mode": ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil", ""],
        "keep_aspect_ratio_policy": ["stretch", "not_larger", "not_smaller"],
    },
    "ReverseSequence": {"batch_axis": [0, 1], "time_axis": [0, 1]},
    "Scan": {"scan_input_directions": [0, 1], "scan_output_directions": [0, 1]},
    "Upsample": _INTERPOLATION,
}
# Values of an attribute that came later than the attribute, and the opset that brought each.
_FIRST_OPSET = {
    ("Pad", "mode", b"wrap"): 19,
    ("Resize", "mode", b"cubic"): 11,
    ("Resize", "coordinate_transformation_mode", b"half_pixel_symmetric"): 19,
} | {
    (op, "reduction", value): first
    for op in ("ScatterND", "ScatterElements")
    for value, first in ((b"max", 18), (b"min", 18), (b"mean", 29))
}
# As earlier opsets and the frameworks say it.
_OTHER_WORDS = {
    "bilinear": "linear",
    "trilinear": "linear",
    "bicubic": "cubic",
    "same": "SAME_UPPER",
    "replicate": "edge",
    "circular": "wrap",
}


def misspelled(node: Node | Patch) -> list[str]:
    """The attributes whose value is none of their choices."""
    names = [
        name
        for name, choices in CHOICES.get(node.op, {}).items()
        if any(item not in choices for item in _items(node.get(name)))
    ]
    if "nearest_mode" in names and node.get("mode") in (b"linear", b"cubic"):
        names.remove("nearest_mode")  # nothing reads it
    return names


def respell(patch: Patch) -> list[str]:
    """Returns what it did, in words."""
    steps = []
    for name in misspelled(patch):
        choices, old = CHOICES[patch.op][name], patch.get(name)
        new = [_meant(name, item, choices) for item in _items(old)]
        encoded = [item.encode() if isinstance(item, str) else item for item in new]
        patch.attributes[name] = encoded if isinstance(old, list) else encoded[0]
        steps.append(f"spell {name} as {', '.join(map(str, new))}")
    return steps


def require_known_values(patch: Patch, old: int) -> None:
    """For a node that comes from the opset `old`."""
    for (op, name, value), first in _FIRST_OPSET.items():
        if op != patch.op or patch.version >= first:
            continue
        if old >= first and name in patch.references:
            patch.require_own_attributes()
        if patch.get(name) == value:
            raise MisfitError(f"{name}={value.decode()} needs opset {first}")


def _items(value: Any) -> list[Any]:
    if value is None:
        return []
    items = value if isinstance(value, list) else [value]
    return [item.decode(errors="replace") if isinstance(item, bytes) else item for item in items]


def _meant(name: str, item: Any, choices: list[Any]) -> Any:
    word = str(item).lower()
    meant = {str(choice).lower(): choice for choice in choices}.get(word, _OTHER_WORDS.get(word))
    if meant not in choices:
        listed = ", ".join(str(choice) for choice in choices if choice != "")
        raise MisfitError(f"{name} is {item!r}, and has to be one of {listed}")
    return meant
