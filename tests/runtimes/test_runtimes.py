"""Models that a real runtime refuses or mis-runs before the repair, and runs right after."""

import subprocess
import sys
from pathlib import Path

import examples
import numpy as np
import onnx
import pytest
import zoo
from judges import assert_same, build, command, data, run, without_annotations

OLD_PYTHON = Path(__file__).parents[2] / ".venv-ort117" / "bin" / "python"


def split(length, count, used=None):
    names = [f"y{at}" for at in range(count)]
    results = ", ".join(f"float[2,?] {name}" for name in names[:used])
    return build(
        f"g (float[2,{length}] x) => ({results}) {{ {', '.join(names)} = Split<axis=1, num_outputs={count}>(x) }}",
        18,
    )


def relu(dims, opset=17, ir=8):
    return build(f"g (float[{dims}] x) => (float[{dims}] y) {{ y = Relu(x) }}", opset, ir)


def real(name):
    return lambda: (onnx.load(zoo.model(name)), zoo.feeds(name)[0])


def small(model, *shape):
    return lambda: (model, {"x": data(*shape)})


SCENES = {
    "openvino, uneven dynamic Split": ("openvino", "", small(split("L", 3), 2, 10)),
    "openvino, empty chunk": ("openvino", "", small(split(6, 4), 2, 6)),
    "openvino, -2": ("openvino", "", small(relu("-2,4"), 3, 4)),
    "tract, PP-OCR classifier": ("tract", "", real("ppocr-cls")),
    "tract, name with a space": ("tract", "", small(relu('"batch size",4'), 3, 4)),
    "tract, squeeze guard": ("tract", "", small(examples.model("constant-if"), 3, 1, 4)),
    "qnn, dynamic input": ("qnn", "--dim L=10", small(split("L", 3), 2, 10)),
    "qnn, empty chunk": ("qnn", "", small(split(6, 4, used=3), 2, 6)),
    "onnxruntime 1.17, NudeNet": ("onnxruntime==1.17", "", real("nudenet")),
    "onnxruntime 1.17, opset 22": ("onnxruntime==1.17", "", small(relu("N,4", 22, 10), 3, 4)),
    "onnxruntime 1.17, empty chunk": ("onnxruntime==1.17", "", small(split(6, 4), 2, 6)),
}


def problem(target, model, folder, expected):
    """None if the runtime gives the expected outputs."""
    runtime, _, old = target.partition("==")
    line = [OLD_PYTHON if old else sys.executable, Path(__file__).with_name("run_in.py"), runtime]
    done = subprocess.run(
        [*line, model, "inputs.npz", "outputs.npz"], capture_output=True, text=True, cwd=folder
    )
    if done.returncode:
        return done.stderr[-900:] or "it crashed"
    try:
        assert_same(list(np.load(folder / "outputs.npz").values()), expected, 1e-2)
    except AssertionError as error:
        return f"wrong results: {error}"
    return None


@pytest.mark.parametrize("scene", SCENES)
def test_refused_before_and_right_after(scene, tmp_path):
    target, flags, make = SCENES[scene]
    model, feeds = make()
    onnx.save(model, tmp_path / "in.onnx")
    np.savez(tmp_path / "inputs.npz", **feeds)
    expected = run(without_annotations(model), feeds)
    before = problem(target, "in.onnx", tmp_path, expected)
    print(before)
    assert before is not None
    done = command("in.onnx", "out.onnx", "--target", target, *flags.split(), cwd=tmp_path)
    assert done.returncode == 0, done.stdout
    assert problem(target, "out.onnx", tmp_path, expected) is None
