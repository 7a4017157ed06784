"""Shape engines against the shapes that onnxruntime really produces, on the files as they are.

A tensor of the main graph is exact if each of its dims is a number or a formula over the inputs'
dim names, and is right for each set of inputs. It is open if it is not, though its shape does not
depend on the data. `shapes.py NAME...` takes only those models.
"""

import logging
import math
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

TESTS = Path(__file__).parents[1] / "tests"
sys.path[:0] = [str(TESTS / "support"), str(TESTS / "real")]

import judges
import onnx
import zoo
from processes import header, row

from onnxfix.graph.roles import SETTINGS

FUNCTIONS = {"floor": math.floor, "ceiling": math.ceil, "Mod": lambda a, b: a % b}
FUNCTIONS |= {"min": min, "max": max, "Min": min, "Max": max}
# The inputs whose contents decide the shape of the result.
DECIDING = {op: list(positions) for op, positions in SETTINGS.items()}
DECIDING |= {op: [0] for op in ("NonZero", "Unique", "Tokenizer", "If")}
DECIDING |= {"Compress": [1], "NonMaxSuppression": [0, 1], "Loop": [0, 1]}


def with_onnxfix(path):
    with tempfile.TemporaryDirectory() as folder:
        judges.command(path, Path(folder, "out.onnx"), "--annotate")
        return onnx.load(Path(folder, "out.onnx"))


def with_onnx(path):
    return onnx.shape_inference.infer_shapes(onnx.load(path), data_prop=True)


def with_onnxruntime(path):
    from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

    return SymbolicShapeInference.infer_shapes(onnx.load(path), auto_merge=True)


def with_onnx_shape_inference(path):
    import onnx_ir
    from onnx_shape_inference import infer_symbolic_shapes

    return onnx_ir.to_proto(infer_symbolic_shapes(onnx_ir.from_proto(onnx.load(path))))


ENGINES = {
    "onnxfix": with_onnxfix,
    "onnx": with_onnx,
    "onnxruntime": with_onnxruntime,
    "onnx-shape-inference": with_onnx_shape_inference,
}


def shaped_by_data(model):
    """The values whose shape may depend on the inputs' contents, read off the graph alone."""
    stored = {tensor.name for tensor in model.graph.initializer}
    data, shaped = {entry.name for entry in model.graph.input} - stored, set()
    for node in model.graph.node:
        bodies = [body for a in node.attribute if a.HasField("g") for body in judges.graphs(a.g)]
        reads = {*node.input, *(name for b in bodies for inner in b.node for name in inner.input)}
        deciding = {
            name for at, name in enumerate(node.input) if at in DECIDING.get(node.op_type, ())
        }
        if reads & shaped or deciding & data:
            shaped.update(node.output)
            data.update(node.output)
        elif reads & data and node.op_type not in ("Shape", "Size"):
            data.update(node.output)
    return shaped


def value_of(dim, sizes):
    """A declared dim as a number, or None unless it is a formula over these names."""
    if not isinstance(dim, str):
        return dim
    if dim in sizes:
        return sizes[dim]
    names = "|".join(map(re.escape, sorted(sizes, key=len, reverse=True)))
    text = (
        re.sub(rf"(?<![\w.])({names})(?![\w.])", lambda found: str(sizes[found[0]]), dim)
        if sizes
        else dim
    )
    try:
        return eval(text, {"__builtins__": {}}, FUNCTIONS)
    except (NameError, SyntaxError, ZeroDivisionError):
        return None


def score(model, runs, shapes):
    """The names of the exact tensors, and of those with a false claim."""
    entries = *model.graph.value_info, *model.graph.output
    claims = {entry.name: judges.dims_of(entry) for entry in entries}
    exact, false = set(shapes[0]), set()
    for feeds, real in zip(runs, shapes, strict=True):
        sizes = judges.input_sizes(model, feeds)
        sizes.pop("?", None)  # it stands for several sizes
        for name, shape in real.items():
            dims = claims.get(name)
            values = dims and [value_of(dim, sizes) for dim in dims]
            if values != list(shape):
                exact.discard(name)
            if values is not None and not agrees(values, shape):
                false.add(name)
    return exact, false


def agrees(values, shape):
    pairs = zip(values, shape, strict=False)
    return len(values) == len(shape) and all(value in (None, size) for value, size in pairs)


def cell(counts):
    parts = [f"{counts['exact']:,}"]
    parts += [f"{counts[kind]:,} {kind}" for kind in ("open", "false", "crashed") if counts[kind]]
    return ", ".join(parts)


def main():
    logging.disable(logging.CRITICAL)
    header("Model", "Tensors", "Follow the data", *ENGINES)
    sums = {tool: Counter() for tool in ENGINES}
    tensors = Counter()
    for name in sys.argv[1:] or zoo.ZOO:
        path, runs, cells = zoo.model(name), zoo.feeds(name), []
        model = onnx.load(path)
        shapes = judges.real_shapes(model, runs)
        fixed = shapes[0].keys() - shaped_by_data(model)
        for tool, engine in ENGINES.items():
            try:
                exact, false = score(engine(path), runs, shapes)
            except Exception:
                sums[tool].update(open=len(fixed), crashed=1)
                cells.append("crash")
                continue
            counts = Counter(exact=len(exact), open=len(fixed - exact - false), false=len(false))
            sums[tool].update(counts)
            cells.append(cell(counts))
        sizes = Counter(all=len(shapes[0]), data=len(shapes[0]) - len(fixed))
        tensors.update(sizes)
        row(name, *(f"{count:,}" for count in sizes.values()), *cells)
    row("All", *(f"{count:,}" for count in tensors.values()), *map(cell, sums.values()))


if __name__ == "__main__":
    main()
