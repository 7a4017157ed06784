"""Building small models, and the outside judges: onnx's checker and onnxruntime."""

import os
import re
import subprocess
import sys
import warnings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from onnx import parser

onnxruntime.set_default_logger_severity(4)


def parse(text):
    """onnx's parser, with the quoted names and node labels that its older releases lack."""
    text = re.sub(r"\[(\w+)\] (\w[\w, ]*= \w+)", r"\2__named__\1", text)
    text = re.sub(
        r'(<ir_version.*?>|<domain.*?>|=\s*"[^"]*")|"([^"]*)"',
        lambda found: found[1] or f"quoted__{found[2].encode().hex()}",
        text,
    )
    model = parser.parse_model(text)
    for body in (*graphs(model.graph), *model.functions):
        for node in body.node:
            node.op_type, _, name = node.op_type.partition("__named__")
            node.MergeFrom(onnx.NodeProto(name=name or None))
            for names in (node.input, node.output):
                names[:] = map(_unquoted, names[:])
    for graph in graphs(model.graph):
        for entry in (*graph.input, *graph.output, *graph.value_info):
            entry.name = _unquoted(entry.name)
            for dim in entry.type.tensor_type.shape.dim:
                if dim.dim_param:
                    dim.dim_param = _unquoted(dim.dim_param)
    return model


def _unquoted(name):
    return bytes.fromhex(name[8:]).decode() if name.startswith("quoted__") else name


def build(text, opset=17, ir=8, domains=None):
    """Parse a graph in ONNX's text syntax; functions may follow it."""
    imports = ", ".join(f'"{d}": {v}' for d, v in {"": opset, **(domains or {})}.items())
    return parse(f"<ir_version: {ir}, opset_import: [{imports}]>\n{text}")


def data(*shape):
    rng = np.random.default_rng([len(shape), *shape])
    return np.asarray(rng.standard_normal(shape), dtype=np.float32)


def copy_of(model):
    return onnx.ModelProto.FromString(model.SerializeToString())


def graphs(body):
    """A graph or function, and all graphs in it."""
    yield body
    for node in body.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def without_annotations(model):
    model = copy_of(model)
    for graph in graphs(model.graph):
        del graph.value_info[:]
        for output in graph.output:
            if output.type.HasField("tensor_type"):
                output.type.tensor_type.ClearField("shape")
    return model


def session(model, optimize=False, log_level=4):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = log_level
    options.intra_op_num_threads = 1
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def run(model, feeds, optimize=False):
    return session(model, optimize).run(None, feeds)


def assert_same(actual, expected, tolerance=0.0):
    assert len(actual) == len(expected)
    for a, b in zip(actual, expected, strict=True):
        if isinstance(b, list):
            assert_same(a, b, tolerance)
            continue
        assert (np.shape(a), np.asarray(a).dtype) == (np.shape(b), np.asarray(b).dtype)
        if tolerance and np.asarray(b).dtype.kind == "f":
            np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(a, b)


def assert_valid(model):
    onnx.checker.check_model(model, full_check=True)


def is_valid(model):
    try:
        assert_valid(model)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def dims_of(entry):
    tensor = entry.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return [(kind := d.WhichOneof("value")) and getattr(d, kind) for d in tensor.shape.dim]


def declared_dims(model):
    return {
        entry.name: dims_of(entry)
        for graph in graphs(model.graph)
        for entry in (*graph.value_info, *graph.output, *graph.input)
    }


def real_shapes(model, runs):
    """For each set of inputs, the shape that onnxruntime gives each tensor of the main graph."""
    probe = without_annotations(model)
    del probe.graph.output[:]
    for node in probe.graph.node:
        probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output if name)
    runner = session(probe)
    names = [output.name for output in probe.graph.output]
    return [
        {
            name: a.shape
            for name, a in zip(names, runner.run(None, feeds), strict=True)
            if hasattr(a, "shape")
        }
        for feeds in runs
    ]


def input_sizes(model, feeds):
    """The size that each of the inputs' dim names has in these feeds."""
    return {
        dim: size
        for entry in model.graph.input
        if entry.name in feeds
        for dim, size in zip(dims_of(entry) or (), np.shape(feeds[entry.name]), strict=False)
        if isinstance(dim, str)
    }


def value_of(dim, sizes):
    """A declared dim as a number, or None if it is not a formula over the inputs' names."""
    if not isinstance(dim, str):
        return dim
    if dim in sizes:
        return sizes[dim]
    try:
        return eval(dim, {"__builtins__": {"min": min, "max": max}}, sizes)
    except (NameError, SyntaxError):
        return None


def false_claims(model, runs, shapes=None):
    """The declarations that onnxruntime's real shapes refute."""
    claims, found = declared_dims(model), []
    for feeds, real in zip(runs, shapes or real_shapes(model, runs), strict=True):
        sizes, others = input_sizes(model, feeds), {}
        for name, shape in real.items():
            dims = claims.get(name)
            if dims is not None and (
                len(dims) != len(shape)
                or any(
                    size
                    != (
                        others.setdefault(dim, size)
                        if (value := value_of(dim, sizes)) is None
                        else value
                    )
                    for dim, size in zip(dims, shape, strict=True)
                    if dim is not None
                )
            ):
                found.append((name, dims, shape))
    return found


def command(*arguments, **options):
    """The installed command, in a process of its own."""
    line = [sys.executable, "-m", "onnxfix", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, **options)


def node_tests():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return collect_testcases(None)
