"""Every rewrite on ONNX's node tests for its operator, and on the cases in tests/support/nodes.py.

A few cases of each operator run by default, and all of them with ALL_CASES=1.
"""

import math
import os
import tomllib
from collections import defaultdict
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

from onnxfix.graph.schemas import history, standard_operators
from onnxfix.rewrites.lowering import all_rewrites, can_lower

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


def subjects():
    """What `--lower` can name, with its operator. Those of onnxruntime have tests of their own."""
    registered = {op for op in all_rewrites() if history(*op.rpartition(".")[::2])}
    ops = sorted(registered | standard_operators() | set(CASES))
    forms = [(op, r.form) for op in ops for r in all_rewrites().get(op, ()) if r.form]
    return [(op, op) for op in ops if can_lower(op)] + forms


def cases_of(op, name):
    cases = [c for c in node_cases().get(op, []) if not any(word in c.name for word in RANDOM)]
    if name != op:
        cases = [case for case in cases if has_form(case, name)]
    step = 1 if RUNS_ALL else math.ceil(len(cases) / SAMPLED) or 1
    return cases[::step] + [case for case in own_cases(op) if name == op or has_form(case, name)]


def has_form(case, form):
    try:
        return rewritten(case, lower=[form], select=["lower"])[0] != case.model
    except RefusedError:
        return True


def check(case, name, opset):
    model, grade = rewritten(case, lower=[name], opset=opset, unsafe_fixes=True)
    assert name not in operators(model)
    assert_right(case, model, grade)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("op", "name"), subjects())
def test_rewrite_is_right_or_refused_as_stated(op, name):
    cases, failures, refusals = cases_of(op, name), [], defaultdict(list)
    assert cases or op.lower() in RANDOM, "it needs a case in tests/support/nodes.py"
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
    stated = REFUSALS.get(op if name == op else f"{op} {name}", {})
    counts = {variant: len(reasons) for variant, reasons in refusals.items()}
    reasons = "\n".join(reason for reasons in refusals.values() for reason in reasons)
    is_within = all(count <= stated.get(variant, 0) for variant, count in counts.items())
    assert counts == stated if RUNS_ALL else is_within, f"{counts} of {len(cases)}\n{reasons}"
