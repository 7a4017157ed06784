"""Activations."""

import math

from onnxfix.graph.patch import Value
from onnxfix.rewrites.builder import Builder
from onnxfix.rewrites.lowering import ROUNDING, lowers


@lowers("Gelu", ROUNDING)
def gelu(op: Builder, x: Value, *, approximate: str = "none") -> Value:
    if approximate == "tanh":
        curve = op.Tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi))
    else:
        curve = op.Erf(x / math.sqrt(2))
    return x * (curve + 1) * 0.5  # OpenCV crashes on the order of ONNX's own definition
