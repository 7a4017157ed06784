"""What the onnxruntime on the path has, as JSON. It needs only that package, in any release.

Its input is a pickled dict of models; the names of those that load are part of the output.
"""

import json
import os
import pickle
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as registry

onnxruntime.set_default_logger_severity(4)


def loads(model):
    try:
        onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    except Exception:
        return False
    return True


def name(domain, op):
    return f"{domain}.{op}" if domain else op


kernels = [
    [name(kernel.domain, kernel.op_name), *kernel.version_range, kernel.type_constraints]
    for kernel in registry.get_all_opkernel_def()
    if kernel.provider == "CPUExecutionProvider"
]
schemas = {
    name(schema.domain, schema.name): {
        "attributes": list(schema.attributes),
        "inputs": [formal.typeStr for formal in schema.inputs],
        "outputs": [formal.typeStr for formal in schema.outputs],
    }
    for schema in registry.get_all_operator_schema()
    if schema.domain == "com.microsoft"
}
loaded = [key for key, model in pickle.load(sys.stdin.buffer).items() if loads(model)]
json.dump({"kernels": kernels, "schemas": schemas, "loaded": loaded}, sys.stdout)
