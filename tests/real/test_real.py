"""The real models, with onnxruntime as the judge."""

import random

import faults
import numpy as np
import onnx
import pytest
import shapes
import zoo
from judges import (
    assert_same,
    assert_valid,
    command,
    false_claims,
    run,
    session,
    without_annotations,
)

import onnxfix


def outputs(model, name):
    """With the same seed on each random operator."""
    model = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
    for node in model.graph.node:
        if node.op_type.startswith("Random"):
            node.attribute.add(name="seed", type="FLOAT", f=1)
    runner = session(model)
    return [runner.run(None, feeds) for feeds in zoo.feeds(name)]


def original_outputs(name):
    return outputs(without_annotations(onnx.load(zoo.model(name))), name)


@pytest.mark.parametrize("name", zoo.DOWNLOADED)
def test_same_results_and_true_shapes(name, tmp_path):
    output, again = tmp_path / "a" / "m.onnx", tmp_path / "b" / "m.onnx"
    assert command(zoo.model(name), output).returncode == 0
    assert_valid(output)
    assert_same(outputs(output, name), original_outputs(name))
    assert onnxfix.fix_file(output, again).status == "clean"
    assert again.read_bytes() == output.read_bytes()
    assert onnxfix.fix_file(output, again, annotate=True).ok
    assert_valid(again)
    assert false_claims(onnx.load(again), zoo.feeds(name)) == []


@pytest.mark.parametrize("name", zoo.DOWNLOADED)
def test_injected_faults(name):
    expected = original_outputs(name)
    for seed in range(3):
        model = onnx.load(zoo.model(name))
        injected = faults.inject(model, random.Random(f"{name} {seed}"))
        assert onnxfix.fix(model, inplace=True).ok, injected
        assert_valid(model)
        assert_same(outputs(model, name), expected)


@pytest.mark.parametrize("name", zoo.DOWNLOADED)
def test_pinned_inputs_make_every_size_a_number(name):
    feeds = zoo.feeds(name)[0]
    pins = {key: value.shape for key, value in feeds.items()}
    model = onnxfix.fix(onnx.load(zoo.model(name)), input_shapes=pins, annotate=True).model
    assert_valid(model)
    (real,) = shapes.judges.real_shapes(model, [feeds])
    exact, false = shapes.score(model, [feeds], [real])
    assert not false
    assert exact == set(real) or name in ("piper", "kokoro")  # their lengths depend on the data


@pytest.mark.parametrize("name", [name for name in zoo.DOWNLOADED if name.endswith("-b1")])
def test_dynamic_batch(name, tmp_path):
    assert command(zoo.model(name), tmp_path / "m.onnx", "--dynamic-batch").returncode == 0
    assert_valid(tmp_path / "m.onnx")
    original, freed = session(zoo.model(name)), session(tmp_path / "m.onnx", optimize=True)
    rng, (sample,) = np.random.default_rng(1), zoo.feeds(name)
    rows = [{key: rng.permuted(value, axis=-1) for key, value in sample.items()} for _ in range(17)]
    for number, row in enumerate(rows):
        row.get("attention_mask", np.ones((1, 1)))[0, 16 - number % 5 :] = 0
    expected = [original.run(None, row)[0] for row in rows]
    for batch in (1, 3, 17):
        feeds = {key: np.concatenate([row[key] for row in rows[:batch]]) for key in sample}
        assert_same(freed.run(None, feeds), [np.concatenate(expected[:batch])], 1e-3)


@pytest.mark.parametrize(
    ("name", "opset"),
    [
        ("distilgpt2", 17),
        ("minilm", 21),
        ("ppocr-cls", 18),
        ("nudenet", 12),
        ("silero", 13),
        ("magika", 19),
        ("piper", 20),
    ],
)
def test_opset(name, opset, tmp_path):
    assert onnxfix.fix_file(zoo.model(name), tmp_path / "m.onnx", opset=opset).ok
    assert_valid(tmp_path / "m.onnx")
    assert_same(outputs(tmp_path / "m.onnx", name), original_outputs(name), 1e-5)


def test_distilgpt2_splits_go_to_sizes_and_back(tmp_path):
    def splits(path):
        nodes = onnx.load(path, load_external_data=False).graph.node
        return [
            (len(n.input), sorted(a.name for a in n.attribute))
            for n in nodes
            if n.op_type == "Split"
        ]

    onnxfix.fix_file(zoo.model("distilgpt2"), tmp_path / "sizes.onnx")
    onnxfix.fix_file(tmp_path / "sizes.onnx", tmp_path / "back.onnx", split="num-outputs")
    assert splits(tmp_path / "sizes.onnx") == [(2, ["axis"])] * 6
    assert splits(tmp_path / "back.onnx") == splits(zoo.model("distilgpt2"))
    assert_same(outputs(tmp_path / "back.onnx", "distilgpt2"), original_outputs("distilgpt2"))


def test_ddddocr_no_longer_warns(tmp_path, capfd):
    onnxfix.fix_file(zoo.model("ddddocr"), tmp_path / "m.onnx")
    for path, warns in ((zoo.model("ddddocr"), True), (tmp_path / "m.onnx", False)):
        session(path, log_level=2).run(None, zoo.feeds("ddddocr")[0])
        assert bool(capfd.readouterr().err) == warns


def test_a_proto_above_2_gb():
    model = onnx.load(zoo.model("ppocr-cls"))
    for number in range(3):
        model.graph.initializer.add(
            name=f"big{number}", data_type=2, dims=[800 << 20], raw_data=bytes(800 << 20)
        )
    assert onnxfix.fix(model).status == onnxfix.fix(model, inplace=True).status == "fixed"
    del model.graph.initializer[-3:]
    assert_same(run(model, zoo.feeds("ppocr-cls")[0]), original_outputs("ppocr-cls")[0])
