"""Every rewrite on ONNX's node tests for its operator, and on the cases in tests/support/nodes.py.

A few cases of each operator run by default, and all of them with ALL_CASES=1.
"""

import math
import os
import tomllib
from collections import defaultdict
from functools import cache
from pathlib import Path

import onnx
import pytest
from lowered import (
    RefusedError,
    assert_right,
    node_cases,
    operators,
    rewritten,
    with_constant_settings,
    with_dynamic_dims,
)
from nodes import CASES, own_cases

from onnxfix.graph.index import Index
from onnxfix.graph.schemas import history, standard_operators
from onnxfix.graph.weights import Weights
from onnxfix.rewrites.builder import Builder
from onnxfix.rewrites.lowering import all_rewrites, can_lower, forms_of
from onnxfix.shapes import infer

RUNS_ALL = bool(os.environ.get("ALL_CASES"))
SAMPLED = 4  # node tests of each operator
OLDEST, NEWEST = 11, min(27, onnx.defs.onnx_opset_version())  # onnxruntime lacks kernels in 28
REFUSALS = tomllib.loads(Path(__file__).with_name("refusals.toml").read_text())
RANDOM = ("bernoulli", "training_dropout", "random")  # no array is the expected one

VARIANTS = {
    "oldest": lambda case: (with_constant_settings(case), OLDEST),
    "dynamic": lambda case: (with_dynamic_dims(with_constant_settings(case)), NEWEST),
    "fed": lambda case: (case, None),
}


@cache
def subjects():
    """What `--lower` can name, with its operators. Those of onnxruntime have tests of their own."""
    registered = {op for op in all_rewrites() if history(*op.rpartition(".")[::2])}
    found = defaultdict(set)
    for op in registered | standard_operators() | set(CASES):
        for rewrite in all_rewrites().get(op, ()):
            found[rewrite.form or op].add(op)
        if can_lower(op):
            found[op].add(op)
    return {name: sorted(found[name]) for name in sorted(found)}


def cases_of(op, name):
    cases = [c for c in node_cases().get(op, []) if not any(word in c.name for word in RANDOM)]
    own = own_cases(op)
    if name != op:
        cases, own = ([case for case in each if has_form(case, name)] for each in (cases, own))
    count = SAMPLED if name == op else 1
    return cases[:: 1 if RUNS_ALL else math.ceil(len(cases) / count) or 1] + own


def has_form(case, form):
    index = Index(with_constant_settings(case).model, Weights())
    patches = map(Builder(index, infer(index)).patch, index.main.nodes)
    return any(rewrite.form == form for patch in patches for rewrite in forms_of(patch))


def check(case, name, opset):
    model, grade = rewritten(case, lower=[name], opset=opset, unsafe_fixes=True)
    assert name not in operators(model)
    # In an older opset onnxruntime may have another kernel, with other bits.
    assert_right(case, model, grade, not opset or opset >= case.model.opset_import[0].version)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", subjects())
def test_rewrite_is_right_or_refused_as_stated(name):
    cases = [case for op in subjects()[name] for case in cases_of(op, name)]
    failures, refusals = [], defaultdict(list)
    assert cases or name.lower() in RANDOM, "it needs a case in tests/support/nodes.py"
    for case in cases:
        for variant, vary in VARIANTS.items():
            varied, opset = vary(case)
            try:
                check(varied, name, opset)
            except RefusedError as error:
                refusals[variant].append(f"{case.name} ({variant}): {error}")
            except Exception as error:
                failures.append(f"{case.name} ({variant}): {type(error).__name__} {error!s:.600}")
    assert not failures, "\n".join(failures)
    stated = REFUSALS.get(name, {})
    counts = {variant: len(reasons) for variant, reasons in refusals.items()}
    reasons = "\n".join(reason for reasons in refusals.values() for reason in reasons)
    is_within = all(count <= stated.get(variant, 0) for variant, count in counts.items())
    assert counts == stated if RUNS_ALL else is_within, f"{counts} of {len(cases)}\n{reasons}"
