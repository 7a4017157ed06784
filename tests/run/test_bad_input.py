"""Bad input gets exit 2 and a short message, and no file changes."""

import io
import pickle
import zipfile
from pathlib import Path

import onnx
import pytest
from files import save, snapshot, weighted_model
from judges import build
from onnx import helper

import onnxfix

WHOLE = weighted_model().SerializeToString()


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("data.pkl", "x")
    return buffer.getvalue()


def nested_ifs(depth):
    model = build("g (bool c, float[1] x) => (float[1] y) { y = Relu(x) }")
    graph = model.graph
    for _ in range(depth):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch", type="GRAPH").g
    graph.name = "innermost"
    return model


def functions(count, calls):
    """Each function calls the next so many times."""
    head = '<domain: "f", opset_import: ["": 17, "f": 1]>'
    body = lambda n: " ".join(f"v{at + 1} = f.f{n + 1}(v{at})" for at in range(calls))  # noqa: E731
    text = "".join(f"{head} f{n} (v0) => (v{calls}) {{ {body(n)} }}" for n in range(count))
    return build("g (float[1] x) => (float[1] y) { y = f.f0(x) }" + text, domains={"f": 1})


def graph_bytes(nodes):
    return build(f"g (float[-1] x) => (float[-1] y) {{ {nodes} }}").SerializeToString()


CONTENTS = {
    "empty": b"",
    "cut off": WHOLE[:20000],
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 12\n",
    "HTML": b"\n<!DOCTYPE html><html><body>404</body></html>",
    "zip": zipped(),
    "PyTorch": pickle.dumps({"weights": 1}, 2),
    "safetensors": (16).to_bytes(8, "little") + b'{"w": {"a": 12}}',
    "GGUF": b"GGUF\x03\0\0\0" + bytes(40),
    "TFLite": b"\x1c\0\0\0TFL3" + bytes(40),
    ".ort": b"\x14\0\0\0ORTM" + bytes(40),
    "not an ONNX model": bytes(100),
    "cycle through Neg 'one', Abs 'two'": graph_bytes(
        "[one] a = Neg(b)  [two] b = Abs(a)  y = Add(x, b)"
    ),
    "'ghost'": graph_bytes("y = Add(x, ghost)"),
    "nested": nested_ifs(60).SerializeToString(),
    "nested more than 64": functions(80, 1).SerializeToString(),
    "expand to over": functions(40, 2).SerializeToString(),
    "calls itself": functions(2, 1).SerializeToString().replace(b"f2", b"f0"),
}


def assert_refused(onnxfix_command, folder, cause, *arguments):
    (folder / "out.onnx").write_bytes(b"precious")
    before = snapshot(folder)
    code, out, error = onnxfix_command(*arguments or ("in.onnx", "out.onnx"))
    assert (code, out) == (2, "")
    assert cause in error and error.count("\n") == 1 and "fault in onnxfix" not in error
    assert snapshot(folder) == before


@pytest.mark.parametrize("cause", CONTENTS)
def test_contents(cause, onnxfix_command, tmp_path):
    (tmp_path / "in.onnx").write_bytes(CONTENTS[cause])
    assert_refused(onnxfix_command, tmp_path, cause)
    with pytest.raises(onnxfix.ModelError):
        onnxfix.check(tmp_path / "in.onnx")


def test_paths(onnxfix_command, tmp_path, monkeypatch):
    assert_refused(onnxfix_command, tmp_path, "No such file")
    (tmp_path / "folder").mkdir()
    assert_refused(onnxfix_command, tmp_path, "folder", "folder", "out.onnx")
    save(tmp_path / "in.onnx", data="w.bin")
    assert_refused(onnxfix_command, tmp_path, "folder", "in.onnx", "folder")
    assert_refused(onnxfix_command, tmp_path, "weights", "in.onnx", "w.bin")
    assert_refused(onnxfix_command, tmp_path, "cannot write", "in.onnx", "out.onnx/below.onnx")
    (tmp_path / "in.onnxtxt").write_text("<ir_version: 8> g (")
    assert_refused(onnxfix_command, tmp_path, "ONNX text", "in.onnxtxt", "out.onnx")


def test_unreadable(onnxfix_command, tmp_path, monkeypatch):
    def deny(path, *_):
        raise PermissionError(13, "Permission denied", str(path))

    save(tmp_path / "in.onnx")
    monkeypatch.setattr(Path, "open", deny)  # the tests may run as root, who can read anything
    assert onnxfix_command("in.onnx", "out.onnx")[::2] == (
        2,
        "error: in.onnx: cannot read it: Permission denied\n",
    )


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("location", "gone.bin", "missing"),
        ("location", "../secret", "outside"),
        ("location", "{secret}", "outside"),
        ("location", "..\\secret", "outside"),
        ("location", "link", "outside"),
        ("location", "", "no data file"),
        ("offset", "30000", "too short"),
        ("offset", "-5", "offset"),
        ("length", "many", "length"),
    ],
)
def test_external_data(key, value, cause, onnxfix_command, tmp_path):
    secret, path = tmp_path / "secret", save(tmp_path / "model" / "in.onnx", data="w.bin")
    secret.write_bytes(bytes(40000))
    (tmp_path / "model" / "link").symlink_to(secret)
    model = onnx.load(path, load_external_data=False)
    next(e for e in model.graph.initializer[0].external_data if e.key == key).value = value.format(
        secret=secret
    )
    path.write_bytes(model.SerializeToString())
    assert_refused(onnxfix_command, tmp_path, cause, path, "out.onnx")


def test_cut_off_data_is_not_filled_with_zeros(onnxfix_command, tmp_path):
    save(tmp_path / "in.onnx", data="w.bin")
    (tmp_path / "w.bin").write_bytes((tmp_path / "w.bin").read_bytes()[:-1])
    assert_refused(onnxfix_command, tmp_path, "too short")


def test_huge_declarations_are_not_allocated():
    model = build(
        """g (float[1] x) => (float[?] r, float[?,?] c, float[?] t)
        <float zero = {0}, float far = {1e15}, float one = {1}, int64[2] big = {4000000000, 4000000000},
         int64[1] often = {4000000000000}> {
            r = Range(zero, far, one)  c = ConstantOfShape(big)  t = Tile(x, often) }"""
    )
    model.graph.initializer.append(helper.make_tensor("liar", 7, [1], [1]))
    model.graph.initializer[-1].dims[:] = [2**40]
    result = onnxfix.fix(model, annotate=True)
    assert result.model.graph.output[1].type.tensor_type.shape.dim[0].dim_value == 4000000000
    assert not result.ok
