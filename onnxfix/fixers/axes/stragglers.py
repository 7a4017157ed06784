"""What has kept an old size to the end, since it met no tensor that has the new one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from onnxfix.fixers.axes.regrow import Regrower
from onnxfix.fixers.axes.signatures import RECURRENT
from onnxfix.fixers.axes.step import LostError, Step
from onnxfix.graph.patch import MisfitError, Value
from onnxfix.shapes.expr import Dim

_DOUBT = "though it may be meant to follow"


class Stragglers:
    def __init__(self, regrower: Regrower, successors: Mapping[Dim, set[Dim]]) -> None:
        """`successors` has what each old size has become."""
        self.regrower, self.successors = regrower, successors
        self.old_sizes = {size for size in successors if isinstance(size, int) and size > 1}

    def refuse(self, steps: Iterable[Step], outputs: Iterable[Value]) -> None:
        remade = self.regrower.remade()
        for step in steps:
            if remade.isdisjoint(step.node.outputs):
                self._check_node(step)
        for output in outputs:
            if doubt := self._doubt(output):
                producer = output.builder.scope.producer(output.name)
                raise LostError(f"{doubt}, {_DOUBT}", producer)

    def _check_node(self, step: Step) -> None:
        node = step.node
        if node.op in RECURRENT:
            steps = step.patch.fact().dim(1 if node.get("layout") else 0)
            if steps in self.old_sizes:
                raise LostError(f"its number of steps stays {steps}, {_DOUBT}", node)
        elif node.op in ("Expand", "Tile"):
            result = step.op.facts.get(node.scope, node.outputs[0]).shape or ()
            source = (*[1] * len(result), *(step.patch.fact().shape or ()))
            for size, spread in zip(reversed(source), reversed(result), strict=False):
                if size == 1 and spread in self.old_sizes - {2}:  # pairs are everywhere
                    raise LostError(f"it spreads an axis to {spread}, {_DOUBT}", node)

    def _doubt(self, output: Value) -> str | None:
        for number in output.fact.ints or ():
            if output.fact.shape in ((), (1,)) and number in self.old_sizes:
                return f"output {output.label} stays {number}"
        for axis, size in enumerate(output.fact.shape or ()):
            if size in self.old_sizes and not self._is_by_weights(output, axis):
                return f"axis {axis} of output {output.label} stays {size}"
        return None

    def _is_by_weights(self, output: Value, axis: int) -> bool:
        if not output.builder.walker.is_data(output.name) and not output.fact.ints:
            return False  # a table that is handed out, such as anchors
        try:
            self.regrower.regrow(output, {axis: min(self.successors[output.shape[axis]], key=str)})
        except (LostError, MisfitError):
            return True
        return False
