"""The child process."""

import json

import examples
import onnx
from cases import stale_value_info_feeds_shape
from judges import build, data

from onnxfix.verify import child
from onnxfix.verify.runtime import Job, Runner

UNEVEN = examples.MODELS / "split-style.onnxtxt"


def test_passes_against_the_original_without_its_stale_annotations(onnxfix_command):
    onnx.save(stale_value_info_feeds_shape()[0], "in.onnx")
    code, out, _ = onnxfix_command("in.onnx", "out.onnx", "--verify", "--format", "json")
    outcome = json.loads(out)["verification"]
    assert (code, outcome["status"]) == (0, "passed")
    assert "exactly on 2 sets" in outcome["message"]


def test_it_goes_on_after_a_refusal(tmp_path):
    onnx.save(build("g (float[2] x) => (float[2] y) { y = Neg(x) }"), tmp_path / "m.onnx")
    with Runner(Job(tmp_path / "m.onnx", child.PLAIN, ("y",), seconds=60)) as runner:
        assert runner.run({"x": data(3)}).text().startswith("does not run: Got invalid dimensions")
        assert runner.run({"x": data(2)})["y"].tolist() == (-data(2)).tolist()


def test_a_crash_of_the_runtime_is_a_message(monkeypatch, onnxfix_command, tmp_path):
    (tmp_path / "crash.py").write_text("import os; os.kill(os.getpid(), 9)")
    monkeypatch.setattr(child, "__file__", str(tmp_path / "crash.py"))
    code, out, error = onnxfix_command(UNEVEN, "out.onnx", "--verify")
    assert (code, error, "crashes in onnxruntime" in out) == (1, "", True)


def test_a_runtime_that_hangs_is_stopped(tmp_path, monkeypatch):
    (tmp_path / "hang.py").write_text("import time; time.sleep(600)")
    monkeypatch.setattr(child, "__file__", str(tmp_path / "hang.py"))
    with Runner(Job(tmp_path / "m.onnx", "tract", ("y",), seconds=0.2)) as runner:
        assert runner.run({}).what == "hangs"
