"""Shape engines against the shapes that onnxruntime really produces, on the real models.

Every engine gets the same model: without value_info and output shapes, and with a distinct
identifier for each dynamic input dim. A tensor is exact if each of its dims is a number or a
formula over those identifiers, and is right at both input sizes.
"""

import logging
import math
import sys
import time
from pathlib import Path

TESTS = Path(__file__).parents[1] / "tests"
sys.path[:0] = [str(TESTS / "support"), str(TESTS / "real")]

import judges
import onnx
import zoo

import onnxfix
from onnxfix.graph.index import Index
from onnxfix.graph.weights import Weights
from onnxfix.shapes import infer

FUNCTIONS = {"floor": math.floor, "ceiling": math.ceil, "Min": min, "Max": max}
FUNCTIONS["Mod"] = lambda a, b: a % b


def prepared(name):
    model = judges.without_annotations(onnx.load(zoo.model(name)))
    names = {}
    for entry in model.graph.input:
        for axis, dim in enumerate(entry.type.tensor_type.shape.dim):
            if dim.dim_value <= 0:
                key = dim.dim_param if len(dim.dim_param) > 1 else (entry.name, axis)
                dim.dim_param = names.setdefault(key, f"d{len(names)}")
    return model


def with_onnxfix(model):
    scalars = {entry.name: [] for entry in model.graph.input if judges.dims_of(entry) == []}
    return onnxfix.fix(model, annotate=True, input_shapes=scalars).model


def with_onnx(model):
    return onnx.shape_inference.infer_shapes(model, data_prop=True)


def with_onnxruntime(model):
    from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

    return SymbolicShapeInference.infer_shapes(model, auto_merge=True)


def with_onnx_shape_inference(model):
    import onnx_ir
    from onnx_shape_inference import infer_symbolic_shapes

    return onnx_ir.to_proto(infer_symbolic_shapes(onnx_ir.from_proto(model)))


ENGINES = {
    "onnxfix": with_onnxfix,
    "onnx": with_onnx,
    "onnxruntime": with_onnxruntime,
    "onnx-shape-inference": with_onnx_shape_inference,
}


def score(model, runs, shapes):
    """The names of the exact tensors, and of those with a false claim."""
    claims = judges.declared_dims(model)
    exact, false = set(shapes[0]), set()
    for feeds, real in zip(runs, shapes, strict=True):
        sizes = judges.input_sizes(model, feeds) | FUNCTIONS
        for name, shape in real.items():
            dims = claims.get(name)
            values = dims and [judges.value_of(dim, sizes) for dim in dims]
            if values != list(shape):
                exact.discard(name)
            if values is not None and (
                len(values) != len(shape)
                or any(value not in (None, size) for value, size in zip(values, shape, strict=True))
            ):
                false.add(name)
    return exact, false


def walk_seconds(model):
    """The first walk of a model: nothing of it is in the algebra's caches yet."""
    index, started = Index(model, Weights()), time.perf_counter()
    infer(index)
    return time.perf_counter() - started, len(index.nodes())


def main():
    logging.disable(logging.CRITICAL)
    print("| Model | Tensors |", " | ".join(ENGINES), "| µs a node | onnxruntime's time / ours |")
    print("|---" * (len(ENGINES) + 4) + "|")
    for name in sys.argv[1:] or zoo.ZOO:
        model, runs = prepared(name), zoo.feeds(name)
        shapes, cells, slower = judges.real_shapes(model, runs), [], ""
        seconds, nodes = walk_seconds(model)
        for engine in ENGINES.values():
            copy, started = judges.copy_of(model), time.perf_counter()
            try:
                annotated = engine(copy)
            except Exception:
                cells.append("crash")
                continue
            if engine is with_onnxruntime:
                slower = f"{(time.perf_counter() - started) / seconds:.0f}"
            exact, false = score(annotated, runs, shapes)
            cells.append(f"{len(exact)}" + f", {len(false)} false" * bool(false))
        row = name, len(shapes[0]), *cells, f"{seconds / nodes * 1e6:.0f}", slower
        print("|", " | ".join(map(str, row)), "|", flush=True)


if __name__ == "__main__":
    main()
