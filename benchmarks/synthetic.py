"""Large models that need a repair: `synthetic.py 1500mb`, `4000mb-external` or `20000nodes`."""

import re
import sys

import numpy as np
import onnx
from onnx import helper, numpy_helper
from processes import CACHE

WIDTH = 4096


def chain(nodes, weights, width):
    ends = [
        helper.make_tensor_value_info(name, 1, ["N", width]) for name in ("v0", nodes[-1].output[0])
    ]
    graph = helper.make_graph(nodes, "chain", ends[:1], ends[1:])
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    for weight in weights:
        model.graph.initializer.append(weight)
    return model


def split_block(number):
    v, a, b, c, d = (f"{letter}{number}" for letter in "vabcd")
    return [
        helper.make_node("Split", [v], [a, b], axis=1, num_outputs=2),
        helper.make_node("Relu", [a], [c]),
        helper.make_node("Tanh", [b], [d]),
        helper.make_node("Concat", [c, d], [f"v{number + 1}"], axis=1),
    ]


def heavy(megabytes):
    count, rng = round(megabytes * 1e6 / (WIDTH * WIDTH * 4)), np.random.default_rng(0)
    nodes = split_block(0)
    nodes += [
        helper.make_node("MatMul", [f"v{n + 1}", f"w{n}"], [f"v{n + 2}"]) for n in range(count)
    ]
    weights = (
        numpy_helper.from_array(rng.random((WIDTH, WIDTH), np.float32), f"w{n}")
        for n in range(count)
    )
    return chain(nodes, weights, WIDTH)


def make(name):
    path = CACHE / f"{name}.onnx"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        size = int(re.match(r"\d+", name)[0])
        blocks = (node for number in range(size // 4) for node in split_block(number))
        model = chain(list(blocks), [], 10) if name.endswith("nodes") else heavy(size)
        onnx.save(model, path, save_as_external_data="external" in name, location=f"{name}.data")
    return path


if __name__ == "__main__":
    print(make(sys.argv[1]))
