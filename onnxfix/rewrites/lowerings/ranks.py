"""A rank that is refused: the node works on the same elements with axes merged.

A tensor above the limit cannot even be reshaped. So the node that brings the rank down again is
written from the last tensors that were low enough, and the nodes between them lose their readers.
"""

from __future__ import annotations

from contextlib import suppress
from itertools import zip_longest

from onnxfix.graph.dtypes import INT64
from onnxfix.graph.patch import MisfitError, Patch, Value
from onnxfix.rewrites.builder import Builder, Size
from onnxfix.rewrites.convert import convert
from onnxfix.rewrites.lowering import EXACT, WRITTEN_IN, reforms
from onnxfix.rewrites.lowerings.common import dim_of, elements, product
from onnxfix.rewrites.lowerings.merging import MERGERS, RESHAPING, Outputs
from onnxfix.rewrites.lowerings.views import View, is_too_high, view_of
from onnxfix.shapes import Fact

_LOWEST_LIMIT = 3


def _has_high_rank(patch: Patch) -> bool:
    if patch.builder.objection is None or patch.op not in MERGERS:
        return False
    values = filter(None, [*patch.inputs, *patch.outputs])
    return any(len(value.fact.shape or ()) > _LOWEST_LIMIT for value in values)


@reforms("high rank", "*", EXACT, _has_high_rank)
def high_rank(op: Builder, patch: Patch) -> Outputs | None:
    """A rank above the target's limit, or one that it lacks for the operator.

    Rounding where the elements are summed.
    """
    if any(map(is_too_high, filter(None, patch.outputs))):
        raise MisfitError("its result is needed with that rank")  # or it goes with its readers
    if any(map(is_too_high, filter(None, patch.inputs))):
        op.attempts[-1].may_lower = True
        _merge_sources(patch)
        return _shaped(_merged(patch))
    with suppress(MisfitError):  # the rank may not be the cause
        return None if patch.op in RESHAPING.split() else _shaped(_merged(patch))
    return None


def _shaped(views: list[View | None]) -> Outputs:
    return [view and view.shaped(view.sizes) for view in views]


def _merge_sources(patch: Patch) -> None:
    """Note a view, or why there is none, for each high tensor that leads to the node.

    All its readers share that view. A long stretch would be too deep for recursion.
    """
    op = patch.builder
    stack = _unmerged_sources(patch)
    while stack:
        if sources := _unmerged_sources(stack[-1]):
            stack.append(sources[0])
            continue
        source = stack.pop()
        try:
            views, refusal = _merged(source), "one of its inputs cannot have a lower rank"
        except MisfitError as error:
            views, refusal = [], str(error)
        for output, view in zip_longest(source.outputs, views):
            if output:
                op.memo[op.scope, output.name] = view or refusal, op.lowered.grade


def _unmerged_sources(patch: Patch) -> list[Patch]:
    op = patch.builder
    high = [x.name for x in patch.inputs if x and x.tensor is None and is_too_high(x)]
    nodes = [op.scope.producers.get(name) for name in high if (op.scope, name) not in op.memo]
    return [op.patch(node) for node in nodes if node]


def _merged(patch: Patch) -> list[View | None]:
    op, modern = patch.builder, patch
    if not patch.domain and patch.version < WRITTEN_IN:
        modern = convert(patch.copy(), WRITTEN_IN)
    if modern.op not in MERGERS or modern.replacement is not None:
        raise MisfitError(f"{patch.node.label if patch.node else patch.op} needs its high rank")
    results = MERGERS[modern.op](op, modern)
    known = [size for value in filter(None, patch.inputs) for size in _known_sizes(value)]
    return [
        View(result, _sizes(output, result, known)) if result and output else None
        for result, output in zip(results, patch.outputs, strict=False)
    ]


def _known_sizes(value: Value) -> list[Size]:
    """Its own, and those that it holds. Asking a high tensor for its shape would keep it."""
    if value.fact.shape is None:
        return []
    holds_sizes = value.fact.dtype == INT64 and value.rank == 1 and value.fact.value
    return view_of(value).sizes + (elements(value) if holds_sizes else [])


def _sizes(output: Value, result: Value, known: list[Size]) -> list[Size]:
    op = result.builder
    by_dim = {dim_of(size): size for size in [*op.sizes(result), *known]}
    found = [dim if isinstance(dim, int) else by_dim.get(dim) for dim in output.shape]
    missing = [axis for axis, size in enumerate(found) if size is None]
    sizes = [size for size in found if size is not None]
    if len(missing) > 1 or (missing and 0 in sizes):
        output.number(missing[-1])  # which refuses
    for axis in missing:
        rest = op.vector(product(op.sizes(result))) // product(sizes)
        rest.fact = Fact((1,), (output.shape[axis],), INT64)
        sizes.insert(axis, rest)
    return sizes
