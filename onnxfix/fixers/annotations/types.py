"""Declared types that the facts refute."""

from __future__ import annotations

from collections import defaultdict
from functools import partial

from onnx import helper

from onnxfix.fixers.annotations.repairs import redeclare, unsettled
from onnxfix.fixers.annotations.writable import Writable
from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.fixers.ties import disputed
from onnxfix.graph.dtypes import FLOATS, dtype_text
from onnxfix.graph.editor import Editor
from onnxfix.graph.schemas import find_schema
from onnxfix.graph.types import Declared
from onnxfix.shapes.claims import Claim


@rule("stale-type", "error")
def stale_type(context: Context) -> Faults:
    """An output or value_info declares another type than the graph computes.

    The checker and onnxruntime refuse the model. The computed type is declared instead. With
    `--unsafe-fixes` an output of the model keeps its declared type, through a Cast. Without it, a
    warning names an input that the output no longer fits, as a decoder's cache must.
    """
    wrong = [claim for claim in unsettled(context) if _is_wrong(context, claim)]
    castable = {claim.name: claim for claim in wrong if _can_cast(claim)}
    if castable and context.options.unsafe_fixes:
        yield from _casts(context, castable)
        wrong = [c for c in wrong if c.name not in castable or c.scope is not context.index.main]
        castable = {}
    for claim in wrong:
        old, new = claim.declared, _computed(context, claim)
        message = f"the graph computes another type: {old} -> {new}"
        if castable.get(claim.name) is claim:
            message += f"; to keep {dtype_text(old.dtype)} through a Cast, use --unsafe-fixes"
        yield Fault(claim, message, redeclare(claim, new))
    if castable:
        yield from _parted_from_inputs(context, list(castable.values()))


def _without_optionals(wrap: tuple[str, ...]) -> list[str]:
    """A Loop may be started with an optional and go on with its content."""
    return [kind for kind in wrap if kind != "optional"]


def _is_wrong(context: Context, claim: Claim) -> bool:
    old, fact = claim.declared, claim.fact
    if not (old.dtype and fact.dtype) or (old.dtype, old.wrap) == (fact.dtype, fact.wrap):
        return False
    producer = claim.scope.producer(claim.name)
    if producer and producer.op == "Shape" and not claim.is_model_output:
        return False  # it has a rule of its own
    return claim.name not in context.derived(disputed) and _computed(context, claim) != old


def _computed(context: Context, claim: Claim) -> Declared:
    old, fact = claim.declared, claim.fact
    if _without_optionals(old.wrap) == _without_optionals(fact.wrap):
        return old._replace(dtype=fact.dtype)
    return Declared(fact.wrap, fact.dtype, context.derived(Writable).dims(claim.scope, claim.name))


def _can_cast(claim: Claim) -> bool:
    scope, version = claim.scope, claim.scope.opsets.get("", 0)
    if not claim.is_model_output or claim.name in scope.input_names:
        return False
    cast = find_schema("", "Cast", version)
    return (
        cast is not None
        and version >= 6  # before, it named its type in words
        and cast.inputs[0].takes(claim.fact.wrap, claim.fact.dtype)
        and cast.outputs[0].takes(claim.declared.wrap, claim.declared.dtype)
    )


def _casts(context: Context, outputs: dict[str, Claim]) -> Faults:
    entries = defaultdict(list)
    for claim in context.claims:
        if claim.name in outputs and claim.scope is context.index.main:
            entries[claim.name].append(claim)
    for name, output in outputs.items():
        computed, wanted = dtype_text(output.fact.dtype), dtype_text(output.declared.dtype)
        message = f"the graph computes {computed}; cast it to {wanted}, as declared"
        yield Fault(output, message, partial(_append_cast, output, entries[name]), unsafe=True)


def _append_cast(output: Claim, entries: list[Claim], editor: Editor) -> None:
    """The Cast defines the name a second time, and the first definition gets a new one."""
    name, dtype = output.name, output.declared.dtype
    editor.open(output.scope.proto).node.append(helper.make_node("Cast", [name], [name], to=dtype))
    editor.rename(output.scope, name)
    for claim in entries:
        editor.declare(claim.entry, claim.declared._replace(dtype=dtype))


def _parted_from_inputs(context: Context, outputs: list[Claim]) -> Faults:
    """One warning for the outputs that change their float type and look like an input."""
    inputs = {_pattern(context.inputs[name]): name for name in reversed(context.index.feeds)}
    parted = [
        claim
        for claim in outputs
        if {claim.declared.dtype, claim.fact.dtype} <= FLOATS and _pattern(claim.declared) in inputs
    ]
    if parted:
        first = parted[0]
        yield Fault(
            first,
            f"it becomes {dtype_text(first.fact.dtype)} while input"
            f" '{inputs[_pattern(first.declared)]}' stays {dtype_text(first.declared.dtype)}, so it"
            " cannot be fed back; if that matters, repair the original with --unsafe-fixes",
            severity="warning",
        )


def _pattern(kind: Declared) -> Declared:
    """The type without the names of its dims."""
    dims = kind.dims and tuple(dim if isinstance(dim, int) else None for dim in kind.dims)
    return kind._replace(dims=dims)
