"""Putting a node through its rewrite, and judging what comes out."""

import pickle
import tempfile
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from judges import assert_valid, copy_of, graphs, is_valid, node_tests, run
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import onnxfix
from onnxfix.graph.roles import SETTINGS
from onnxfix.rewrites.lowering import loosest

CACHE = Path(__file__).parents[2] / ".cache"
TOLERANCES = {"float64": 1e-6, "float32": 1e-4, "float16": 5e-3, "bfloat16": 4e-2}
APPROXIMATE_TOLERANCE = 0.05
# onnxruntime gives other arrays than these tests expect, and a rewrite keeps what it gives.
DISPUTED = {
    "test_averagepool_1d_dilations_same_lower",
    "test_averagepool_1d_dilations_same_upper",
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
}


@dataclass
class Case:
    name: str
    model: onnx.ModelProto
    feeds: dict
    expected: list


class RefusedError(Exception):
    """The product said why it does not rewrite the node."""


def name_of(node):
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def operators(model):
    return {name_of(node) for graph in graphs(model.graph) for node in graph.node}


@cache
def node_cases():
    """ONNX's node tests by operator. Making them takes ten seconds, so they are kept on disk."""
    path = CACHE / f"onnx-cases-{onnx.__version__}-{np.__version__}.pickle"
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=CACHE, delete=False) as file:
            pickle.dump(list(map(_case, filter(_is_usable, node_tests()))), file)
        Path(file.name).replace(path)
    by_operator = defaultdict(list)
    for case in pickle.loads(path.read_bytes()):
        for op in set(map(name_of, case.model.graph.node)):
            by_operator[op].append(case)
    return dict(by_operator)


def _is_usable(test):
    return "_expanded" not in test.name and is_valid(test.model)


def _case(test):
    inputs, outputs = (list(map(_array, values)) for values in test.data_sets[0])
    names = [entry.name for entry in test.model.graph.input]
    return Case(test.name, test.model, dict(zip(names, inputs, strict=True)), outputs)


def _array(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.array(value) if isinstance(value, np.generic) else value


def judged_by_onnxruntime(name, model, feeds):
    return Case(name, model, feeds, run(model, feeds))


def with_constant_settings(case):
    """Axes, pads, lengths and the like as initializers, as real models have them."""
    model, feeds = copy_of(case.model), dict(case.feeds)
    for node in model.graph.node:
        for position, name in enumerate(node.input):
            value = feeds.get(name)
            if isinstance(value, np.ndarray) and _is_setting(node, position, value):
                model.graph.initializer.append(numpy_helper.from_array(feeds.pop(name), name))
                model.graph.input.remove(next(e for e in model.graph.input if e.name == name))
    model.ir_version = max(model.ir_version, 4)
    return replace(case, model=model, feeds=feeds)


def _is_setting(node, position, value):
    if position in SETTINGS.get(node.op_type, ()) or (position == 1 and "Scatter" in node.op_type):
        return True
    return position > 0 and value.size == 1


def with_dynamic_dims(case):
    """Each size above 1 of an input gets a name of its own, so that little is proven."""
    model = copy_of(case.model)
    for at, entry in enumerate(model.graph.input):
        for axis, dim in enumerate(entry.type.tensor_type.shape.dim):
            if dim.dim_value != 1:
                dim.dim_param = f"d{at}_{axis}"
    for entry in model.graph.output:
        for dim in entry.type.tensor_type.shape.dim:
            dim.Clear()
    return replace(case, model=model)


def rewritten(case, **keywords):
    """The model after a run with these options, and the loosest grade that was used."""
    scalars = {name: [] for name, value in case.feeds.items() if getattr(value, "ndim", 1) == 0}
    try:
        result = onnxfix.fix(case.model, **{"input_shapes": scalars} | keywords)
    except onnxfix.UsageError as error:
        raise RefusedError(str(error)) from error
    errors = [f for f in result.findings if f.severity == "error" and not f.fixed]
    if errors:
        assert errors[0].rule in ("lower", "opset", "target"), errors
        raise RefusedError(errors[0].message)
    return result.model, loosest("exact", *(finding.grade for finding in result.findings))


def assert_right(case, model, grade, same_kernels=True):
    """It is valid and gives the expected arrays. If exact, it gives the original's bits."""
    assert_valid(model)
    before = _run_if_possible(case.model, case.feeds)
    after = run(model, case.feeds) if before else _run_if_possible(model, case.feeds)
    if after is None:  # onnxruntime has no kernel for a type
        with np.errstate(all="ignore"):
            after = ReferenceEvaluator(model).run(None, case.feeds)
    assert_close(after, before if case.name in DISPUTED else case.expected, grade)
    if before and same_kernels and grade == "exact":
        np.testing.assert_equal(after, before)


def _run_if_possible(model, feeds):
    try:
        return run(model, feeds)
    except Exception:  # its errors have no common class
        return None


def assert_close(actual, expected, grade):
    for new, old in zip(actual, expected, strict=True):
        if isinstance(old, list):
            assert_close(new, old, grade)
            continue
        new, old = np.asarray(new), np.asarray(old)
        if old.dtype.name.startswith("float8"):  # which onnxruntime returns as bytes
            new = new.view(old.dtype)
        assert (new.shape, new.dtype) == (old.shape, old.dtype)
        if "float" in old.dtype.name:
            bound = TOLERANCES.get(old.dtype.name, 0)
            bound = APPROXIMATE_TOLERANCE if grade == "approximate" else bound
            np.testing.assert_allclose(new.astype(float), old.astype(float), bound, bound)
        elif grade != "exact" and old.dtype.name in ("int8", "uint8", "int16", "uint16"):
            np.testing.assert_allclose(new.astype(int), old.astype(int), rtol=0, atol=1)
        else:
            np.testing.assert_array_equal(new, old)
