"""Nodes that ONNX's node tests lack. onnxruntime gives the expected arrays.

A case is "opset: graph" in ONNX's text syntax, and the arrays for the inputs that are not random.
"""

import numpy as np
from judges import build, dims_of
from lowered import judged_by_onnxruntime
from onnx import helper

EXTREMES = [-np.inf, -1e30, -200, -20, -1, -0.0, 0, 1e-20, 0.5, 20, 200, 1e30, np.inf, np.nan]


def node(text, **feeds):
    return text, feeds


CASES = {
    "Gelu": [node("20: (float[2,3] x) => (float[2,3] y) { y = Gelu(x) }")],
}


def own_cases(op):
    return [_case(text, feeds) for text, feeds in CASES.get(op, ())]


def _case(text, given):
    opset, graph = text.split(": ", 1)
    domains = {"ai.onnx.ml": 1} if "ai.onnx.ml" in graph else {}
    model = build(f"g {graph}", int(opset), 10, domains)
    rng, feeds = np.random.default_rng(0), {}
    for entry in model.graph.input:
        dtype = helper.tensor_dtype_to_np_dtype(entry.type.tensor_type.elem_type)
        values = given.get(entry.name, rng.standard_normal(dims_of(entry)) * 3)
        values = np.asarray(values) > 0 if dtype == np.bool_ else np.asarray(values)
        feeds[entry.name] = np.resize(values, dims_of(entry)).astype(dtype)
    return judged_by_onnxruntime(text, model, feeds)
