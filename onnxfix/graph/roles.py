"""What we know of each operator's inputs beyond their schema."""

from typing import NamedTuple

REDUCTIONS = """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReduceSumSquare""".split()


class Setting(NamedTuple):
    """An input whose values, and not just its shape, decide the shape of the result."""

    rank: int | None = None  # that the checker or onnxruntime insists on
    holds_sizes: bool = False  # one for each axis, as opposed to axes, bounds or scales


_OTHER, _SCALAR, _LIST, _SIZES = Setting(), Setting(0), Setting(1), Setting(1, holds_sizes=True)

# By operator and position.
SETTINGS: dict[str, dict[int, Setting]] = {
    "ConstantOfShape": {0: _SIZES},
    "Range": {0: _SCALAR, 1: _SCALAR, 2: _SCALAR},
    "Slice": {1: _LIST, 2: _LIST, 3: _LIST, 4: _LIST},
    "Resize": {1: _OTHER, 2: _OTHER, 3: Setting(holds_sizes=True)},
    "MelWeightMatrix": {0: _OTHER, 1: _OTHER},
    **{op: {1: _SIZES} for op in ("Reshape", "Expand", "Tile")},
    **{op: {1: _LIST} for op in ("TopK", "Split", "Squeeze", *REDUCTIONS)},
    **{op: {0: _OTHER} for op in ("HannWindow", "HammingWindow", "BlackmanWindow")},
    **{op: {1: _OTHER, 2: _OTHER} for op in ("DFT", "Col2Im")},
    **{op: {1: _OTHER, 3: _OTHER} for op in ("Pad", "STFT")},
    **{
        op: {1: _OTHER}
        for op in "Upsample SplitToSequence Unsqueeze OneHot AffineGrid CenterCropPad".split()
    },
}
