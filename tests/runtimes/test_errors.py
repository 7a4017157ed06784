"""Each row of docs/errors.md: the runtime gives that message, and after the cure it runs right."""

import re
from pathlib import Path
from typing import NamedTuple

import examples
import numpy as np
import onnx
import pytest
import runtimes
import zoo
from judges import build, data, dims_of, run, session, without_annotations

import onnxfix

PAGE = (Path(__file__).parents[2] / "docs" / "errors.md").read_text()
CHECKER, CURRENT, OLD = "checker", "onnxruntime", runtimes.OLD_ONNXRUNTIME


class Scene(NamedTuple):
    runtime: str
    model: object  # or the name of a rule's example, or of a model of the zoo
    flags: str = ""
    feed: dict | None = None  # where it does not follow from the declared inputs


def node(text, x="2,4", y="2,4", opset=18, ir=8, stored=""):
    return build(
        f"g (float[{x}] x) => (float[{y}] y) {stored and f'<{stored}>'} {{ {text} }}", opset, ir
    )


def split(length, count, attributes, opset=18):
    names = [f"y{at}" for at in range(count)]
    results = ", ".join(f"float[2,?] {name}" for name in names)
    body = f"{', '.join(names)} = Split<axis=1{attributes}>(x)"
    return build(f"g (float[2,{length}] x) => ({results}) {{ {body} }}", opset)


STALE_BUFFER = node("a = Relu(x) b = Neg(a) c = Concat<axis=0>(b, b) d = Neg(c) y = Abs(d)", "N,4", "?,4", stored="float[N,4] a, float[N,4] c, float[N,4] d")  # fmt: skip
RESHAPE = build("g (float[2,4] x, int64[2] s) => (float[?,?] y) { y = Reshape(x, s) }")
RESHAPE_FEED = {"x": data(2, 4), "s": np.array([4, 2])}
QUANTIZE = node("q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)", opset=28, ir=13, stored="float s = {0.1}, uint8 z = {0}")  # fmt: skip
HALF = build("g (float16[2] x) => (float16[2] y) <float16 a> { a = Cast<to=1>(x) y = Add(a, x) }")
THREE_ROWS = {"x": data(3, 4)}

SCENES = {
    "Neither 'split' input nor 'num_outputs' attribute has been given": Scene(CHECKER, split(4, 2, "")),
    "Unrecognized attribute: split for operator Split": Scene(CHECKER, "split-form"),
    "Unrecognized attribute: axes for operator ReduceMean": Scene(CHECKER, "node-form"),
    "input 1 is marked single but has an empty string": Scene(CHECKER, node('y = Resize(x, , scales)', y="2,8", opset=11, stored="float[2] scales = {1,2}")),
    "Type 'tensor(int32)' of input parameter ... is invalid": Scene(CURRENT, "index-type"),
    "Inferred shape and existing shape differ in rank": Scene(CHECKER, "shape-rank"),
    "Expected shape from model of ... does not match actual shape": Scene(CURRENT, node("y = Relu(x)", "N,4", "1,4")),
    "Negative dimension value": Scene(CHECKER, node("y = Concat<axis=0>(x, x)", "-1,4", "?,4")),
    "Field 'shape' of 'type' is required but missing": Scene(CHECKER, "missing-shape"),
    "Inferred elem type differs from existing elem type": Scene(CHECKER, "stale-type"),
    "Type parameter (T) of Optype ... bound to different types": Scene(CURRENT, "float16-cast", "--unsafe-fixes"),
    "Type (tensor(float16)) of output arg ... does not match expected type (tensor(float))": Scene(CURRENT, HALF, "--unsafe-fixes"),
    "Nodes in a graph must be topologically sorted": Scene(CHECKER, "node-order"),
    "two nodes with same node name": Scene(CURRENT, "node-name"),
    "must be in single static assignment (SSA) form": Scene(CHECKER, "shadowed-name"),
    "is an outer scope value being returned directly": Scene(CURRENT, "outer-value-output"),
    "No opset import for domain": Scene(CHECKER, "opset-import"),
    "in initializer but not in graph input": Scene(CHECKER, "ir-version"),
    "Cannot parse data from external tensors": Scene(CHECKER, "external-constant"),
    "appears in graph inputs and will not be treated as constant": Scene(CURRENT, "initializer-input", "--unsafe-fixes", THREE_ROWS),
    "Unsupported model IR version": Scene(OLD, "ir-limit", f"--target {OLD}"),
    "Current official support for domain ... is till opset": Scene(OLD, node("y = Relu(x)", opset=22), f"--target {OLD}"),
    "Could not find an implementation for": Scene(CURRENT, QUANTIZE, "--target onnxruntime"),
    "No Op registered for Gelu with domain_version of 17": Scene(CURRENT, node("y = Gelu(x)", opset=17), "--opset 20"),
    "Cannot split using values in 'split' attribute": Scene(OLD, split(6, 4, ", num_outputs=4")),
    "Got invalid dimensions for input": Scene(CURRENT, "input-shape", "--input-shape x=N,4", THREE_ROWS),
    "Shape mismatch attempting to re-use buffer": Scene(CURRENT, STALE_BUFFER),
    "The input tensor cannot be reshaped to the requested shape": Scene(CURRENT, node("y = Reshape(x, s)", "N,4", "N,2,2", stored="int64[3] s = {1,2,2}"), "--dynamic-batch"),
    "The split number is invalid": Scene("openvino", split(6, 4, ", num_outputs=4")),
    "the model input ... and the tensor ... are incompatible": Scene("openvino", node("y = Relu(x)", "-2,4", "-2,4"), "", THREE_ROWS),
    "No conversion rule found for operations": Scene("openvino", "skl_pca_knn", "--target openvino"),
    "doesn't support If operation with dynamic rank": Scene("openvino", "optimum_t5_decoder_merged", "--target openvino --input-value use_cache_branch=false"),
    "Source node without a determined fact": Scene("tract", "dim-name", "--target tract"),
    "shape input is variable": Scene("tract", "reshape-target", "--target tract"),
    "in output_facts invocation for If": Scene("tract", "constant-if", "--target tract"),
    "Can not compute a shape with square of symbols": Scene("tract", node("y = Flatten<axis=2>(x)", "N,M,4", "?,4"), "--target tract --dim N=3 --dim M=3"),
    "Unimplemented": Scene("tract", node("y = ReverseSequence(x, n)", stored="int64[4] n = {1,2,2,1}"), "--target tract"),
    "Cannot get shape": Scene("qnn", node("y = Relu(x)", "N,4", "N,4"), "--target qnn --dim N=3"),
    "are not supported by QNN EP": Scene("qnn", node("y = Trilu(x)"), "--target qnn"),
    "cannot be loaded by the DNN engine. Unsupported operations": Scene("opencv", node("y = MeanVarianceNormalization<axes=[1]>(x)"), "--target opencv"),
    "These Op Not Support": Scene("mnn", node("y = Mish(x)"), "--target mnn"),
    "The following operators are not supported for frontend ONNX": Scene("tvm", node("y = Celu(x)"), "--target tvm"),
    "Reshape requires the input new shape to be Shape": Scene("tvm", RESHAPE, "--target tvm --input-value s=[4,2]", RESHAPE_FEED),
    "failed to legalize operation 'torch.operator'": Scene("iree", node("y = Softmax(x)", opset=11), "--target iree"),
}  # fmt: skip


def load(scene, folder):
    """The model's path, and a feed."""
    path = folder / "in.onnx"
    if isinstance(scene.model, str) and scene.model in zoo.ZOO:
        return zoo.model(scene.model), zoo.feeds(scene.model)[0]
    if isinstance(scene.model, str):
        examples.save(scene.model, examples.model(scene.model), path)
    else:
        onnx.save(scene.model, path)
    feed = {}
    for entry in onnx.load(path).graph.input:
        shape = [dim if isinstance(dim, int) else 3 for dim in dims_of(entry) or ()]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(entry.type.tensor_type.elem_type)
        feed[entry.name] = data(*(abs(size) for size in shape)).astype(dtype)
    return path, scene.feed or feed


def complaint(runtime, path, feed, capfd):
    """The error, or a warning of onnxruntime. Empty if there is none."""
    if runtime not in (CHECKER, CURRENT):
        result = runtimes.run(runtime, onnx.load(path), feed)
        return result if isinstance(result, str) else ""
    try:
        if runtime == CHECKER:
            onnx.checker.check_model(path, full_check=True)
        else:
            session(path, optimize=True, log_level=2).run(None, feed)
    except Exception as error:
        return str(error)
    return capfd.readouterr().err


@pytest.mark.parametrize("message", SCENES)
def test_the_message_comes_and_the_cure_works(message, tmp_path, capfd):
    scene, cured = SCENES[message], tmp_path / "out.onnx"
    path, feed = load(scene, tmp_path)
    pattern = ".*".join(map(re.escape, message.split(" ... ")))
    assert re.search(pattern, complaint(scene.runtime, path, feed, capfd), re.DOTALL)

    result = onnxfix.fix_file(path, cured, **examples.keywords(scene.flags))
    assert result.ok, result.findings
    model = onnx.load(cured)
    kept = {entry.name: feed[entry.name] for entry in model.graph.input}
    capfd.readouterr()
    assert not complaint(scene.runtime, cured, kept, capfd)
    if scene.runtime not in (CHECKER, CURRENT):
        expected = run(without_annotations(onnx.load(path)), feed)
        assert runtimes.problem(scene.runtime, model, kept, expected) is None


def test_every_row_that_can_run_here_has_a_scene():
    rows = [line for line in PAGE.splitlines() if line.startswith("| `") and "not run" not in line]
    assert sorted(row.split("`")[1] for row in rows) == sorted(SCENES)
