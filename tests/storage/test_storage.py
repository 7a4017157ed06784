"""Reading without weights, and the awkward but ordinary ways in which models are stored."""

import os
import random
import stat
import sys
import tracemalloc

import numpy as np
import onnx
import pytest
from files import assert_repaired, save, snapshot, weighted_model
from judges import assert_valid, build, command, data, run
from nesting import PLACES, nested
from onnx import TensorProto, helper, numpy_helper

import onnxfix
from onnxfix import limits
from onnxfix.storage.read import read
from onnxfix.storage.write import write

TYPES = "FLOAT DOUBLE INT64 INT32 UINT64 FLOAT16 BFLOAT16 INT4 FLOAT8E4M3FN BOOL STRING".split()


def random_tensor(rng, name):
    kind, count = rng.choice(TYPES), rng.choice([0, 2, 256, 258, 3000, 20000])
    dtype = getattr(TensorProto, kind)
    tensor = TensorProto(
        name=name, data_type=dtype, dims=[count], doc_string=rng.choice([None, "d"])
    )
    width = {"DOUBLE": 8, "INT64": 8, "UINT64": 8, "FLOAT": 4, "INT32": 4, "INT4": 0.5}.get(
        kind, 1 + ("16" in kind)
    )
    if kind == "STRING":
        tensor.string_data.extend([b"word"] * count)
    elif rng.random() < 0.5:
        tensor.raw_data = bytes([rng.randrange(2)]) * int(count * width)
    else:
        getattr(tensor, helper.tensor_dtype_to_field(dtype)).extend(
            [1] * (count // 2 if kind == "INT4" else count)
        )
    if rng.random() < 0.3:
        tensor.data_location = TensorProto.DEFAULT
        tensor.metadata_props.add(key="k", value="v")
        tensor.MergeFromString(b"\xc2\x3e\x03new")
    return tensor


@pytest.mark.parametrize("seed", range(40))
def test_splicing_equals_a_protobuf_round_trip(seed, tmp_path):
    rng, model = random.Random(seed), weighted_model()
    model.ir_version, model.opset_import[0].version = 10, 21
    for number in range(6):
        model.graph.initializer.append(random_tensor(rng, f"i{number}"))
        model.graph.node.append(
            helper.make_node("Constant", [], [f"c{number}"], value=random_tensor(rng, ""))
        )
    model = nested(model, rng.choice(PLACES))
    onnx.save(model, tmp_path / "in.onnx")
    stored = read(tmp_path / "in.onnx")
    assert stored.weights.payloads
    write(stored, tmp_path / "same.onnx")
    assert (tmp_path / "same.onnx").read_bytes() == model.SerializeToString()
    findings = onnxfix.fix_file(tmp_path / "in.onnx", tmp_path / "out.onnx").findings
    assert [f.message for f in findings if f.severity == "error" and not f.fixed] == []
    assert (tmp_path / "out.onnx").read_bytes() == onnxfix.fix(model).model.SerializeToString()


def test_a_model_with_nothing_to_fix_comes_out_byte_for_byte(tmp_path):
    healthy = onnxfix.fix(weighted_model()).model.SerializeToString()
    unusual = b"\x12\x03abc" + healthy  # a field out of order, which a round trip would move
    (tmp_path / "in.onnx").write_bytes(unusual)
    assert onnxfix.fix_file(tmp_path / "in.onnx", tmp_path / "out.onnx").status == "clean"
    assert (tmp_path / "out.onnx").read_bytes() == unusual


@pytest.mark.parametrize("data_file", [None, "weights.bin"])
def test_weights_are_not_loaded(data_file, tmp_path):
    model = weighted_model()
    model.graph.initializer.append(numpy_helper.from_array(np.zeros(8 << 20, np.float32), "big"))
    onnxfix.fix(model)  # imports and caches
    onnx.save(
        model, tmp_path / "in.onnx", save_as_external_data=bool(data_file), location=data_file
    )
    tracemalloc.start()
    onnxfix.fix_file(tmp_path / "in.onnx", tmp_path / "out" / "out.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 << 20
    assert_repaired(tmp_path / "out" / "out.onnx")


@pytest.mark.parametrize("data_file", [None, "weights.bin", "in.onnx.data", "out.onnx.data"])
@pytest.mark.parametrize("output", ["in.onnx", "out.onnx", "new/deep/out.onnx"])
def test_any_output_leaves_the_input_whole(data_file, output, onnxfix_command, tmp_path):
    save(tmp_path / "in.onnx", data=data_file)
    before = snapshot(tmp_path)
    for _ in range(2):
        assert onnxfix_command("in.onnx", output)[0] == 0
        assert_repaired(tmp_path / output)
        assert_valid(tmp_path / output)
    after = snapshot(tmp_path)
    assert all(after[name] == content for name, content in before.items() if name != output)
    assert len(after) == len(before) + (output != "in.onnx") * (1 + bool(data_file))


def test_many_data_files_become_one_that_stands_alone(onnxfix_command, tmp_path):
    save(tmp_path / "a" / "in.onnx", data="unused", all_tensors_to_one_file=False)
    assert onnxfix_command("a/in.onnx", "b/out.onnx")[0] == 0
    assert set(snapshot(tmp_path / "b")) == {"out.onnx", "out.onnx.data"}
    (tmp_path / "b").rename(tmp_path / "moved")
    assert_repaired(tmp_path / "moved" / "out.onnx")


def test_data_that_a_neighbour_uses_is_not_replaced(onnxfix_command, tmp_path):
    save(tmp_path / "one.onnx", 1, "one.bin"), save(tmp_path / "two.onnx", 2, "two.bin")
    onnxfix_command("one.onnx", "out.onnx")
    (tmp_path / "out.onnx").rename(tmp_path / "kept.onnx")
    onnxfix_command("two.onnx", "out.onnx")
    assert_repaired(tmp_path / "kept.onnx", 1)
    assert_repaired(tmp_path / "out.onnx", 2)


def test_share_data(onnxfix_command, tmp_path):
    save(tmp_path / "in.onnx", data="w.bin")
    assert onnxfix_command("--share-data", "in.onnx", "out.onnx")[0] == 0
    assert set(snapshot(tmp_path)) == {"in.onnx", "out.onnx", "w.bin"}
    assert_repaired(tmp_path / "out.onnx")
    code, _, error = onnxfix_command("--share-data", "in.onnx", "other/out.onnx")
    assert (code, "same folder" in error) == (2, True)


@pytest.mark.parametrize(
    "output", ["out.onnx", "snapshots/abc/model.onnx", "snapshots/abc/new.onnx"]
)
def test_hugging_face_cache(output, onnxfix_command, tmp_path):
    blobs, snapshot_folder = tmp_path / "blobs", tmp_path / "snapshots" / "abc"
    save(blobs / "model.onnx", data="model.onnx.data")
    snapshot_folder.mkdir(parents=True)
    for name, blob in (("model.onnx", "11"), ("model.onnx.data", "22")):
        (blobs / name).rename(blobs / blob)
        (snapshot_folder / name).symlink_to(f"../../blobs/{blob}")
    before = snapshot(blobs)
    assert onnxfix_command("snapshots/abc/model.onnx", output)[0] == 0
    assert snapshot(blobs) == before
    assert_repaired(tmp_path / output)
    assert onnxfix_command("--check", output)[0] == 0


@pytest.mark.parametrize(
    "name", ["with space.onnx", "模型 é.ONNX", "model.bin", "[red]model", "a.b.c"]
)
def test_any_file_name(name, onnxfix_command, tmp_path):
    save(tmp_path / name, data="w.bin")
    code, out, _ = onnxfix_command(name, f"to {name}/{name}")
    assert (code, name in out) == (0, True)
    assert_repaired(tmp_path / f"to {name}" / name)


@pytest.mark.parametrize("suffix", [".onnxtxt", ".textproto", ".json"])
def test_text_formats(suffix, onnxfix_command, tmp_path):
    if suffix == ".onnxtxt" and onnx.__version__.startswith("1.19"):
        pytest.skip("its printer rounds floats, so the output is refused")
    save(tmp_path / "in.onnx")
    assert onnxfix_command("in.onnx", f"text{suffix}")[0] == 0
    path = tmp_path / f"text{suffix}"
    path.write_bytes(
        b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n")
    )  # as Windows saves it
    assert onnxfix_command(path, "out.onnx")[0] == 0
    assert_repaired(tmp_path / "out.onnx")


def test_rare_types_and_operators_survive(onnxfix_command, tmp_path):
    model = build(
        """g (float[-1,4] x, seq(float[-1]) s, optional(float[-1]) o, map(int64, float[-1]) m)
          => (float[-1,4] y, float[7] z) { y = Add(x, sparse)  z = acme.Op<empty: ints = []>(s, o, m) }""",
        domains={"acme": 1},
    )
    values = numpy_helper.from_array(np.float32([5]), "sparse")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64([2])), [4])
    model.graph.node.insert(0, helper.make_node("Constant", [], ["sparse"], sparse_value=sparse))
    onnx.save(model, tmp_path / "in.onnx")
    assert onnxfix_command("in.onnx", "out.onnx")[0] == 0
    assert_valid(repaired := onnx.load(tmp_path / "out.onnx"))
    assert repaired.graph.node == model.graph.node
    assert repaired.graph.output[1] == model.graph.output[1]
    assert "-1" not in str(repaired)


def test_an_input_name_that_is_not_utf8_changes_only_on_request(tmp_path):
    model = build("g (float[-1] inQ) => (float[-1] y) { y = Relu(inQ) }")
    model = onnx.load_from_string(model.SerializeToString().replace(b"inQ", b"in\xff"))
    kept = onnxfix.fix(model)
    assert (kept.model.graph.input[0].name, kept.model.graph.node[0].input[0]) == (b"in\xff",) * 2
    assert [f.rule for f in kept.findings if not f.fixed] == ["invalid-text"]
    assert run(onnxfix.fix(model, unsafe_fixes=True).model, {"in\\xff": data(2)})[0].shape == (2,)


def test_weights_move_out_at_the_size_limit(monkeypatch, onnxfix_command, tmp_path):
    monkeypatch.setattr(limits, "PROTOBUF_BYTES", save(tmp_path / "in.onnx").stat().st_size)
    code, out, _ = onnxfix_command("in.onnx", "out.onnx")
    assert (code, "out.onnx.data" in out) == (0, True)
    assert_repaired(tmp_path / "out.onnx")


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions")
def test_permissions(tmp_path):
    save(tmp_path / "in.onnx", data="w.bin")
    assert command("in.onnx", "out.onnx", cwd=tmp_path, umask=0o027).returncode == 0

    def modes():
        return [stat.S_IMODE(os.stat(tmp_path / n).st_mode) for n in ("out.onnx", "out.onnx.data")]

    assert modes() == [0o640, 0o640]
    (tmp_path / "out.onnx").chmod(0o600)
    onnxfix.fix_file(tmp_path / "in.onnx", tmp_path / "out.onnx")
    assert modes() == [0o600, 0o640]


def test_without_kernel_copies(monkeypatch, tmp_path):
    monkeypatch.delattr(os, "copy_file_range", raising=False)
    onnxfix.fix_file(save(tmp_path / "in.onnx"), tmp_path / "out.onnx")
    assert_repaired(tmp_path / "out.onnx")


def test_data_of_unknown_owner_is_not_replaced(onnxfix_command, tmp_path):
    save(tmp_path / "other.model", 1, "out.onnx.data"), save(tmp_path / "in.onnx", 2, "w.bin")
    assert onnxfix_command("in.onnx", "out.onnx")[0] == 0
    assert_repaired(tmp_path / "out.onnx", 2)
    assert onnxfix_command("other.model", "again.onnx")[0] == 0
    assert_repaired(tmp_path / "again.onnx", 1)


def test_a_text_format_that_would_lose_a_tensor_is_refused(onnxfix_command, tmp_path):
    model = weighted_model()
    values = numpy_helper.from_array(np.float32([5]), "sparse")
    indices = numpy_helper.from_array(np.int64([2]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4]))
    onnx.save(model, tmp_path / "in.onnx")
    assert onnxfix_command("in.onnx", "out.onnxtxt")[0] == 2
    assert set(snapshot(tmp_path)) == {"in.onnx"}


@pytest.mark.parametrize(
    "fields",
    [
        {"data_type": 1, "raw_data": bytes(4000)},
        {"data_type": 1, "float_data": [1] * 1500},
        {"data_type": 10, "int32_data": [15360] * 1500},
        {"data_type": 1, "int32_data": [1] * 2000},
    ],
)
def test_a_damaged_weight_is_an_error(fields, tmp_path):
    model = weighted_model()
    model.graph.initializer.add(name="damaged", dims=[2000], **fields)
    onnx.save(model, tmp_path / "in.onnx")
    for result in (onnxfix.fix(model), onnxfix.fix_file(tmp_path / "in.onnx", tmp_path / "o.onnx")):
        assert [f.rule for f in result.findings if f.severity == "error" and not f.fixed] == [
            "tensor-data"
        ]


def test_a_file_above_the_size_limit_is_repaired(monkeypatch, tmp_path):
    onnxfix.fix_file(save(tmp_path / "in.onnx"), tmp_path / "in.onnx")
    monkeypatch.setattr(limits, "PROTOBUF_BYTES", 20000)
    assert not onnxfix.check(tmp_path / "in.onnx").ok
    assert onnxfix.fix_file(tmp_path / "in.onnx", tmp_path / "in.onnx").status == "fixed"
    assert (tmp_path / "in.onnx").stat().st_size < 20000
    assert_repaired(tmp_path / "in.onnx")
