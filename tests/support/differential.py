"""Repair random models, and compare them with their originals in onnxruntime.

    python tests/support/differential.py SEED SECONDS [MODE]...

prints a small reproducer for each kind of failure. The reference is the original without
annotations and with optimizations off.
"""

import multiprocessing
import re
import signal
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace

import numpy as np
import onnx
from judges import (
    copy_of,
    dims_of,
    false_claims,
    graphs,
    is_valid,
    real_shapes,
    session,
    without_annotations,
)
from random_cases import pruned, random_case, redeclare
from random_graphs import SIZES, feeds_at

import onnxfix

MAY_REFUSE = ("opset", "lower", "dynamic batch", "free an axis")
FORK = multiprocessing.get_context("fork")
# Set while the worker is in onnxfix or runs what it wrote, so that a crash there counts.
AT_OUR_RISK = FORK.Value("b", False, lock=False)


def outcomes(model, runs, optimize=False):
    """For each run, the outputs or the error."""
    try:
        runner = session(model, optimize)
    except Exception as error:
        return [f"it does not load: {error}"] * len(runs)
    results = []
    for feeds in runs:
        try:
            results.append(runner.run(None, feeds))
        except Exception as error:
            results.append(f"it does not run: {error}")
    return results


def difference(got, want):
    if isinstance(got, str):
        return got
    for a, b in zip(got, want, strict=True):
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return f"a result has another shape: {a.shape} for {b.shape}"
        scale = np.abs(b[np.isfinite(b)]).max(initial=1)
        if not np.allclose(a, b, rtol=0, atol=1e-4 * scale, equal_nan=True):
            return f"a result has other values: {a.ravel()[:4]} for {b.ravel()[:4]}"
    return None


def has_idle_loop(model, sizes):
    """Its empty results take their shape from what onnxruntime can infer, which options change."""
    stacks = [node.output[1] for node in model.graph.node if node.op_type == "Loop"]
    shapes = real_shapes(model, [feeds_at(sizes)])[0] if stacks else {}
    return any(shapes[name][0] == 0 for name in stacks)


class Trial:
    """What onnxruntime does with the original, at the sizes at which the reference runs."""

    def __init__(self, case):
        self.case, bare = case, without_annotations(case.model)
        results = outcomes(bare, [feeds_at(sizes) for sizes in case.sizes])
        ran = [at for at, result in enumerate(results) if not isinstance(result, str)]
        if case.mode != "default" or not case.is_honest:
            ran = [at for at in ran if not has_idle_loop(bare, case.sizes[at])]
        self.sizes, self.expected = [case.sizes[at] for at in ran], [results[at] for at in ran]
        self.runs = [feeds_at(sizes) for sizes in self.sizes]
        self.before = {optimize: self.faults(case.model, optimize) for optimize in (False, True)}
        self.optimizer_faults = self.faults(bare, True)

    def faults(self, model, optimize):
        return list(map(difference, outcomes(model, self.runs, optimize), self.expected))

    def problems(self):
        case = self.case
        try:
            result = onnxfix.fix(case.model, **case.options)
        except onnxfix.UsageError as error:
            if case.mode not in MAY_REFUSE:
                yield f"refused: {error}"
            return
        errors = [f for f in result.findings if f.severity == "error"]
        if is_valid(case.model) and not is_valid(result.model):
            yield f"worse: the checker refuses it; errors: {[f for f in errors if not f.fixed]}"
        is_healthy = case.mode == "default" and case.is_honest and is_valid(case.model)
        # The outputs have their ranks from the first sizes, and an idle Loop gives false ones.
        if is_healthy and errors and not has_idle_loop(without_annotations(case.model), SIZES[0]):
            yield f"false alarm: {errors[0].rule}: {errors[0].message}"
        if result.ok or case.mode not in MAY_REFUSE:
            yield from self.changed_results(result)
        if result.ok:
            yield from self.broken_promises(result.model)

    def changed_results(self, result):
        for optimize in (False, True):
            faults = self.faults(result.model, optimize)
            for at, fault in enumerate(faults):
                where = f"at {self.sizes[at]}, optimizations {'on' if optimize else 'off'}"
                if not fault or (optimize and self.optimizer_faults[at]):
                    continue
                sizes = self.sizes[at]
                if not self.before[optimize][at]:
                    if not self.is_asked_for(result, fault, sizes):
                        yield f"worse: {fault} {where}"
                elif result.ok and fault.startswith("a result") and self.is_declared_use(sizes):
                    yield f"still wrong: {fault} {where}"

    def is_fed_apart(self, sizes):
        x, z = (dims_of(entry)[0] for entry in self.case.model.graph.input)
        return x == z == "N" and sizes["N"] != sizes["M"]

    def is_declared_use(self, sizes):
        """An annotation that is true for all of these is not refuted."""
        return 0 not in sizes.values() and not self.is_fed_apart(sizes)

    def is_asked_for(self, result, fault, sizes):
        """Whether it follows from a pin that the report warns of, or from resolving an output."""
        if "pin" in self.case.mode and fault.startswith("it does not"):
            left = {f.rule for f in result.findings if not f.fixed and f.severity != "note"}
            return not left.isdisjoint({"contradiction", "pool-size"})
        graph = result.model.graph
        read = {name for body in graphs(graph) for node in body.node for name in node.input}
        is_named = any(y.name in read and "N" in (dims_of(y) or ()) for y in graph.output)
        return is_named and "re-use buffer" in fault and self.is_fed_apart(sizes)

    def broken_promises(self, model):
        case = self.case
        if case.mode == "annotate" and case.is_honest:
            for claim in false_claims(model, self.runs[:4]):
                yield f"false claim: {claim}"
        if case.mode == "dynamic batch":
            yield from wrong_rows(case, model)
        if case.mode == "free an axis":
            yield from stuck_axis(case, model)
        again = onnxfix.fix(model, **case.options | {"dims": None})
        if again.model != model:
            changes = [f"{f.rule}: {f.location}: {f.message}" for f in again.findings if f.fixed]
            yield f"a second run changes it: {changes[0]}"


def wrong_rows(case, model):
    for count in (2, 4, 6):  # the other axes have the last two
        feeds = feeds_at(SIZES[0] | {"N": count, "M": count})
        rows = [{name: a[at : at + 1] for name, a in feeds.items()} for at in range(count)]
        singles = outcomes(without_annotations(case.model), rows)
        (together,) = outcomes(model, [feeds])
        if any(isinstance(single, str) for single in singles):
            continue
        if isinstance(together, str):
            yield f"in a batch: {together} at {count}"
            continue
        for got, parts in zip(together, zip(*singles, strict=True), strict=True):
            if all(difference([got], [want]) for want in _ways_to_join(parts)):
                yield f"in a batch: other rows: {got.shape} for {count} of {parts[0].shape}"


def _ways_to_join(parts):
    if all(np.array_equal(part, parts[0], equal_nan=True) for part in parts):
        yield parts[0]
    for axis in range(parts[0].ndim):
        if len({part.shape[:axis] + part.shape[axis + 1 :] for part in parts}) == 1:
            yield np.concatenate(parts, axis)
    if len({part.shape for part in parts}) == 1:
        yield from (np.stack(parts, axis) for axis in range(parts[0].ndim + 1))


def stuck_axis(case, model):
    """Where the graph took another size without any rewrite, it still has to."""
    twin = without_annotations(case.model)
    for entry in twin.graph.input:
        redeclare(entry, [1, 4, "H"])
    runs = [feeds_at(SIZES[0] | {"H": size}) for size in (8, 13)]
    for got, want in zip(outcomes(model, runs), outcomes(twin, runs), strict=True):
        if not isinstance(want, str) and isinstance(got, str):
            yield f"at another size: {got}"


def problem_of(case):
    signal.alarm(60)
    AT_OUR_RISK.value = False
    trial = Trial(case)
    AT_OUR_RISK.value = True
    try:
        return next(trial.problems(), None) if trial.runs else None
    except Exception as error:
        return f"crash: {type(error).__name__}: {error}\n{traceback.format_exc(-4)}"
    finally:
        AT_OUR_RISK.value = False
        signal.alarm(0)


def kind_of(problem):
    """The problem without its names and numbers."""
    text = re.sub(r"\[ONNXRuntimeError\]|Non-zero status code returned|\S*/\S*", "", problem)
    text = re.split(r" at \{|\n", re.sub(r"'[^']*'|\[.*?\]|\(.*?\)|\w*\d\w*", "", text))[0]
    return " ".join(re.findall(r"[A-Za-z-]{2,}", text)[:12])


def simpler(model):
    """Copies that lack one output, node or annotation."""
    graph = model.graph
    for at in range(len(graph.output) if len(graph.output) > 1 else 0):
        del (copy := copy_of(model)).graph.output[at]
        yield pruned(copy)
    for node in reversed(graph.node):
        for source in dict.fromkeys([*node.input[:1], "x"]):
            yield pruned(_bypassed(model, node.output, source))
    for depth, body in enumerate(graphs(graph)):
        for part in [slice(None), *range(len(body.value_info))] if body.value_info else []:
            del list(graphs((copy := copy_of(model)).graph))[depth].value_info[part]
            yield copy


def _bypassed(model, names, source):
    copy = copy_of(model)
    for body in graphs(copy.graph):
        for node in body.node:
            node.input[:] = [source if name in names else name for name in node.input]
    inner = {entry.name: entry for entry in copy.graph.value_info if dims_of(entry) is not None}
    for entry in copy.graph.output:
        if entry.name in names and source in inner:
            entry.CopyFrom(inner[source])
            copy.graph.value_info.remove(inner.pop(source))
    return copy


def shrunk(case, problem, seconds=20):
    end, kind = time.process_time() + seconds, kind_of(problem)
    candidates = simpler(case.model)
    while (model := next(candidates, None)) is not None and time.process_time() < end:
        smaller = replace(case, model=model)
        found = problem_of(smaller) if model.ByteSize() < case.model.ByteSize() else None
        if found and kind_of(found) == kind:
            case, problem, candidates = smaller, found, simpler(model)
    return case, problem


class Worker:
    """A process that is replaced when onnxruntime ends it."""

    def __init__(self):
        self.pool = ProcessPoolExecutor(1, FORK)

    def __call__(self, function, *arguments):
        """The result, or None after a crash."""
        try:
            return self.pool.submit(function, *arguments).result()
        except BrokenProcessPool:
            self.pool = ProcessPoolExecutor(1, FORK)
            return None

    def failure(self, seed, number, modes=()):
        """The case and its problem, if it has one."""
        AT_OUR_RISK.value = False
        case = self(random_case, seed, number)
        if case is None or (modes and case.mode not in modes):
            return None
        problem = self(problem_of, case)
        if AT_OUR_RISK.value:
            problem = "the process died or hung"
        return problem and (case, problem)

    def reproducer(self, case, problem):
        case, problem = self(shrunk, case, problem) or (case, problem)
        return f"{problem}\noptions: {case.options}\n{onnx.printer.to_text(case.model)}\n"


def main(seed, seconds, *modes):
    worker, end, kinds, count = Worker(), time.monotonic() + float(seconds), Counter(), 0
    while time.monotonic() < end:
        count += 1
        if failure := worker.failure(seed, count, modes):
            kind = f"{failure[0].mode}: {kind_of(failure[1])}"
            kinds[kind] += 1
            if kinds[kind] == 1:
                print(f"== random_case({seed}, {count}), {failure[0].mode}")
                print(worker.reproducer(*failure), flush=True)
    worker.pool.shutdown()
    print(f"{kinds.total()} failures in {count} cases")
    for kind, times in kinds.most_common():
        print(f"{times:6} {kind}")
    return bool(kinds)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
