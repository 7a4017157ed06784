"""Input checks, with onnxruntime as the judge of whether the inputs fit."""

import numpy as np
import onnx
import pytest
from judges import build, data, run

import onnxfix

IMAGE = build("g (float[N,3,8,8] image) => (float[N,3,8,8] y) { y = Relu(image) }")
PAIR = build("g (float[S,4] a, float[S,4] b) => (float[S,4] y) { y = Add(a, b) }")
INNER = build("g (float[N,K] x, float[4,2] w) => (float[N,2] y) { [fc] y = MatMul(x, w) }")
LATE = build(
    "g (float[N,K] x, float[4,2] w) => (float[N,2] y) { [fc] y = MatMul(a, w)  a = Relu(x) }"
)
MAYBE = build("g (optional(float[N,4]) x) => (float[N,4] y) { y = OptionalGetElement(x) }")


@pytest.mark.parametrize(
    ("model", "feeds", "parts"),
    [
        (
            IMAGE,
            {"image": data(1, 3, 8, 9)},
            ["[1, 3, 8, 9]", "[N, 3, 8, 8]", "axis 3", "216", "192"],
        ),
        (IMAGE, {"image": data(1, 8, 8, 3)}, ["NHWC", "transpose(0, 3, 1, 2)"]),
        (IMAGE, {"image": data(3, 8, 8)}, ["rank 3", "batch axis"]),
        (IMAGE, {"image": data(8, 8, 3)}, ["batch axis", "transpose"]),
        (IMAGE, {"image": np.zeros((1, 3, 8, 7))}, ["float64", "float32", "axis 3"]),
        (IMAGE, {"images": data(1, 3, 8, 8)}, ["did you mean 'image'", "missing"]),
        (LATE, {"x": np.zeros((2, 5)), "w": data(4, 2)}, ["float64", "MatMul 'fc'"]),
        (MAYBE, {"x": data(2, 5)}, ["axis 1"]),
        (PAIR, {"a": data(2, 4), "b": data(3, 4)}, ["'a'", "'b'", "--input-shape b=S_2,4"]),
        (INNER, {"x": data(2, 5), "w": data(4, 2)}, ["MatMul 'fc'", "axis 1", "5", "4"]),
    ],
)
def test_every_mismatch_is_named(model, feeds, parts):
    with pytest.raises(Exception, match=r"ONNXRuntimeError|Required inputs"):
        run(model, feeds)
    report = " ".join(f"{f.location}: {f.message}" for f in onnxfix.check_inputs(model, feeds))
    assert [part for part in parts if part not in report] == []


@pytest.mark.parametrize(
    "declaration", ["float x", "float[] x", "float[-1,-1] x", 'float["?","?"] x']
)
def test_inputs_that_fit(declaration):
    model = build(
        f"g ({declaration}, float[1] w) => (float[] y) <float[1] w = {{2}}> {{ y = Mul(x, w) }}"
    )
    assert run(model, {"x": data(2, 3)})[0].shape == (2, 3)
    assert onnxfix.check_inputs(model, {"x": data(2, 3)}) == []


def test_through_the_command(onnxfix_command):
    onnx.save(IMAGE, "in.onnx")
    np.savez("good.npz", image=data(2, 3, 8, 8))
    np.savez("bad.npz", image=data(2, 3, 8, 7))
    assert onnxfix_command("--check", "in.onnx", "--inputs", "good.npz")[0] == 0
    code, out, _ = onnxfix_command(
        "in.onnx", "out.onnx", "--inputs", "good.npz", "--inputs", "bad.npz"
    )
    assert (code, "bad.npz" in out, "good.npz" in out) == (1, True, False)


class Trap:
    def __reduce__(self):
        return open, ("unpickled", "w")


def test_an_npz_is_never_unpickled(onnxfix_command, tmp_path):
    onnx.save(IMAGE, "in.onnx")
    np.savez("objects.npz", image=np.array([Trap()]))
    code, _, error = onnxfix_command("--check", "in.onnx", "--inputs", "objects.npz")
    assert (code, "pickled" in error, (tmp_path / "unpickled").exists()) == (2, True, False)
