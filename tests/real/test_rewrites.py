"""The larger rewrites on real exports, judged by onnxruntime on the original."""

from collections import Counter

import numpy as np
import onnx
import pytest
import zoo
from judges import graphs, run

import onnxfix

# Sizes below these depend on the data.
KEEP_A_SHAPE = {"yolo11n_nms_b1", "yolo11n_nms_dyn"}


def ops(path):
    model = onnx.load(path, load_external_data=False)
    return Counter(node.op_type for graph in graphs(model.graph) for node in graph.node)


def assert_close(actual, expected):
    for got, want in zip(actual, expected, strict=True):
        if isinstance(want, np.ndarray) and want.dtype.kind == "f":
            share = 1e-2 if want.dtype == np.float16 else 1e-3
            np.testing.assert_allclose(got, want, atol=share * np.abs(want).max(initial=1))
        else:
            np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("opset", [17, 13])
@pytest.mark.parametrize("name", zoo.EXPORTED)
def test_every_export_goes_to_an_older_opset(name, opset, tmp_path):
    source, output = zoo.model(name), tmp_path / "out.onnx"
    assert onnxfix.fix_file(source, output, opset=opset).ok
    assert {e.version for e in onnx.load(output).opset_import if not e.domain} == {opset}
    for feeds in zoo.feeds(name):
        assert_close(run(output, feeds), run(source, feeds))


@pytest.mark.parametrize("name", zoo.EXPORTED)
def test_pinned_and_folded_no_shape_is_left(name, tmp_path):
    source, output, feeds = zoo.model(name), tmp_path / "out.onnx", zoo.feeds(name)[-1]
    flags = {key: value.tolist() for key, value in feeds.items() if value.dtype == bool}
    shapes = {key: value.shape for key, value in feeds.items()}
    options = {"input_shapes": shapes, "input_values": flags, "fold": True}
    assert onnxfix.fix_file(source, output, **options).ok
    assert ("Shape" in ops(output)) == (name in KEEP_A_SHAPE)
    rest = {key: value for key, value in feeds.items() if key not in flags}
    assert_close(run(output, rest), run(source, feeds))
    assert onnxfix.fix_file(output, tmp_path / "again.onnx", fold=True).status == "clean"


@pytest.mark.parametrize("name", [name for name in (*zoo.EXPORTED, *zoo.BROKEN) if "fp16" in name])
def test_a_float16_conversion_runs_with_its_own_types(name, tmp_path):
    source, output = zoo.model(name), tmp_path / "out.onnx"
    assert onnxfix.fix_file(source, output, unsafe_fixes=True).ok
    before, after = (
        [entry.type.tensor_type.elem_type for entry in (*graph.input, *graph.output)]
        for graph in (onnx.load(source).graph, onnx.load(output).graph)
    )
    assert after == before
    assert all(np.isfinite(o).all() for o in run(output, zoo.feeds(name)[0], optimize=True))


def test_the_float16_llama_generates_what_the_float_one_does(tmp_path):
    output = tmp_path / "out.onnx"
    onnxfix.fix_file(zoo.model("fp16_llama_past"), output, unsafe_fixes=True)

    def generate(path):
        feeds, tokens = dict(zoo.feeds("optimum_llama_past")[0]), []
        for _ in range(4):
            logits, *present = run(path, feeds, optimize=True)
            feeds |= dict(zip([key for key in feeds if "past" in key], present, strict=True))
            feeds["input_ids"] = logits[:, -1:].argmax(-1)
            feeds["position_ids"] = feeds["position_ids"][:, -1:] + 1
            feeds["attention_mask"] = np.pad(feeds["attention_mask"], ((0, 0), (0, 1)), "edge")
            tokens.append(feeds["input_ids"].tolist())
        return tokens

    assert generate(output) == generate(zoo.model("optimum_llama_past"))
