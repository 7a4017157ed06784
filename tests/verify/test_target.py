"""`--verify` in a target. The runtime here is onnxruntime with a fault put in."""

import os

import onnx
import pytest
from judges import build

import onnxfix
from onnxfix.targets import loaders
from onnxfix.verify import child

MODEL = build(
    """g (float[2,4] x) => (float[2,4] y) {
        a = Relu(x)  [gate] b = HardSwish(a)  c = Add(b, x)  y = Neg(c) }"""
)


def refuses(run):
    raise ValueError("no such layer")


def miscomputes(run):
    return lambda feeds: [output + 1 for output in run(feeds)]


@pytest.fixture
def fault_in_tract(in_process, monkeypatch, tmp_path):
    load = child._load

    def install(fault):
        def faulty(path, runtime, names):
            if runtime != "tract":
                return load(path, runtime, names)
            run = load(path, child.PLAIN, names)
            ops = [node.op_type for node in onnx.load(path).graph.node]
            return fault(run) if "HardSwish" in ops else run

        monkeypatch.setattr(child, "_load", faulty)
        monkeypatch.setattr(loaders.Loader, "version", lambda _: "9.9")
        (tmp_path / "npu.toml").write_text('inherits = "tract"')
        onnx.save(MODEL, tmp_path / "in.onnx")

    return install


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (refuses, "does not load in tract 9.9: no such layer"),
        (miscomputes, "output 'y' differs by up to 1"),
    ],
)
def test_names_the_first_node_at_fault(fault_in_tract, onnxfix_command, fault, words):
    fault_in_tract(fault)
    code, out, _ = onnxfix_command("in.onnx", "out.onnx", "--target", "npu.toml", "--verify")
    assert (code, os.path.exists("out.onnx"), words in out) == (1, True, True)
    assert "at fault is HardSwish 'gate', which --lower HardSwish rewrites" in out


def test_the_advice_cures_it(fault_in_tract, onnxfix_command):
    fault_in_tract(refuses)
    line = "in.onnx out.onnx --target npu.toml --verify --lower HardSwish"
    code, out, _ = onnxfix_command(*line.split())
    assert (code, "runs in tract 9.9, with the same results" in out) == (0, True)


@pytest.mark.parametrize(
    ("target", "words"),
    [("tensorrt", "cannot run tensorrt"), ("onnxruntime==1.15", "release 1.15 is not installed")],
)
def test_says_when_only_onnxruntime_was_used(in_process, target, words):
    outcome = onnxfix.fix(MODEL, target=target, verify=True).verification
    assert outcome.status == "passed"
    assert "only onnxruntime" in outcome.message and words in outcome.message
