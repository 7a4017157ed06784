"""The example of each rule in `models/`, with its options."""

import json
import re
import shlex
from pathlib import Path

import onnx
from judges import parse
from onnx import numpy_helper

MODELS = Path(__file__).parents[2] / "models"


def flags(rule):
    found = re.search(r"^# options: (.*)", (MODELS / f"{rule}.onnxtxt").read_text(), re.MULTILINE)
    return found[1] if found else ""


def keywords(text):
    """The library's keywords for the command's flags."""
    options, words = {}, iter(shlex.split(text))
    for word in words:
        key = word.removeprefix("--").replace("-", "_")
        if key in ("dim", "input_shape"):
            name, _, value = next(words).rpartition("=")
            options.setdefault(f"{key}s", {})[name] = value if key == "dim" else value.split(",")
        elif key == "input_value":
            name, _, value = next(words).partition("=")
            options.setdefault("input_values", {})[name] = json.loads(value)
        elif key in ("target", "split", "opset", "lower"):
            options[key] = int(next(words)) if key == "opset" else next(words)
        else:
            options[key] = True
    return options


def model(rule):
    """With the faults that the text syntax cannot express."""
    proto = parse((MODELS / f"{rule}.onnxtxt").read_text())
    if rule == "invalid-text":
        return onnx.load_from_string(proto.SerializeToString().replace(b"cafe", b"caf\xe9"))
    if rule == "graph-name":
        proto.graph.name = ""
    if rule == "tensor-data":
        weight = onnx.TensorProto(name="w", data_type=1, dims=[400], raw_data=bytes(1200))
        proto.graph.initializer[0].CopyFrom(weight)
    return proto


def save(rule, proto, path):
    if rule != "external-constant":
        onnx.save(proto, path)
        return
    for tensor in proto.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
    onnx.save(proto, path, save_as_external_data=True, size_threshold=0, location="weights.data")
