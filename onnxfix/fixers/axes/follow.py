"""Walk the main graph with a symbolic batch, and plan the rewrites that keep rows apart."""

from __future__ import annotations

from onnxfix.errors import MALFORMED
from onnxfix.fixers.axes import roles
from onnxfix.fixers.axes.adapt import adapt
from onnxfix.fixers.axes.place import LostError, Place, at_size, find_place, places_after_reshape
from onnxfix.fixers.axes.rewrite import Batch, Rewrite
from onnxfix.graph.index import Index, Node
from onnxfix.graph.patch import MisfitError
from onnxfix.graph.roles import SETTINGS
from onnxfix.rewrites.moves import fits
from onnxfix.shapes import Fact
from onnxfix.shapes.call import replaced
from onnxfix.shapes.expr import symbols
from onnxfix.shapes.symbols import fresh_symbols
from onnxfix.shapes.walk import Walker

_STEPS_PER_NODE = 16  # a bound on going back
_OPEN_CHOICES = 4


class Follower:
    def __init__(self, index: Index, batch: Batch) -> None:
        self.batch, self.main, self.walker = batch, index.main, Walker(index)
        self.env = self.walker.declared_inputs(scalars=self.main.inputs)
        self.walker.enter(self.main, self.env)
        self.places: dict[str, Place] = {}
        self.rewrites: dict[Node, Rewrite] = {}
        self.choices: dict[Node, int] = {}  # which place each Reshape gives the batch
        self.open: list[int] = []  # the positions of Reshapes that have another place to try

    def plan(self) -> list[Rewrite]:
        """A Reshape may have several right places for the batch; later nodes decide among them."""
        for name in self.main.inputs:
            axes = [
                at for at, dim in enumerate(self.env[name].shape or ()) if dim == self.batch.symbol
            ]
            if len(axes) > 1:
                raise LostError(f"input '{name}', which has it on several axes")
            if axes:
                self.places[name] = Place(axes[0], 1)
        nodes, position = self.main.nodes, 0
        failure = -1, ""
        for _ in range(_STEPS_PER_NODE * (len(nodes) + 16)):
            try:
                if position == len(nodes):
                    self._require_batched_outputs()
                    return [self.rewrites[node] for node in nodes if self.rewrites[node].patch]
                self._visit(position)
                position += 1
            except LostError as error:
                where = f"{nodes[position]}: " if position < len(nodes) else ""
                failure = max(failure, (position, f"{where}{error}"), key=lambda pair: pair[0])
                del self.open[:-_OPEN_CHOICES]
                if not self.open:
                    break
                last, position = position, self.open.pop()
                self.choices[nodes[position]] += 1
                for node in nodes[position + 1 : last + 1]:
                    self.choices.pop(node, None)
        raise LostError(failure[1])

    def _require_batched_outputs(self) -> None:
        for name in self.main.outputs:
            place = self.places.get(name)
            if place and place.unit != 1 and (place.axis, place.outer) != (0, 1):
                source = self.main.producers[name]
                raise LostError(
                    f"{source}: it leaves the batch inside axis {place.axis} of an output"
                )

    def _holds_batch_size(self, fact: Fact) -> bool:
        text = self.batch.symbol.text
        return any(text in symbols(getattr(item, "top", item)) for item in fact.value or ())

    def _visit(self, position: int) -> None:
        node = self.main.nodes[position]
        rewrite = Rewrite(self.batch, node, [self.walker.lookup(name) for name in node.inputs])
        self.rewrites[node] = rewrite
        carriers = {
            at: self.places[name] for at, name in enumerate(node.inputs) if name in self.places
        }
        counts = [at for at, fact in enumerate(rewrite.inputs) if self._holds_batch_size(fact)]
        if node.bodies and any(
            name in self.places or self._holds_batch_size(self.walker.lookup(name))
            for name in node.reads()
        ):
            raise LostError("the batch enters a subgraph")
        if node.op in ("Shape", "Size"):
            carriers = {}
        elif node.op == "CastLike":
            carriers.pop(1, None)
        try:
            place = self._adapt(rewrite, carriers, position) if carriers else None
        except MisfitError as error:
            raise LostError(str(error)) from error
        except MALFORMED as error:
            raise LostError("its inputs or attributes are malformed") from error
        outputs = self._step(node, rewrite.inputs)
        sized = {at for at, setting in SETTINGS.get(node.op, {}).items() if setting.holds_sizes}
        for name, fact in zip(node.outputs, outputs + [Fact()] * len(node.outputs), strict=False):
            self.places.pop(name, None)
            found = find_place(fact.shape, self.batch.symbol) if name else None
            if name and place and not (found and found.unit == place.unit):
                raise LostError("its result does not have one row for each row of the batch")
            is_followed = fact.value is not None and None not in fact.value and not found
            if name and not is_followed and not sized.issuperset(counts):
                raise LostError("it computes with the batch size")
            if found:
                self.places[name] = found._replace(outer=place.outer) if place else found

    def _step(self, node: Node, inputs: list[Fact]) -> list[Fact]:
        conflicts = self.walker.facts.conflicts
        conflicts.clear()
        outputs = self.walker.step(node, inputs)
        if conflicts and conflicts[0].certain:
            raise LostError(conflicts[0].message)
        return outputs

    def _adapt(self, rewrite: Rewrite, carriers: dict[int, Place], position: int) -> Place:
        node, inputs = rewrite.node, rewrite.inputs
        place = next(iter(carriers.values()))
        if node.schema and not fits(node, node.version):
            raise LostError("it does not have the form of its opset")
        if not all(roles.keeps_rows_apart(node, inputs, at, p.axis) for at, p in carriers.items()):
            raise LostError("it is not known to treat each row on its own")
        if any(other[1:] != place[1:] for other in carriers.values()):
            raise LostError("its inputs hold the batch in different ways")
        if node.op in ("Reshape", "Flatten"):
            return self._reshape(rewrite, place, position)
        return adapt(rewrite, carriers)

    def _reshape(self, rewrite: Rewrite, place: Place, position: int) -> Place:
        node, (x, *rest), batch = rewrite.node, rewrite.inputs, self.batch
        source = x.shape or ()
        as_exported = [x._replace(shape=replaced(source, place.axis, place.unit * batch.size))] + [
            fact._replace(
                value=fact.value and tuple(at_size(v, batch.symbol, batch.size) for v in fact.value)
            )
            for fact in rest
        ]
        target = self._step(node, as_exported)[0].shape
        if target is None or any(fresh_symbols(d) and d not in source for d in target):
            raise LostError("its target is not proven (if it is also an input, try --unsafe-fixes)")
        as_it_is = self.walker.step(node, rewrite.inputs)[0].shape
        options = {
            option: replaced(target, option.axis, option.unit * batch.symbol)
            for option in places_after_reshape(source, place, target, batch.size)
        }
        is_fixed = node.op == "Flatten" or not rest or self._holds_batch_size(rest[0])
        ranked = sorted(
            (option for option, shape in options.items() if shape == as_it_is or not is_fixed),
            key=lambda option: (option.unit != 1, options[option] != as_it_is, option.outer != 1),
        )
        if not ranked:
            raise LostError("it spreads the batch over several axes")
        choice = self.choices.setdefault(node, 0)
        if choice + 1 < len(ranked):
            self.open.append(position)
        if options[ranked[choice]] != as_it_is:
            rewrite.reshape_to(options[ranked[choice]], ranked[choice])
        return ranked[choice]
