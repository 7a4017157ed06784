"""Repair ONNX models so that runtimes accept them, without changing what they compute."""

from onnxfix.api import check, check_inputs, fix, fix_file, fix_many
from onnxfix.errors import ModelError, OnnxFixError, UsageError, WriteError
from onnxfix.findings import Finding, Result, Verification

__version__ = "0.2.0"
__all__ = [
    "Finding",
    "ModelError",
    "OnnxFixError",
    "Result",
    "UsageError",
    "Verification",
    "WriteError",
    "check",
    "check_inputs",
    "fix",
    "fix_file",
    "fix_many",
]
