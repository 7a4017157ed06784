"""How the time of each feature grows, at ten times the size along each axis. `growth.py [AXIS...]`.

The figures are CPU seconds within one process, so without the import. Linear growth gives 10.
"""

import gc
import sys
import tempfile
import time
from pathlib import Path

import onnx
import onnx_graphsurgeon as gs
from processes import header, row

import onnxfix


def each(pattern, count, separator="  "):
    return separator.join(pattern.format(i=i, j=i + 1) for i in range(count))


def chain(block, count, shape="N,8", constants="", opset=18):
    """Blocks that each turn v{i} into v{j}."""
    signature = f"(float[{shape}] v0) => (float[{shape}] v{count}) <{constants}>"
    return parse(f"{signature.removesuffix(' <>')} {{ {each(block, count)} }}", opset)


def parse(graph, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> g {graph}')


def layers(count, shape="N,8"):
    block = """s{i} = Shape<end=1>(v{i})  t{i} = Concat<axis=0>(s{i}, rest)
        r{i} = Reshape(v{i}, t{i})
        n{i} = LayerNormalization(r{i}, scale)  a{i}, b{i} = Split<axis=1, num_outputs=2>(n{i})
        m{i} = Mish(a{i})  v{j} = Concat<axis=1>(m{i}, b{i})"""
    return chain(
        block, count // 7, shape, "int64[1] rest = {-1}, float[8] scale = {1,2,3,4,5,6,7,8}"
    )


def many_inputs(count, shape="-1,4"):
    inputs, names = each(f"float[{shape}] x{{i}}", count, ", "), each("x{i}", count, ", ")
    return parse(f"({inputs}) => (float[{shape}] y) {{ y = Sum({names}) }}")


def many_outputs(count):
    outputs = each("float[1,4] y{i}", count, ", ")
    return parse(f"(float[N,4] x) => ({outputs}) {{ {each('y{i} = Relu(x)', count)} }}")


def branches(count):
    block = """v{j} = If(yes) <then_branch = t () => (float[N,8] v0) {{ v0 = Relu(v{i}) }},
        else_branch = e () => (float[N,8] q) {{ q = Neg(v{i}) }}>"""
    return chain(block, count, constants="bool yes = {1}")


def reshapes(count):
    block = "r{i} = Reshape(v{i}, deep)  v{j} = Reshape(r{i}, flat)"
    return chain(block, count // 2, "1,8", "int64[4] deep = {1,1,2,4}, int64[2] flat = {1,8}")


def twice_stored(count):
    weights = each("float[1] w{i} = {{1}}", count, ", ")
    return chain("v{j} = Add(v{i}, w{i})", count, constants=f"{weights}, {weights}")


def steps(count):
    signature = f"(float[{count},N,1] x, float[1,4,1] w) => (float[{count},1,N,1] y)"
    return parse(f"{signature} {{ y = LSTM<hidden_size=1>(x, w, w) }}")


PINNED = {"dims": {"N": 2}}
# The model of a size, the smaller size, and the options.
CASES = {
    "nodes": [
        (layers, 2000, options)
        for options in (
            {},
            {"annotate": True},
            {"opset": 13},
            {"lower": ["LayerNormalization", "Mish"]},
            {"fold": True, **PINNED},
            {"target": "onnxruntime==1.17"},
            {"target": "qnn", **PINNED},
            {"target": "tract"},
        )
    ],
    "inputs": [
        (many_inputs, 500, {}),
        (many_inputs, 500, {"target": "qnn"}),
        (lambda count: many_inputs(count, "1,4"), 500, {"dynamic_batch": True}),
    ],
    "outputs": [(many_outputs, 1000, {}), (many_outputs, 1000, {"target": "qnn", **PINNED})],
    "shadowed names": [(branches, 300, {}), (branches, 300, {"fold": True})],
    "open Reshapes": [
        (reshapes, 1000, {"dynamic_batch": True}),
        (lambda count: layers(count, "1,8"), 1000, {"input_shapes": {"v0": ["N", 8]}}),
    ],
    "duplicate initializers": [(twice_stored, 1000, {})],
    "unrolled steps": [(steps, 100, {"lower": ["LSTM"]})],
}


def seconds(call, *arguments, **options):
    gc.collect()
    started = time.process_time()
    call(*arguments, **options)
    return time.process_time() - started


def of_file(model, folder, options):
    onnx.save(model, folder / "in.onnx")
    return seconds(onnxfix.fix_file, folder / "in.onnx", folder / "out.onnx", **options)


def of_files(count, folder):
    (source := folder / str(count)).mkdir()
    for number in range(count):
        onnx.save(layers(42), source / f"{number}.onnx")
    return seconds(list, onnxfix.fix_many(source, folder / f"out{count}"))


def report(axis, how, size, timed):
    timed(size // 10)  # so that what the option imports is not counted
    small, large = timed(size), timed(10 * size)
    row(axis, how, f"{10 * size:,}", f"{large:.2f} s", f"{large / small:.0f}")


def main(folder):
    header("Axis", "Options", "Size", "Time", "Times that of a tenth")
    for axis in sys.argv[1:] or CASES:
        for make, size, options in CASES[axis]:
            how = ", ".join(f"`{key}={value!r}`" for key, value in options.items())
            report(axis, how, size, lambda n, m=make, o=options: of_file(m(n), folder, o))
    if not sys.argv[1:]:
        report("nodes", "a `ModelProto`", 2000, lambda n: seconds(onnxfix.fix, layers(n)))
        graph = lambda n: seconds(onnxfix.fix, gs.import_onnx(layers(n)))  # noqa: E731
        report("nodes", "a graphsurgeon `Graph`", 2000, graph)
        report("files", "", 30, lambda n: of_files(n, folder))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
