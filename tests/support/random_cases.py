"""A random graph, annotated as exporters and editors do it, and the options of one run."""

import itertools
import random
from dataclasses import dataclass
from functools import lru_cache

import onnx
from judges import copy_of, dims_of, graphs, real_shapes
from onnx import helper, shape_inference
from random_graphs import FLOAT, INPUTS, SIZES, feeds_at, random_graph

MODES = (
    *("default", "default", "default", "annotate", "pin", "pin and fold", "fold"),
    *("opset", "lower", "dynamic batch", "free an axis"),
)
STYLES = ("bare", "inferred", "stale", "half stale", "half stale")
SPELLINGS = (
    *({}, {}, {}),
    {"N": "p2o.Dim.0", "M": "batch size"},
    {"N": -1, "M": -1, "H": -1},
    {"N": None, "M": None},
    {"N": "?", "M": "?"},
)


@dataclass
class Case:
    model: onnx.ModelProto
    mode: str
    options: dict
    sizes: list  # at which the result has to agree with the original
    is_honest: bool  # no annotation is false


@lru_cache(maxsize=1)
def _graph(seed):
    return pruned(random_graph(random.Random(seed)))


def random_case(seed, number):
    """A graph takes longer to find than to judge, so it serves several cases."""
    model, rng = copy_of(_graph(f"{seed} {number // 4}")), random.Random(f"{seed} case {number}")
    mode, style = rng.choice(MODES), rng.choice(STYLES)
    is_static = mode in ("dynamic batch", "free an axis")
    spelling = SIZES[0] if is_static else rng.choice(SPELLINGS)
    if mode == "default" and rng.random() < 0.2:
        spelling = {"M": "N"}  # onnxruntime lets them differ all the same
    model = annotated(model, spelling, style, rng)
    sizes = SIZES[:1] if is_static else SIZES
    if "pin" in mode:
        sizes = [rng.choice(SIZES)]
    options = options_for(mode, model, sizes[0], spelling, rng)
    is_honest = style == "bare" and {-1, "?", "N"}.isdisjoint(spelling.values())
    return Case(model, mode, options, sizes, is_honest)


def options_for(mode, model, sizes, spelling, rng):
    if "pin" in mode:
        shapes = {name: array.shape for name, array in feeds_at(sizes).items()}
        some = {name: sizes[name] for name in rng.sample("NMH", rng.randint(1, 3))}
        pins = {"input_shapes": shapes} if spelling else {"dims": some}
        return pins | {"fold": "fold" in mode}
    operators = sorted({node.op_type for node in model.graph.node if not node.domain})
    return {
        "default": {},
        "annotate": {"annotate": True},
        "fold": {"fold": True},
        "opset": {"opset": rng.choice([11, 13, 17, 18, 21, 23])},
        "lower": {"lower": [rng.choice([*operators, "functions", "contrib"])]},
        "dynamic batch": {"dynamic_batch": True},
        "free an axis": {"input_shapes": {name: [1, 4, "H"] for name in INPUTS}},
    }[mode]


def pruned(model):
    """Without what no output needs."""
    graph, needed, kept = model.graph, {entry.name for entry in model.graph.output}, []
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output):
            kept.insert(0, node)
            for body in graphs(onnx.GraphProto(node=[node])):
                for inner in body.node:
                    needed.update(inner.input, inner.output, [inner.op_type, inner.domain])
    result = copy_of(model)
    result.graph.ClearField("node")
    result.graph.node.extend(kept)
    for items in (result.graph.initializer, result.graph.value_info, result.functions):
        for item in [item for item in items if item.name not in needed]:
            items.remove(item)
    for entry in [e for e in result.opset_import if e.domain and e.domain not in needed]:
        result.opset_import.remove(entry)
    return result


def redeclare(entry, dims, dtype=None):
    dtype = dtype or entry.type.tensor_type.elem_type
    entry.type.CopyFrom(helper.make_tensor_type_proto(dtype, dims))


def spelled(model, spelling):
    model = copy_of(model)
    for entry in model.graph.input:
        redeclare(entry, [spelling.get(dim, dim) for dim in INPUTS[entry.name]])
    return model


def annotated(model, spelling, style, rng):
    """Stale annotations are those of an export at the first sizes."""
    (real,) = real_shapes(model, [feeds_at(SIZES[0])])
    for entry in model.graph.output:
        redeclare(entry, [None] * len(real[entry.name]), FLOAT)
    if style == "bare":
        return spelled(model, spelling)
    if style == "inferred":
        return shape_inference.infer_shapes(spelled(model, spelling))
    model = spelled(shape_inference.infer_shapes(spelled(model, SIZES[0])), spelling)
    for entry in (*model.graph.output, *model.graph.value_info):
        if entry.name in real and entry.type.tensor_type.elem_type:
            redeclare(entry, real[entry.name])
    if style == "half stale":
        _blur(model, rng)
    return model


def _blur(model, rng):
    invented = (f"unk__{number}" for number in itertools.count(1000))
    for graph in graphs(model.graph):
        for entry in [entry for entry in graph.value_info if rng.random() < 0.3]:
            graph.value_info.remove(entry)
        for entry in (*graph.output, *graph.value_info):
            if dims := dims_of(entry):
                vague = rng.choice([None, None, -1, "?", "invented", "invented"])
                blurred = [next(invented) if vague == "invented" else vague for _ in dims]
                redeclare(entry, [rng.choice(pair) for pair in zip(dims, blurred, strict=True)])
