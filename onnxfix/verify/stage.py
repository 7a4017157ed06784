"""The copies of a model that are run."""

from __future__ import annotations

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from onnx import AttributeProto, ModelProto

from onnxfix.fixers.context import Context
from onnxfix.graph.index import Index
from onnxfix.graph.text import escape_text
from onnxfix.graph.types import Declared, declared
from onnxfix.shapes import Facts, infer
from onnxfix.storage.read import Stored
from onnxfix.storage.write import Writing, write
from onnxfix.verify.child import OPTIMIZED, PLAIN, REFERENCE
from onnxfix.verify.feeds import Feeds
from onnxfix.verify.kernels import INEXACT, make_exact
from onnxfix.verify.runtime import Failure, Job, Outputs, Runner

SECONDS = 300  # for a load or a run, and one more for each megabyte
REFERENCE_SECONDS = 30  # onnx's evaluator is a last resort, and very slow on large models
_RANDOM = """Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform
    RandomUniformLike""".split()


class Staged:
    """A model, whose copies are written to a folder as they are needed."""

    def __init__(self, stored: Stored, folder: Path, context: Context) -> None:
        self.stored, self.folder, self.context = stored, folder, context
        self.model = deepcopy(stored.model)
        if context.invalid_text:
            escape_text(self.model)  # no runtime's Python interface can name such an input
        self.index = Index(self.model, stored.weights)
        self.random_ops = sorted(node.op for node in self.index.nodes(*_RANDOM))
        self.inexact_ops = sorted(node.op for node in self.index.nodes(*INEXACT))
        self._copies: dict[object, Path] = {}
        folder.mkdir()

    @cached_property
    def facts(self) -> Facts:
        return infer(self.index)

    @cached_property
    def inputs(self) -> dict[str, Declared]:
        return {entry.name: declared(entry.type) for entry in self.model.graph.input}

    def with_model(self, model: ModelProto, folder: Path) -> Staged:
        """Another graph over the same weights."""
        return Staged(replace(self.stored, model=model), folder, self.context)

    def job(self, runtime: str, bare: bool = False, exact_kernels: bool = False) -> Job:
        """A bare copy has no annotations. In onnxruntime, random operators are seeded."""
        wanted = {
            _seed: bool(self.random_ops) and runtime in (PLAIN, OPTIMIZED),
            _strip_annotations: bare,
            make_exact: exact_kernels and bool(self.inexact_ops),
        }
        edits = tuple(edit for edit, is_wanted in wanted.items() if is_wanted)
        if edits not in self._copies:
            index = Index(deepcopy(self.model), self.stored.weights)
            for edit in edits:
                edit(index)
            self._copies[edits] = self.folder / f"{len(self._copies)}.onnx"
            writing = Writing(weights=self.context.options.weights)
            write(replace(self.stored, model=index.model), self._copies[edits], writing)
        megabytes = sum(f.size for f in [self.stored.source, *self.stored.companions.files]) >> 20
        seconds = REFERENCE_SECONDS if runtime == REFERENCE else SECONDS + megabytes
        outputs = tuple(self.index.main.outputs)
        return Job(self._copies[edits], runtime, outputs, seconds, reloads=_seed in edits)

    def run(self, runner: Runner, feeds: Feeds) -> Outputs | Failure:
        """Some runtimes take their inputs by position."""
        return runner.run({name: feeds[name] for name in self.inputs if name in feeds})

    def run_all(self, job: Job, sets: Iterable[Feeds]) -> list[Outputs | Failure]:
        with Runner(job) as runner:
            return [self.run(runner, feeds) for feeds in sets]


def _seed(index: Index) -> None:
    for node in index.nodes(*_RANDOM):
        if "seed" not in node.attributes:  # one for all, since a repair may move or rename nodes
            node.proto.attribute.add(name="seed", type=AttributeProto.FLOAT, f=1)


def _strip_annotations(index: Index) -> None:
    for scope in index.scopes:
        del scope.proto.value_info[:]
        if scope.graph is None:
            continue
        for entry in scope.graph.output:
            if scope.producers.get(entry.name) and not scope.producers[entry.name].domain:
                entry.ClearField("type")
            elif entry.type.HasField("tensor_type"):
                entry.type.tensor_type.ClearField("shape")
        # onnxruntime makes a Loop's counter and condition after their declared shapes.
        for entry in scope.graph.input[2 if scope.owner and scope.owner.op == "Loop" else 0 :]:
            if entry.type.HasField("tensor_type") and entry.name not in scope.initializers:
                entry.type.tensor_type.ClearField("shape")
