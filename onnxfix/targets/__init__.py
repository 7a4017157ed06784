"""What each runtime takes, as files of data. Only a run with a target reads any."""

from __future__ import annotations

from onnxfix.targets.target import Target

__all__ = ["NEWEST_ONNXRUNTIME", "TARGETS", "Target", "find_target"]

TARGETS = ("openvino", "tract", "qnn", "opencv", "mnn", "tvm", "iree", "tensorrt", "cann")
NEWEST_ONNXRUNTIME = (14, 28, 5)  # its IR version, opset and ai.onnx.ml opset


def find_target(name: str | None) -> Target:
    """By a runtime's name, or by the path of a user's file."""
    if name is None:
        return Target()
    from onnxfix.targets.reading import read_target

    return read_target(name)
