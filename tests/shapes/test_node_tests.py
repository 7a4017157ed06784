"""ONNX's own node tests: their models, inputs and expected outputs are the judge."""

import random

import faults
import numpy as np
import onnx
import pytest
from judges import assert_same, assert_valid, copy_of, dims_of, is_valid, node_tests, run
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import onnxfix

SHARDS = 4


@pytest.fixture(scope="module")
def all_tests():
    return [test for test in node_tests() if is_valid(test.model)]


@pytest.fixture(params=range(SHARDS))
def tests(request, all_tests):
    return all_tests[request.param :: SHARDS]


def arrays(values):
    return [numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]


def feeds_of(test, model):
    names = [entry.name for entry in test.model.graph.input]
    values = [np.array(v) if isinstance(v, np.generic) else v for v in arrays(test.data_sets[0][0])]
    return {
        n: v
        for n, v in zip(names, values, strict=True)
        if any(e.name == n for e in model.graph.input)
    }


def with_constants(test):
    """With all inputs but the first as initializers, as real models have axes and sizes."""
    model = copy_of(test.model)
    for name, value in list(feeds_of(test, model).items())[1:]:
        if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
            model.graph.initializer.append(numpy_helper.from_array(value, name))
            model.graph.input.remove(next(e for e in model.graph.input if e.name == name))
    model.ir_version = max(model.ir_version, 4)
    return model


def runs_right(test, model):
    """Whether onnxruntime gives the expected outputs; None if it does not run the model."""
    model = copy_of(model)
    model.ir_version = min(model.ir_version, 10)
    try:
        outputs = run(model, feeds_of(test, model))
    except Exception:
        return None
    return matches(test, outputs)


def matches(test, outputs):
    try:
        assert_same(outputs, arrays(test.data_sets[0][1]), 2e-3)
    except (AssertionError, TypeError, ValueError):
        return False
    return True


def failures(tests, check):
    found = []
    for test in tests:
        try:
            check(test)
        except Exception as error:
            found.append(f"{test.name}: {error!r:.900}")
    return "\n".join(found)


def test_repair_is_valid_and_final(tests):
    def check(test):
        result = onnxfix.fix(test.model)
        assert result.ok, result.findings
        assert_valid(result.model)
        assert onnxfix.fix(result.model).status == "clean"

    assert not (found := failures(tests, check)), found


@pytest.mark.parametrize("form", ["as it is", "constants", "symbolic"])
def test_nothing_inferred_contradicts_the_expected_arrays(tests, form):
    def check(test):
        model, sizes = copy_of(test.model) if form == "as it is" else with_constants(test), {}
        for output in model.graph.output:
            output.ClearField("type")
        for entry in model.graph.input if form == "symbolic" else ():
            for dim in entry.type.tensor_type.shape.dim:
                if dim.dim_value:
                    sizes[f"d{len(sizes)}"] = dim.dim_value
                    dim.dim_param = f"d{len(sizes) - 1}"
        result = onnxfix.fix(model, annotate=True)
        assert not [f for f in result.findings if f.rule == "contradiction"]
        expected = zip(test.model.graph.output, arrays(test.data_sets[0][1]), strict=True)
        for output, (original, array) in zip(result.model.graph.output, expected, strict=True):
            assert output.type.tensor_type.elem_type in (0, original.type.tensor_type.elem_type)
            if (dims := dims_of(output)) is not None:
                values = [eval(dim, {}, sizes) if isinstance(dim, str) else dim for dim in dims]
                pairs = zip(values, np.shape(array), strict=True)
                assert all(value in (None, size) for value, size in pairs), (dims, np.shape(array))

    assert not (found := failures(tests, check)), found


def test_injected_faults_are_repaired_in_one_run(tests):
    def check(test):
        model = with_constants(test)
        if not is_valid(model):
            return
        was_right = runs_right(test, model)
        injected = faults.inject(model, random.Random(test.name))
        result = onnxfix.fix(model)
        assert result.ok, (injected, result.findings)
        assert is_valid(result.model), injected
        assert not was_right or runs_right(test, result.model), injected

    assert not (found := failures(tests, check)), found


def reference_is_right(test, model):
    try:
        return matches(test, ReferenceEvaluator(model).run(None, feeds_of(test, model)))
    except Exception:
        return None


@pytest.mark.filterwarnings("ignore")
def test_opset_conversion_is_right_or_blocks(tests):
    converted = []

    def check(test):
        if any(word in test.name for word in ("training_dropout", "bernoulli", "random")):
            return  # their results are random
        model = with_constants(test)
        was_right = runs_right(test, model)
        count = 1 if "expanded" in test.name else 3  # an operator's tests share the opsets out
        for opset in random.Random(test.name).sample((11, 12, 13, 17, 18, 21), count):
            try:
                result = onnxfix.fix(model, opset=opset)
            except onnxfix.UsageError:
                continue
            assert is_valid(result.model) or not is_valid(model), (opset, result.findings)
            is_right = runs_right(test, result.model)
            converted.append(is_right)
            if is_right is False:
                assert was_right is not True, opset
                assert was_right is False or reference_is_right(test, result.model), opset
            # Back again: a form that onnxruntime has no kernel for is checked this way.
            if is_right is None and was_right and model.opset_import[0].version >= 11:
                back = onnxfix.fix(result.model, opset=model.opset_import[0].version).model
                assert runs_right(test, back), opset

    assert not (found := failures(tests, check)), found
    assert converted.count(True) > 250
