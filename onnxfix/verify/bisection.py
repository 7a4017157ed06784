"""Find the first node that a runtime gets wrong, by running ever shorter starts of the graph."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import TypeAlias

from onnx import ModelProto

from onnxfix.graph.index import Node
from onnxfix.graph.types import Declared, type_proto
from onnxfix.shapes import infer
from onnxfix.verify.feeds import Feeds
from onnxfix.verify.runtime import Failure, Outputs
from onnxfix.verify.stage import Staged

Judge: TypeAlias = Callable[[Staged, Outputs | Failure], bool]


class Bisection:
    def __init__(self, model: Staged, runtime: str, feeds: Feeds, is_faulty: Judge) -> None:
        self.model, self.runtime, self.feeds, self.is_faulty = model, runtime, feeds, is_faulty
        self.main = model.index.main
        self.facts = infer(model.index, scalars=model.inputs)
        # Several runtimes cannot return a constant or a shape, so a cut returns only data.
        self.data = set(model.index.feeds)
        for node in self.main.nodes:
            if node.op not in ("Shape", "Size") and not self.data.isdisjoint(node.reads()):
                self.data.update(filter(None, node.outputs))
        self.nodes = [node for node in self.main.nodes if not self.data.isdisjoint(node.outputs)]

    def search(self, seconds: float) -> tuple[Node | None, Node | None]:
        """The first and the last suspect, which are one node if the time was enough."""
        deadline = time.monotonic() + seconds
        good, bad = 0, len(self.nodes)  # how many nodes are known to work, and known not to
        while bad - good > 1 and (left := deadline - time.monotonic()) > 0:
            middle = (good + bad) // 2
            is_faulty = self._fails(middle, left)
            if time.monotonic() >= deadline:
                break
            good, bad = (good, middle) if is_faulty else (middle, bad)
        return (self.nodes[good], self.nodes[bad - 1]) if self.nodes else (None, None)

    def _fails(self, count: int, seconds: float) -> bool:
        cut = self._cut(count)
        if not cut.graph.output:
            return False
        part = self.model.with_model(cut, self.model.folder / "part")
        job = part.job(self.runtime)
        # So that a runtime which hangs leaves time for further steps.
        (result,) = part.run_all(replace(job, seconds=seconds / 3), [self.feeds])
        is_faulty = self.is_faulty(part, result)
        shutil.rmtree(part.folder)
        return is_faulty

    def _cut(self, count: int) -> ModelProto:
        """The model up to that node. It returns each tensor that later nodes would read."""
        later = {name for node in self.nodes[count:] for name in node.reads()}
        later.update(self.main.outputs)
        outputs = [
            name
            for node in self.nodes[:count]
            for name in node.outputs
            if name and name in later and not self.facts.get(self.main, name).wrap
        ]
        needed, kept = set(outputs), []
        for node in reversed(self.main.nodes):
            if not needed.isdisjoint(filter(None, node.outputs)):
                kept.append(node.proto)
                needed.update(node.reads(), node.outputs)
        model, whole = deepcopy(self.model.model), self.model.model.graph
        graph = model.graph
        for field in ("node", "input", "output", "initializer", "value_info"):
            graph.ClearField(field)
        graph.node.extend(reversed(kept))
        graph.input.extend(entry for entry in whole.input if entry.name in needed)
        graph.initializer.extend(tensor for tensor in whole.initializer if tensor.name in needed)
        inner = needed.difference(outputs)
        graph.value_info.extend(entry for entry in whole.value_info if entry.name in inner)
        for name in outputs:
            fact, entry = self.facts.get(self.main, name), graph.output.add(name=name)
            sizes = tuple(dim if isinstance(dim, int) else None for dim in fact.shape or ())
            dims = None if fact.shape is None else sizes
            if fact.dtype:
                entry.type.CopyFrom(type_proto(Declared((), fact.dtype, dims)))
        return model
