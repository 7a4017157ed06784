"""What no repair has cured."""

from onnxfix.fixers.verdicts import validity

RULES = (validity.tensor_data, validity.contradiction, validity.onnx_checker)
