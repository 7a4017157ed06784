"""Static exports with an axis freed: against their dynamic twins, or row by row.

`make zoo` exports them, with export_twins.py and the zoo's own script.
"""

from pathlib import Path

import numpy as np
import onnx
import pytest
import zoo
from judges import assert_same, dims_of, run, without_annotations

import onnxfix

TWINS = Path(__file__).parents[2] / ".cache" / "twins"


def both(names):
    return [f"{name}_{way}" for name in names.split() for way in ("legacy", "dynamo")]


FREED = [
    *both("lstm gru wav2vec2 causal encoder bert roberta unet resnet segformer convnext"),
    *("lstm_slim", "gpt2_dynamo", "block_op23_b1"),
]
# By the node that holds what was folded for the old size.
REFUSED = {
    **dict.fromkeys(both("decoder vit t5"), "Add"),
    **dict.fromkeys(both("swin_b1"), "Pad"),
    "yolo11n_b1": "Sub",
    "llama_dynamo": "GatherND",
}
BATCHED = [
    *FREED,
    *REFUSED,
    *both("detr assignment squeezed conformer mobilevit clip_text_b1"),
    *("qop_swin_b1", "qdq_swin_b1"),
]


def load(name):
    if name == "lstm_slim":  # its initial states become constants
        import onnxslim

        return onnxslim.slim(load("lstm_legacy"))
    return onnx.load(zoo.model(name) if name in zoo.EXPORTED else TWINS / f"{name}.onnx")


def shapes_of(model, batch=1, length=lambda axis, size: size):
    """The lengths are the last two axes of an image, and else axis 1."""
    shapes = {entry.name: dims_of(entry) for entry in model.graph.input}
    for shape in shapes.values():
        shape[0] = batch
        for axis in (2, 3) if len(shape) == 4 else (1,):
            shape[axis] = length(axis, shape[axis])
    return shapes


def feeds_of(model, shapes):
    rng, feeds = np.random.default_rng(0), {}
    for entry in model.graph.input:
        shape = shapes[entry.name]
        if entry.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            feeds[entry.name] = rng.standard_normal(shape, np.float32)
        elif "mask" in entry.name:
            feeds[entry.name] = (np.arange(shape[1]) < rng.integers(2, shape[1], (shape[0], 1))) * 1
        else:
            feeds[entry.name] = rng.integers(3, 90, shape)
    return feeds


def by_rows(model, feeds):
    count = len(next(iter(feeds.values())))
    rows = [run(model, {key: x[at : at + 1] for key, x in feeds.items()}) for at in range(count)]
    return [np.concatenate(parts) for parts in zip(*rows, strict=True)]


def fixed(model, **options):
    result = onnxfix.fix(model, **options)
    assert result.ok, result.findings

    return result.model


def named(axis, size):
    return f"size{axis}"


@pytest.mark.parametrize("name", FREED)
def test_a_freed_length_gives_what_the_twin_gives(name):
    model = load(name)
    twin = load("block_op23_dyn" if name in zoo.EXPORTED else f"{name.split('_')[0]}_twin")
    freed = fixed(model, input_shapes=shapes_of(model, 1, named))
    for length in (lambda _, n: n, lambda _, n: n // 2 + 1, lambda axis, n: axis * n + 32):
        feeds = feeds_of(model, shapes_of(model, 1, length))
        assert_same(run(freed, feeds, optimize=True), run(twin, feeds), 1e-4)
    freed = fixed(model, input_shapes=shapes_of(model, "batch", named))
    feeds = feeds_of(model, shapes_of(model, 3, length))
    assert_same(run(freed, feeds, optimize=True), by_rows(twin, feeds), 1e-4)


@pytest.mark.parametrize("name", REFUSED)
def test_what_was_folded_for_one_size_is_named(name):
    model = load(name)
    with pytest.raises(onnxfix.UsageError, match=f"At {REFUSED[name]} "):
        onnxfix.fix(model, input_shapes=shapes_of(model, 1, named))


@pytest.mark.parametrize("name", BATCHED)
def test_each_row_is_as_alone(name):
    model = load(name)
    feeds = feeds_of(model, shapes_of(model, 4))
    expected = by_rows(model, feeds)
    assert_same(run(fixed(model, dynamic_batch=True), feeds), expected, 1e-4)
    assert_same(run(fixed(model, dynamic_batch=True, dims={"batch": 4}), feeds), expected, 1e-4)


def test_grouped_query_attention():
    dynamic = load("genai_qwen2_int4")
    feeds = zoo.feeds("genai_qwen2_int4")[1]
    static = fixed(
        dynamic, input_shapes={key: [1, *x.shape[1:]] for key, x in feeds.items()}, fold=True
    )
    assert_same(run(fixed(static, dynamic_batch=True), feeds), by_rows(static, feeds), 1e-4)


@pytest.mark.parametrize("name", ["yolo11n_nms_dyn", "yolo11n_nms_b1"])
def test_dropped_rows_are_refused(name):
    with pytest.raises(onnxfix.UsageError, match="drops rows"):
        onnxfix.fix(load(name), dynamic_batch=True)


def is_held(model):
    return any(finding.rule == "hard-coded-batch" for finding in onnxfix.check(model).findings)


@pytest.mark.parametrize("name", [*both("wav2vec2 encoder detr"), "lstm_dynamo", "block_op23_b1"])
def test_a_relabelled_export_is_noticed_and_freed(name):
    model, relabelled = load(name), without_annotations(load(name))
    for entry in relabelled.graph.input:
        entry.type.tensor_type.shape.dim[0].dim_param = "N"
    assert is_held(relabelled)
    freed, feeds = fixed(relabelled, dynamic_batch=True), feeds_of(model, shapes_of(model, 3))
    assert_same(run(freed, feeds, optimize=True), by_rows(model, feeds), 1e-4)
    assert not is_held(freed)


@pytest.mark.parametrize("name", zoo.EXPORTED)
def test_an_export_is_not_taken_for_relabelled(name):
    assert not is_held(load(name))
