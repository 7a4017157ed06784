"""`--verify`."""

import json

import examples
import numpy as np
import onnx
import pytest
from cases import stale_value_info_feeds_shape
from files import save, snapshot
from judges import build, data

import onnxfix
from onnxfix import options
from onnxfix.fixers.annotations import dims
from onnxfix.rewrites.chunks import Split
from onnxfix.verify import child

UNEVEN = examples.MODELS / "split-style.onnxtxt"


def verification(model, **keywords):
    return onnxfix.fix(model, verify=True, **keywords).verification


def test_passes_against_the_original_without_its_stale_annotations(onnxfix_command):
    onnx.save(stale_value_info_feeds_shape()[0], "in.onnx")
    code, out, _ = onnxfix_command("in.onnx", "out.onnx", "--verify", "--format", "json")
    outcome = json.loads(out)["verification"]
    assert (code, outcome["status"]) == (0, "passed")
    assert "2 sets" in outcome["message"]


@pytest.mark.parametrize("rule", ["stale-type", "dim", "dynamic-batch", "constant-if", "opset"])
def test_follows_the_options(rule):
    outcome = verification(examples.model(rule), **examples.keywords(examples.flags(rule)))
    assert outcome.status == "passed", outcome.message


def test_external_data(tmp_path):
    source = save(tmp_path / "in.onnx", data="w.bin")
    onnxfix.fix_file(source, source)
    outcome = onnxfix.fix_file(source, tmp_path / "o.onnx", verify=True, opset=17).verification
    assert outcome.status == "passed"


def test_random_operators_are_seeded():
    model = build(
        "g (float[-1] x) => (float[-1] y) { s = RandomUniformLike(r)  r = RandomNormalLike(x)  y = Sub(r, s) }"
    )
    assert verification(model).status == "passed"


def test_a_wrong_rewrite_fails_and_writes_nothing(monkeypatch, onnxfix_command, tmp_path):
    monkeypatch.setattr(Split, "by_rule", lambda *_: [4, 3, 3])
    (tmp_path / "out.onnx").write_bytes(b"precious")
    code, out, _ = onnxfix_command(UNEVEN, "out.onnx", "--verify")
    assert (code, snapshot(tmp_path)) == (1, {"out.onnx": b"precious"})
    assert "output 'b' is [2, 4] in the original and [2, 3] now" in out


def test_wrong_numbers_give_the_largest_difference(monkeypatch):
    monkeypatch.setattr("onnxfix.rewrites.convert.MEANINGS", {})
    outcome = verification(
        build("g (float[N,3,4] x) => (float[N,3,4] y) { y = Softmax(x) }", 11), opset=13
    )
    assert (outcome.status, "output 'y' differs by up to 0." in outcome.message) == ("failed", True)


def test_a_false_output_shape_fails(monkeypatch):
    monkeypatch.setattr(dims, "plain", lambda _: "N")
    model = build("g (float[N] x) => (float[?] y) { y = Concat<axis=0>(x, x) }")
    assert verification(model).status == "failed"


def test_an_original_that_cannot_load_is_inconclusive(onnxfix_command, tmp_path):
    code, out, _ = onnxfix_command(examples.MODELS / "node-form.onnxtxt", "out.onnx", "--verify")
    assert (code, (tmp_path / "out.onnx").exists()) == (0, True)
    assert "inconclusive" in out and "loads, runs and has its declared shapes" in out


def test_inputs_that_only_the_user_can_give(tmp_path):
    model = build(
        "g (float[-1] x, int64[2] s) => (float[?,?] y) <int64 k = {99}> { t = Add(s, k)  y = Reshape(x, t) }"
    )
    outcome = verification(model)
    assert (outcome.status, "--inputs" in outcome.message) == ("inconclusive", True)
    np.savez(tmp_path / "a.npz", x=data(6), s=[-97, -96])
    assert verification(model, inputs=[tmp_path / "a.npz"]).status == "passed"


def test_a_crash_of_the_runtime_is_a_message(monkeypatch, onnxfix_command, tmp_path):
    (tmp_path / "crash.py").write_text("import os; os.kill(os.getpid(), 9)")
    monkeypatch.setattr(child, "__file__", str(tmp_path / "crash.py"))
    code, out, error = onnxfix_command(UNEVEN, "out.onnx", "--verify")
    assert (code, error) == (0, "")
    assert "inconclusive: the original crashed onnxruntime" in out


def test_without_onnxruntime(monkeypatch, onnxfix_command, tmp_path):
    monkeypatch.setattr(options, "find_spec", lambda _: None)
    code, _, error = onnxfix_command(UNEVEN, "out.onnx", "--verify")
    assert (code, "pip install" in error, snapshot(tmp_path)) == (2, True, {})
