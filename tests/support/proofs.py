"""The shape engine's facts, held against every tensor that onnxruntime computes."""

import numpy as np
import onnx
from judges import dims_of, session
from onnx import helper, numpy_helper, parser

from onnxfix.graph.index import Index
from onnxfix.graph.weights import Weights
from onnxfix.shapes import Fact, infer
from onnxfix.shapes.algebra import evaluate
from onnxfix.shapes.symbols import fresh_symbols
from onnxfix.shapes.values import Ratio
from onnxfix.shapes.witness import holds


def graph(inputs, nodes, opset=21, **constants):
    """A model that returns every value. A tuple stands for float weights of that shape."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "ai.onnx.ml": 3]>'
    model = parser.parse_model(f"{header} g ({inputs}) => () {{ {nodes} }}")
    for name, value in constants.items():
        array = np.ones(value, np.float32) if isinstance(value, tuple) else np.asarray(value)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    names = [name for node in model.graph.node for name in node.output if name]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return model


def facts_of(model, feeds=None):
    """The facts and the main scope, for the declared shapes or for those of the feeds."""
    index = Index(model, Weights())
    dtypes = {entry.name: entry.type.tensor_type.elem_type for entry in model.graph.input}
    inputs = {name: Fact(a.shape, None, dtypes[name]) for name, a in (feeds or {}).items()}
    return infer(index, inputs, scalars=dtypes), index.main


def shape_of(model, name="y"):
    facts, main = facts_of(model)
    shape = facts.get(main, name).shape
    return shape and list(map(facts.names.spell, shape))


def feeds_for(model, sizes):
    feeds = {}
    for entry in model.graph.input:
        shape = [sizes.get(dim, dim) for dim in dims_of(entry)]
        dtype = helper.tensor_dtype_to_np_dtype(entry.type.tensor_type.elem_type)
        feeds[entry.name] = np.full(shape, "a b" if dtype.kind == "O" else 1, dtype)
    return feeds


def assert_true(fact, array, sizes, name):
    array = np.asarray(array)
    assert fact.dtype in (0, helper.np_dtype_to_tensor_dtype(array.dtype)), name
    if fact.shape is None:
        return
    assert len(fact.shape) == array.ndim, (name, fact, array.shape)
    pairs = [*zip(fact.shape, array.shape, strict=True)]
    pairs += zip(fact.value or (), array.ravel().tolist(), strict=False)
    for claim, real in pairs:
        if isinstance(claim, float):
            assert repr(claim) == repr(real), (name, fact, sizes)
        elif not (claim is None or isinstance(claim, Ratio) or fresh_symbols(claim)):
            assert evaluate(claim, sizes) == real, (name, fact, real, sizes)


def check(model, runs, exact=False):
    """Returns how many of the runs, each a dict of sizes, onnxruntime accepted.

    With numbers for the sizes nothing may be false, whatever they are. Formulas have to hold where
    the model's conditions do. With `exact` they have to give every size.
    """
    symbolic, main = facts_of(model)
    if exact:
        for output in model.graph.output:
            fact = symbolic.get(main, output.name)
            is_known = fact.shape is not None and not any(map(fresh_symbols, fact.shape))
            assert fact.wrap or (is_known and fact.dtype), (output.name, fact)
    runner, accepted = session(model), 0
    for sizes in runs:
        feeds = feeds_for(model, sizes)
        try:
            arrays = runner.run(None, feeds)
        except Exception:
            continue
        accepted += 1
        concrete, scope = facts_of(model, feeds)
        is_empty = any(isinstance(a, np.ndarray) and not a.size for a in [*arrays, *feeds.values()])
        assert is_empty or not [c for c in concrete.conflicts if c.certain], sizes
        is_covered = all(holds(c, sizes) for c in symbolic.conditions if _is_over_inputs(c))
        for output, array in zip(model.graph.output, arrays, strict=True):
            if not isinstance(array, list):
                assert_true(concrete.get(scope, output.name), array, sizes, output.name)
                if is_covered:
                    assert_true(symbolic.get(main, output.name), array, sizes, output.name)
    return accepted


def _is_over_inputs(condition):
    return not any(map(fresh_symbols, condition))
