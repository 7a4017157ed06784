"""What no repair has cured."""

from onnxfix.fixers.verdicts import validity

RULES = (
    validity.needs_onnxruntime,
    validity.contrib_form,
    validity.tensor_data,
    validity.contradiction,
)
CHECKER = (validity.onnx_checker,)
