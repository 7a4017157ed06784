"""The files beside a model: external data, and the code that an EPContext node names."""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from files import assert_repaired, save, snapshot, weighted_model
from judges import assert_valid, build
from onnx import helper, numpy_helper

import onnxfix
from onnxfix import limits
from onnxfix.storage import destination


def references(path):
    tensors = onnx.load(path, load_external_data=False).graph.initializer
    return {t.name: {e.key: e.value for e in t.external_data} for t in tensors if t.external_data}


def test_data_that_the_previous_output_does_not_use_stays(tmp_path):
    save(tmp_path / "model.onnx", 1, "model.onnx.data").rename(tmp_path / "backup")
    onnxfix.fix_file(tmp_path / "backup", tmp_path / "model.onnx")
    onnxfix.fix_file(save(tmp_path / "v2" / "new.onnx", 2, "w.bin"), tmp_path / "model.onnx")
    assert_repaired(tmp_path / "model.onnx", 2)
    onnxfix.fix_file(tmp_path / "backup", tmp_path / "again.onnx")
    assert_repaired(tmp_path / "again.onnx", 1)


def test_a_copy_of_the_previous_output_keeps_its_data(tmp_path):
    onnxfix.fix_file(save(tmp_path / "one.onnx", 1, "one.bin"), tmp_path / "out.onnx")
    shutil.copy(tmp_path / "out.onnx", tmp_path / "out.onnx.bak")
    onnxfix.fix_file(save(tmp_path / "two.onnx", 2, "two.bin"), tmp_path / "out.onnx")
    assert_repaired(tmp_path / "out.onnx.bak", 1)


@pytest.mark.skipif(sys.platform == "win32", reason="no lock on folders")
def test_runs_on_one_output_never_mix_their_files(tmp_path):
    sources = [save(tmp_path / f"{n}" / "in.onnx", n, "w.bin") for n in range(4)]
    for seed, source in enumerate(sources):
        model = onnx.load(source, load_external_data=False)
        model.model_version = seed
        onnx.save(model, source)
    with ThreadPoolExecutor(4) as pool:
        for _ in range(8):
            list(pool.map(lambda path: onnxfix.fix_file(path, tmp_path / "out.onnx"), sources))
            assert_repaired(tmp_path / "out.onnx", onnx.load(tmp_path / "out.onnx").model_version)


def test_a_second_run_looks_at_each_neighbour_once(monkeypatch, tmp_path):
    for number in range(12):
        save(tmp_path / "in" / f"{number}.onnx", data=f"{number}.bin")
    list(onnxfix.fix_many(tmp_path / "in", tmp_path / "out"))
    reads, read = [], destination.read
    monkeypatch.setattr(destination, "read", lambda path: reads.append(path) or read(path))
    assert all(result.ok for result in onnxfix.fix_many(tmp_path / "in", tmp_path / "out"))
    assert (len(reads), len(snapshot(tmp_path / "out"))) == (24, 24)


def test_moved_data_is_aligned_and_loses_its_old_offsets(tmp_path):
    model = weighted_model()
    model.graph.initializer.append(numpy_helper.from_array(np.ones(20000, np.float32), "big"))
    onnx.save(model, tmp_path / "in.onnx", save_as_external_data=True, location="w.bin")
    model.graph.initializer[0].external_data.add(key="prepacked_0", value="MatMul|0;16;0")
    onnx.save(model, tmp_path / "in.onnx")
    onnxfix.fix_file(tmp_path / "in.onnx", tmp_path / "out.onnx")
    moved = references(tmp_path / "out.onnx")
    assert (list(moved["w"]), moved["big"]["offset"]) == (["location", "offset", "length"], "65536")


@pytest.mark.skipif(sys.platform == "win32", reason="it reads both slashes")
@pytest.mark.parametrize("output", ["in.onnx", "out.onnx"])
def test_a_location_with_backslashes(output, tmp_path):
    (tmp_path / "data").mkdir()
    path = save(tmp_path / "in.onnx", data="data/w.bin")
    path.write_bytes(path.read_bytes().replace(b"data/w", b"data\\w"))
    assert onnxfix.fix_file(path, tmp_path / output).ok
    assert_repaired(tmp_path / output)


@pytest.mark.skipif(sys.platform == "win32", reason="no named pipes")
@pytest.mark.parametrize("output", ["-", "pipe", "link"])
def test_an_output_that_is_no_file(output, onnxfix_command, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("pipe")
    assert onnxfix_command(save(tmp_path / "in.onnx"), output)[0] == 2
    assert set(snapshot(tmp_path)) == {"in.onnx"}


def save_compiled(path, code, location="qnn.bin"):
    text = f"""g (float[1,4] x) => (float[1,4] y) {{
        y = com.microsoft.EPContext<embed_mode=0, ep_cache_context="{location}">(x) }}"""
    path.parent.mkdir(exist_ok=True)
    onnx.save(build(text, domains={"com.microsoft": 1}), path)
    (path.parent / location).write_bytes(code)
    return path


def test_compiled_code_travels_with_its_model(tmp_path):
    codes = {"a/one.onnx": b"first", "a/two.onnx": b"first", "b/three.onnx": b"second"}
    paths = [save_compiled(tmp_path / name, code) for name, code in codes.items()]
    for _ in range(2):
        assert all(result.ok for result in onnxfix.fix_many(paths, tmp_path / "out"))
    files = snapshot(tmp_path / "out")
    assert len(files) == 5
    for path, code in zip(paths, codes.values(), strict=True):
        node = onnx.load_from_string(files[path.name]).graph.node[0]
        assert files[helper.get_node_attr_value(node, "ep_cache_context").decode()] == code


def test_compiled_code_outside_the_folder_is_not_read(tmp_path):
    path = save_compiled(tmp_path / "a" / "m.onnx", b"private", "../other.bin")
    with pytest.raises(onnxfix.ModelError, match="outside"):
        onnxfix.fix_file(path, tmp_path / "out" / "m.onnx")


@pytest.mark.parametrize("output", ["in.onnx", "out.onnx"])
@pytest.mark.parametrize("data_file", [None, "w.bin"])
@pytest.mark.parametrize("weights", ["inline", "external"])
def test_weights_go_where_they_are_asked_to(weights, data_file, output, tmp_path):
    onnxfix.fix_file(save(tmp_path / "in.onnx", data=data_file), tmp_path / "in.onnx")
    assert onnxfix.fix_file(tmp_path / "in.onnx", tmp_path / output, weights=weights).ok
    assert set(references(tmp_path / output)) == ({"w", "v"} if weights == "external" else set())
    assert_valid(tmp_path / output)
    assert_repaired(tmp_path / output)
    assert onnxfix.fix_file(tmp_path / output, tmp_path / output, weights=weights).status == "clean"


@pytest.mark.parametrize("name", ["in.onnx", "in.textproto"])
def test_weights_in_typed_fields_become_external(name, tmp_path):
    model, values = weighted_model(), np.arange(2000, dtype=np.float16)
    model.graph.initializer.append(helper.make_tensor("half", 10, [2000], values))
    onnx.save(model, tmp_path / name)
    onnxfix.fix_file(tmp_path / name, tmp_path / "out.onnx", weights="external")
    assert set(references(tmp_path / "out.onnx")) == {"w", "v", "half"}
    (half,) = [t for t in onnx.load(tmp_path / "out.onnx").graph.initializer if t.name == "half"]
    assert np.array_equal(numpy_helper.to_array(half), values)


def test_inline_above_the_size_limit_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "PROTOBUF_BYTES", 20000)
    with pytest.raises(onnxfix.UsageError, match="2 GB"):
        onnxfix.fix_file(
            save(tmp_path / "in.onnx", data="w"), tmp_path / "o.onnx", weights="inline"
        )
    assert set(snapshot(tmp_path)) == {"in.onnx", "w"}
