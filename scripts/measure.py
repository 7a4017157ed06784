"""A runtime's table, from running the probes in it. A wrong result counts as a refusal.

Each probe is a set of words (node_forms.py). The table gets the fewest words that are in the
probes which failed, and in none which passed.
"""

import re
import sys
from collections import Counter
from dataclasses import replace

import judges
import numpy as np
import probes
import runtimes
from onnx import TensorProto
from registry import has_body

from onnxfix.graph.dtypes import NAMES, dtype_text
from onnxfix.graph.schemas import NEWEST, history

OLDEST_OPSET, USUAL_OPSET = 11, 18
USUAL_TYPES = ("float", "float16", "int64", "int32", "bool", "uint8")
# These take most of a second for each probe. They get a few forms in one opset, and variable sizes.
SLOW, FEW = ("iree",), 6
STATIC = ("qnn",)
# Types that a runtime computes with, but cannot always hand back.
UNREADABLE = {"tract": [TensorProto.INT64]}
RANDOM = ("Bernoulli", "Dropout", "Multinomial")


class Trial:
    """The probes of one operator in one runtime."""

    def __init__(self, target, given):
        self.target, self.results, self.opsets = target, [], {}
        opset = USUAL_OPSET if target in SLOW else self._find_opset(given[:2])
        chosen, patience = (_few(given), 2) if target in SLOW else (given, 5)
        for probe in chosen:
            moved = probe.in_opset(opset) if opset else None
            # An operator that is missing need not be tried in every form.
            if len(self.results) < patience or self.passed:
                self.attempt(moved or probe)
        if not self.passed:
            self._from_sizes(given[0].in_opset(opset or USUAL_OPSET))
        self.mostly_fails = sum(bool(problem) for _, problem in self.results[:4]) > 2
        if self.passed:
            self._vary()

    @property
    def passed(self):
        return [probe for probe, problem in self.results if not problem]

    def problem(self, probe):
        half = any(operand.fact.dtype == TensorProto.FLOAT16 for operand in probe.operands)
        tolerance = 1e9 if probe.op in RANDOM else 0.01 if half else 0
        model = probe.with_float_outputs(UNREADABLE.get(self.target, ()))
        return runtimes.problem(self.target, model, probe.feed, probe.expected, tolerance)

    def attempt(self, probe):
        """Whether it passes."""
        if probe is None or not probe.expected:
            return False
        self.results.append((probe, self.problem(probe)))
        return not self.results[-1][1]

    def _find_opset(self, given):
        """Try each version of the operator, and give the working opset nearest to the usual."""
        starts = [schema.since for schema in history("", given[0].op)]
        if not starts:  # another domain's, or onnxruntime's own
            return USUAL_OPSET
        for first, end in zip(starts, [*starts[1:], NEWEST[""] + 1], strict=True):
            opset = min(max(first, USUAL_OPSET), end - 1)
            if opset >= OLDEST_OPSET:
                moved = list(filter(None, (probe.in_opset(opset) for probe in given)))
                if moved:
                    works = any(not self.problem(probe) for probe in moved)
                    self.opsets[first, end - 1, opset] = works
        working = [opset for (*_, opset), works in self.opsets.items() if works]
        return min(working, key=lambda opset: abs(opset - USUAL_OPSET), default=None)

    def _from_sizes(self, probe):
        """ConstantOfShape and Range may work on what follows from sizes, though not on data."""
        if probe and probe.op == "Range":
            probe = probe.with_type(TensorProto.INT64) or probe
        if probe and probe.op in ("ConstantOfShape", "Range"):
            self.attempt(replace(probe, fed=frozenset(), computed=probe.node.input[0]))

    def _vary(self):
        """Change one thing at a time in a probe that passes."""
        base, tried = self.passed[0], set()
        for probe in self.passed:
            names = filter(None, probe.node.input)
            for name, operand in zip(names, probe.operands, strict=False):
                is_wanted = self.target not in SLOW or operand.fact.dtype == TensorProto.INT64
                if is_wanted and not operand.is_variable and operand.name not in tried:
                    tried.add(operand.name)
                    self._vary_input(probe, name)
        if self.target in SLOW:
            return
        if self.target not in STATIC:
            self._vary_size()
        if base.main and history("", base.op) and base.op != "Cast":
            for name in USUAL_TYPES:
                self.attempt(base.with_type(getattr(TensorProto, name.upper())))

    def _vary_size(self):
        """A probe's constants may fix its size, so a few get a try."""
        for probe in self.passed[:3]:
            if self.attempt(replace(probe, is_dynamic=True)):
                return

    def _vary_input(self, probe, name):
        fails = not self.attempt(replace(probe, fed=probe.fed | {name}, computed=""))
        if fails and self.target not in STATIC and probe.arrays[name].dtype == np.int64:
            self.attempt(replace(probe, computed=name))

    def versions(self):
        """The lowest and highest opset that work, if others do not."""
        working = [key for key, works in self.opsets.items() if works]
        if not working or all(self.opsets.values()):
            return None
        spans = list(self.opsets)
        low = 1 if working[0] == spans[0] else working[0][0]
        high = NEWEST[""] if working[-1] == spans[-1] else working[-1][1]
        return [low, high] if (low, high) != (1, NEWEST[""]) else None

    def culprits(self, element_types):
        """The words that explain the failures, and how many failures have no such word."""
        innocent = set().union(*(probe.words for probe in self.passed))
        cases = []
        for probe, problem in self.results:
            if problem and _types_of(probe) <= element_types:
                cases.append(_telling(probe.words, innocent))
                note = " ".join(problem.split())[:400]
                print(f"  {probe.op} {sorted(cases[-1])}: {note}", file=sys.stderr)
        found, main = [], self.passed[0].main
        while counts := Counter(word for words in cases for word in words):
            order = {w: (-n, _vagueness(w, main, innocent), w) for w, n in counts.items()}
            found.append(min(order, key=order.get))
            cases = [words for words in cases if found[-1] not in words]
        return sorted(found), len(cases)


def _few(given):
    """Those of the first that differ in more than their types."""
    seen = set()
    for at, probe in enumerate(given[:FEW]):
        words = {word for word in probe.words if word.partition("=")[2] not in NAMES.values()}
        if not at or words - seen:
            yield probe
        seen |= words


def _telling(words, innocent):
    """Not the defaults of attributes that came with a later opset than the probes that passed."""
    known = {_name(word) for word in innocent}
    return {w for w in words - innocent if _name(w) in known or f"!{_name(w)}" not in words}


def _name(word):
    return re.split("[=<]", word.lstrip("!"))[0]


def _vagueness(word, main, innocent):
    """Among words that explain as many failures, the least vague is taken."""
    name, _, value = word.partition("=")
    if value in NAMES.values() and name in innocent:
        return 0 if main and name == main.name else 1
    if word == "empty" or value == "variable":
        return 2
    if (
        " " in word
        or word.startswith(("rank=", "!"))
        or value in ("scalar", "data", *NAMES.values())
    ):
        return 5
    return 3 if value else 4


def _types_of(probe):
    return {dtype_text(operand.fact.dtype) for operand in probe.operands}


def _whole_graphs(target):
    """The operators of the graphs that run."""
    for model, feed in probes.written("whole"):
        if not runtimes.problem(target, model, feed, judges.run(model, feed)):
            yield from (node.op_type for node in model.graph.node)


def _stored_types(target):
    x = np.arange(4, dtype=np.float32)
    for dtype in history("", "Cast")[-1].inputs[0].dtypes - {TensorProto.STRING}:
        if not runtimes.problem(target, probes.stored(dtype), {"x": x}, [x + 1]):
            yield dtype_text(dtype)


def _is_composite(op):
    """Whether it can be written in others: it came as a function, or is onnxruntime's own."""
    return not history("", op) or has_body(history("", op)[0])


def measure(target):
    trials = {op: Trial(target, given) for op, given in probes.by_operator().items()}
    passed = [probe for trial in trials.values() for probe in trial.passed]
    element_types = set(_stored_types(target)).union(*map(_types_of, passed))
    operators = {"Constant", *_whole_graphs(target)}
    sections = {"versions": {}, "constants": {}, "forms": {}}
    for op, trial in trials.items():
        # onnxruntime's own operators in the default domain do not pass onnx's checker.
        if not trial.passed or not ("." in op or history("", op)):
            continue
        words, unexplained = trial.culprits(element_types)
        if _is_composite(op) and (unexplained or trial.mostly_fails):
            continue  # there is no telling which of its forms work
        operators.add(op)
        variable = [word for word in words if word.endswith("=variable")]
        sections["versions"][op] = trial.versions()
        sections["constants"][op] = [word.partition("=")[0] for word in variable]
        sections["forms"][op] = [word for word in words if word not in variable]
    return {
        "version": runtimes.version(target),
        "element_types": sorted(element_types),
        "operators": sorted(operators),
        **sections,
    }
