"""Random windows at small sizes, where onnx and onnxruntime count in more than one way."""

import random

import onnx
import pytest
from judges import copy_of, dims_of
from proofs import check, facts_of, feeds_for, graph

RUNS = [{"H": size} for size in range(10)]


def window(rng):
    op = rng.choice(["MaxPool", "AveragePool", "LpPool", "Conv", "ConvTranspose"])
    kernel, opset = rng.randint(1, 4), rng.choice([19, 22])
    settings = [f"kernel_shape=[{kernel}]", f"strides=[{rng.randint(1, 3)}]"]
    settings.append(f"dilations=[{rng.choice([1, 1, 2])}]")
    if padding := rng.choice(["", "", "VALID", "SAME_UPPER", "SAME_LOWER"]):
        settings.append(f'auto_pad="{padding}"')
    else:
        settings.append(f"pads=[{rng.randrange(kernel)}, {rng.randrange(kernel)}]")
    if "Pool" in op:
        settings.append(f"ceil_mode={rng.randrange(2)}")
    node = f"y = {op}<{', '.join(settings)}>({'x' if 'Pool' in op else 'x, w'})"
    return graph("float[1,1,H] x", node, opset, w=(1, 1, kernel))


def size_by_onnx(model, size):
    pinned = copy_of(model)
    pinned.graph.input[0].type.tensor_type.shape.dim[2].dim_value = size
    dims = dims_of(onnx.shape_inference.infer_shapes(pinned).graph.output[0])
    return dims and dims[2]


@pytest.mark.parametrize("seed", range(2))
def test_a_size_is_that_of_both_or_disputed(seed):
    rng, accepted = random.Random(seed), 0
    for _ in range(80):
        model = window(rng)
        accepted += check(model, RUNS)
        for sizes in RUNS[1:]:
            facts, main = facts_of(model, feeds_for(model, sizes))
            size = facts.get(main, "y").dim(2)
            is_settled = size is None or facts.is_disputed(size)
            assert is_settled or size == size_by_onnx(model, sizes["H"]), (model.graph.node, sizes)
    assert accepted > 400


def test_what_follows_a_disputed_size_is_disputed():
    nodes = """p = MaxPool<kernel_shape=[1], strides=[2], auto_pad="SAME_UPPER", ceil_mode=1>(x)
        y = Resize(p, , scales)"""
    facts, main = facts_of(graph("float[1,1,8] x", nodes, 17, scales=[1, 1, 1.3]))
    assert all(facts.is_disputed(facts.get(main, name).dim(2)) for name in "py")
