"""One harness holds every rule to the same promises, on its example in `models/`."""

import math

import examples
import make_docs
import numpy as np
import onnx
import pytest
from judges import assert_same, assert_valid, data, dims_of, graphs, run, without_annotations
from nesting import nested
from onnx import helper

import onnxfix
from onnxfix.fixers import RULES

ONLY_REPORT = {
    "hard-coded-batch",
    "any-rank-input",
    "dynamic-size",
    "tensor-data",
    "needs-onnxruntime",
    "contrib-form",
    "contradiction",
    "onnx-checker",
}
# These are about the header, the model's own inputs and outputs, or the file.
ONLY_IN_THE_GRAPH = {
    *("invalid-text", "unused-import", "ir-version", "initializer-input", "function-opset"),
    *("dynamic-batch", "external-constant", "missing-shape", "forced-dim", "cut-input"),
    *("duplicate-input", "initializer-shape", "rejected-shape", "free-axis"),
}
REPLACE_NODES = {"constant-if", "lower", "fold", "target"}
NOT_IN_FUNCTIONS = {"duplicate-initializer", "unused-initializer", "graph-name"}
PLACED = [
    (rule, place)
    for rule in RULES
    if rule not in ONLY_REPORT
    for place in (["graph"] if rule in ONLY_IN_THE_GRAPH else ["graph", "if", "loop", "function"])
    if place != "function" or rule not in NOT_IN_FUNCTIONS
]
# What the examples that do not run as they are were meant to compute.
MEANT = {
    "shadowed-name": lambda x, c: [np.maximum(-np.exp(x), 0) if c else -np.exp(x)],
    "duplicate-value": lambda x: [np.exp(x)],
    "duplicate-initializer": lambda x: [x * 2],
    "outer-value-output": lambda x, c: [-np.exp(x) if c else np.exp(x)],
    "opset-import": lambda x: [x * (1 + np.vectorize(math.erf, "f")(x / 2**0.5)) / 2],
    "unused-import": lambda x: [np.maximum(x, 0)],
    "invalid-text": lambda x: [-np.maximum(x, 0)],
    "input-shape": lambda x: [np.maximum(x, 0)],
    "empty-chunk": lambda x: np.split(x, 3, axis=1),
    "index-type": lambda x: [x.reshape(-1, 2, 2)],
    "float16-cast": lambda x, w: [x.astype(np.float16) * w],
    "function-opset": lambda x: [x.mean(1, keepdims=True)],
    "node-form": lambda x: [x.mean(1, keepdims=True)],
    "split-form": lambda x: [x[:, :2], x[:, 2:]],
    "dynamic-batch": lambda x: [x.reshape(-1, 6)],
    "node-name": lambda x: [-np.exp(x)],
    "lower": lambda x: [x * (1 + np.vectorize(math.erf, "f")(x / 2**0.5)) / 2],
    "input-value": lambda x: [x * 2],
    "cut-input": lambda x: [np.maximum(x, 0)],
    "branch-input": lambda x, c: [-x if c else np.exp(x)],
    "operator-domain": lambda x: [x / (1 + np.exp(-1.702 * x))],
    "unknown-attribute": lambda x: [np.maximum(x, 0)],
    "element-type": lambda x: [x.cumsum(1, np.float32)],
    "duplicate-input": lambda x: [np.maximum(x, 0)],
    "initializer-shape": lambda x: [x * np.float32([2, 3])],
    "free-axis": lambda x: [x.reshape(1, -1, 2, 3)],
    "stale-type": lambda x: [x.argmax(1)],
}
UNKNOWN_FIELD = b"\xc2\x3e\x05newer"  # field 1000


def feeds_for(model, size):
    feeds, stored = {}, {tensor.name for tensor in model.graph.initializer}
    for entry in (entry for entry in model.graph.input if entry.name not in stored):
        shape = [dim if isinstance(dim, int) else size for dim in dims_of(entry)]
        dtype = helper.tensor_dtype_to_np_dtype(entry.type.tensor_type.elem_type)
        feeds[entry.name] = (
            np.full(shape, size % 2, bool) if dtype.kind == "b" else data(*shape).astype(dtype)
        )
    return feeds


def decorate(model):
    model.doc_string, model.graph.doc_string, model.producer_name = "model", "graph", "producer"
    model.metadata_props.add(key="license", value="MIT")
    model.graph.output[0].type.denotation = "TENSOR"
    for message in (model, model.graph, *model.graph.input[:1], model.graph.output[0]):
        message.MergeFromString(UNKNOWN_FIELD)
    for body in (*graphs(model.graph), *model.functions):
        for node in body.node:
            if node.op_type not in (
                "If",
                "Shape",
                "Equal",
                "Constant",
                "Identity",
                "Cast",
                "Concat",
            ):
                node.doc_string = "keep this"
                node.MergeFromString(UNKNOWN_FIELD)
    return model


def untouched(model, inputs):
    return (
        (model.doc_string, model.graph.doc_string, model.producer_name, list(model.metadata_props)),
        model.graph.output[0].type.denotation,
        [output.name for output in model.graph.output],
        [
            UNKNOWN_FIELD in m.SerializeToString()
            for m in (*model.graph.input[:inputs], model.graph.output[0])
        ],
        model.SerializeToString().endswith(UNKNOWN_FIELD),
    )


@pytest.mark.parametrize(("rule", "place"), PLACED)
def test_repair_keeps_the_promises(rule, place, tmp_path):
    options = examples.keywords(examples.flags(rule))
    model = decorate(nested(examples.model(rule), place))
    source, output, again = (tmp_path / f"{name}.onnx" for name in ("in", "out", "again"))
    examples.save(rule, model, source)

    result = onnxfix.fix_file(source, output, **options)
    assert result.ok, result.findings
    assert any(finding.rule == rule and finding.fixed for finding in result.findings)
    assert_valid(output)
    repaired = onnx.load(output)
    inputs = min(len(model.graph.input), 1)
    assert untouched(repaired, inputs) == untouched(model, inputs)
    if REPLACE_NODES.isdisjoint(finding.rule for finding in result.findings):
        for mark in (b"keep this", UNKNOWN_FIELD):
            assert output.read_bytes().count(mark) == source.read_bytes().count(mark)

    for size in (2, 5):
        feeds = feeds_for(repaired, size)
        if rule in MEANT:
            expected = MEANT[rule](**feeds)
        else:
            original = without_annotations(examples.model(rule))
            expected = run(original, feeds)
        assert_same(run(repaired, feeds), expected, 1e-3 if rule in MEANT else 0)
        assert_same(run(repaired, feeds, optimize=True), expected, 1e-3)

    options.pop("dims", None), options.pop("input_values", None)
    assert onnxfix.fix_file(output, again, **options).status == "clean"
    assert again.read_bytes() == output.read_bytes()


@pytest.mark.parametrize("rule", sorted(ONLY_REPORT))
def test_what_cannot_be_repaired_is_reported(rule, tmp_path):
    examples.save(rule, examples.model(rule), tmp_path / "in.onnx")
    options = examples.keywords(examples.flags(rule))
    result = onnxfix.fix_file(tmp_path / "in.onnx", tmp_path / "out.onnx", **options)
    assert [finding.rule for finding in result.findings if not finding.fixed] == [rule]
    assert result.ok == (RULES[rule].severity != "error")


@pytest.mark.parametrize("rule", sorted(RULES.keys() - {"cut-input"}))
def test_ignored_rule_is_silent(rule, tmp_path):
    examples.save(rule, examples.model(rule), tmp_path / "in.onnx")
    options = examples.keywords(examples.flags(rule))
    result = onnxfix.check(tmp_path / "in.onnx", ignore=[rule], **options)
    assert rule not in {finding.rule for finding in result.findings}


def test_select_runs_one_rule_and_stays_honest():
    result = onnxfix.fix(examples.model("demo"), select=["input-dim"])
    assert {f.rule for f in result.findings if f.fixed} == {"input-dim"}
    assert not result.ok


@pytest.mark.skipif(onnx.IR_VERSION < 14, reason="older versions of onnx print models differently")
def test_rule_reference_is_current():
    assert make_docs.PAGE.read_text() == make_docs.render(), "run `make docs`"
