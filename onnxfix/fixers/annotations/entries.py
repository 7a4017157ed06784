"""Annotations that are missing, or there too often."""

from __future__ import annotations

from collections import defaultdict
from functools import partial
from itertools import takewhile
from operator import attrgetter

from onnxfix.fixers.annotations.repairs import redeclare
from onnxfix.fixers.annotations.writable import Writable
from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.dims import is_invented
from onnxfix.graph.editor import Editor
from onnxfix.graph.index import Scope
from onnxfix.graph.types import Declared, DeclaredDim
from onnxfix.shapes.claims import Claim


@rule("duplicate-annotation", "note")
def duplicate_annotation(context: Context) -> Faults:
    """A value has several entries, or an entry has no value.

    Consumers differ in which entry they believe. The entries are merged into one, which claims
    nothing where they disagree. An entry for a value that does not exist is dropped.
    """
    groups: dict[tuple[Scope, str], list[Claim]] = defaultdict(list)
    for claim in context.claims:
        groups[claim.scope, claim.name].append(claim)
    main = context.index.main
    for (scope, name), claims in groups.items():
        if scope.home(name) is None and name not in context.derived(_function_values):
            message, kept = "there is no such value; drop the entry", None
        elif scope is main and name in main.input_names:
            message, kept = "the input declares it already; drop the entry", None
        else:
            message, kept = "the value has another entry; merge them", claims[0]
        if extra := [c for c in claims if c.role == "value_info" and c is not kept]:
            yield Fault(extra[0], message, partial(_merge, kept, extra))


def _function_values(context: Context) -> set[str]:
    """Below IR 10, exporters annotate a function's values in the main graph, under these names."""
    return {
        f"{domain}::{function}/{name}"
        for (domain, function, _), body in context.index.functions.items()
        for name in body.defined
    }


def _merge(kept: Claim | None, extra: list[Claim], editor: Editor) -> None:
    for claim in extra:
        editor.drop(claim.scope, "value_info", claim.entry)
    if kept is None:
        return
    if (merged := _merged_type(kept, extra)) != kept.declared and merged.has_facts:
        editor.declare(kept.entry, merged)
    for claim in extra:
        if claim.entry.doc_string and not kept.entry.doc_string:
            kept.entry.doc_string = claim.entry.doc_string
        keys = {entry.key for entry in kept.entry.metadata_props}
        kept.entry.metadata_props.extend(e for e in claim.entry.metadata_props if e.key not in keys)


def _merged_type(kept: Claim, extra: list[Claim]) -> Declared:
    kinds = [claim.declared for claim in (kept, *extra) if claim.declared.dtype] or [kept.declared]
    first = kinds[0]
    shapes = [kind.dims for kind in kinds if kind.dims is not None and kind.wrap == first.wrap]
    if len(set(map(len, shapes))) == 1:
        columns = zip(*shapes, strict=True)
        return first._replace(dims=tuple(_agreed(column, kept) for column in columns))
    return first._replace(dims=None) if kept.role == "value_info" else first


def _agreed(column: tuple[DeclaredDim, ...], kept: Claim) -> DeclaredDim:
    first, *others = column
    if kept.is_model_output:
        others = [dim for dim in others if not is_invented(dim)]
    stated = [dim for dim in (first, *others) if dim is not None]
    numbers = {dim for dim in stated if isinstance(dim, int)}
    return None if not stated or (len(numbers) > 1 and kept.role == "value_info") else stated[0]


@rule("missing-shape", "error")
def missing_shape(context: Context) -> Faults:
    """An input or output of the model has no shape, or an output has no type.

    The checker demands both. An output gets them where they are proven. Where the rank is not,
    this is a warning, since runtimes accept the model.
    """
    for name, kind in context.inputs.items():
        if kind.dims is None and not kind.wrap:
            yield Fault(
                f"input '{name}'",
                "it has no shape, which runtimes accept and onnx's checker does not; if its rank is"
                f" fixed, use --input-shape {name}=...",
                severity="warning",
            )
    for claim in takewhile(attrgetter("is_model_output"), context.claims):
        new = _completed(context, claim)
        if new != claim.declared:
            lack = "shape" if claim.declared.dtype else "type"
            yield Fault(claim, f"it has no {lack}; declare it as {new}", redeclare(claim, new))
        if new.dims is None and not new.wrap:
            message = "it has no shape and its rank is not proven; only onnx's checker minds"
            yield Fault(claim, message, severity="warning")


def _completed(context: Context, claim: Claim) -> Declared:
    new, fact = claim.declared, claim.fact
    if not new.dtype and fact.dtype:
        new = Declared(fact.wrap, fact.dtype, new.dims if new.wrap == fact.wrap else None)
    if new.dims is None and not new.wrap and not fact.wrap:
        new = new._replace(dims=context.derived(Writable).dims(claim.scope, claim.name))
    return new
