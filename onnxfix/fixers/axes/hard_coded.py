"""Models that declare a dynamic batch, but were exported for one size."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.index import Index, Node
from onnxfix.shapes import Facts
from onnxfix.shapes.algebra import exact_quotient
from onnxfix.shapes.expr import Dim, Expr, symbols
from onnxfix.shapes.symbols import fresh_symbols, name_of, named


def _equal_sizes(index: Index, facts: Facts) -> Iterator[tuple[Dim | None, Dim | None]]:
    for a, relation, b in facts.conditions:
        if relation == "==":
            yield from ((a, b), (b, a))
    for node in index.nodes("LSTM", "GRU", "RNN"):
        axis = 0 if node.get("layout") else 1
        if node.scope is index.main and node.input(5):
            yield facts.input(node).dim(axis), facts.input(node, 5).dim(axis)


def forced_sizes(index: Index, facts: Facts, names: Collection[str]) -> dict[str, int]:
    """The dims that every run needs to be one number."""
    found: dict[str, int] = {}
    by_text = {named(name).text: name for name in names}
    for mine, other in _equal_sizes(index, facts):
        if mine is None or other is None or fresh_symbols(mine) or fresh_symbols(other):
            continue
        for name in filter(None, map(by_text.get, symbols(mine) - symbols(other))):
            unit = exact_quotient(mine, named(name))
            size = None if unit is None else exact_quotient(other, unit)
            if isinstance(unit, Expr) and isinstance(other, int):
                size = 1  # another axis was relabelled with it
            if isinstance(size, int) and size > 0:
                found[name] = min(size, found.get(name, size))
    return found


def _constant_reshapes(context: Context) -> Iterator[tuple[Node, list[int]]]:
    for node in context.index.nodes("Reshape"):
        if node.scope is context.index.main and (target := context.facts.input(node, 1).ints):
            yield node, target


def _batch_names(context: Context) -> set[str]:
    firsts = [kind.dims[0] for kind in context.inputs.values() if kind.dims]
    return {dim for dim in firsts if isinstance(dim, str)}


def flattened(context: Context, batches: set[str]) -> dict[str, int]:
    """Batches that a Reshape or Resize makes one row, while an output is declared to keep them."""
    nodes = [
        node for node, target in _constant_reshapes(context) if target[0] == 1 and -1 in target
    ]
    nodes += [n for n in context.index.nodes("Resize") if context.facts.input(n, 3).first == 1]
    names = {name_of(context.facts.input(node).dim(0) or 0) for node in nodes}
    if batches.isdisjoint(names):
        return {}
    claims = [claim for claim in context.claims if claim.is_model_output and claim.fact.dim(0) == 1]
    kept = {dim for claim in claims for dim in (claim.declared.dims or ())[:1]}
    return {name: 1 for name in batches if name in names and name in kept}


def _loses(context: Context, node: Node, batch: Expr) -> bool:
    """Whether the batch goes in and does not come out, or not first if it had its own axis."""
    source = context.facts.input(node).shape or ()
    result = context.facts.get(node.scope, node.outputs[0]).shape or ()
    kept = result[:1] if batch in source else result
    return _holds(source, batch) and not _holds(kept, batch)


def _holds(dims: Iterable[Dim], batch: Expr) -> bool:
    return any(batch.text in symbols(dim) for dim in dims)


@rule("hard-coded-batch", "warning")
def hard_coded_batch(context: Context) -> Faults:
    """The inputs declare a dynamic batch, but a Reshape is written for one batch size.

    With another size it fails, or folds all rows into one. `--dynamic-batch` rewrites it.
    """
    batches = _batch_names(context)
    if context.options.dynamic_batch or not batches or not context.index.nodes("Reshape"):
        return
    sizes = forced_sizes(context.index, context.facts, batches) or flattened(context, batches)
    if not sizes:
        return
    name = min(sizes)
    for node, target in _constant_reshapes(context):
        if _loses(context, node, named(name)):
            message = f"its target {target} holds the batch at {sizes[name]}"
            yield Fault(node, f"{message}; free it with --dynamic-batch")
            return
