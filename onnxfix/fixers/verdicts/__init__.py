"""What no repair has cured."""

from onnxfix.fixers.verdicts import checker, contrib, damage

RULES = (contrib.needs_onnxruntime, contrib.contrib_form, damage.tensor_data, damage.contradiction)
CHECKER = (checker.onnx_checker,)
