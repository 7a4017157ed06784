"""Inputs of the wrong integer type or rank."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from onnxfix.findings import names_text
from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.dtypes import FLOAT, INT64, INTEGERS, dtype_text
from onnxfix.graph.index import Node
from onnxfix.graph.patch import Value
from onnxfix.graph.roles import SETTINGS
from onnxfix.graph.schemas import Schema
from onnxfix.shapes import Fact, Facts
from onnxfix.shapes.values import is_small


def _constant(node: Node, position: int, facts: Facts) -> Fact | None:
    fact = facts.input(node, position)
    known = node.scope.constant(node.input(position)) is not None and fact.value is not None
    return fact if known else None


@lru_cache(maxsize=1024)
def _index_positions(schema: Schema) -> list[int]:
    """The inputs that take only integers of the index types, or only float."""
    return [
        position
        for position, formal in enumerate(schema.inputs)
        if (INT64 in formal.dtypes and len(formal.dtypes) <= 2 and formal.dtypes <= INTEGERS.keys())
        or (formal.dtypes == {FLOAT} and formal.name == "scales")
    ]


@rule("index-type", "error", repeats=True)
def index_type(context: Context) -> Faults:
    """An index, a size or an integer constant has the wrong type.

    Reshape's target must be int64, Slice's indices must agree, and so on. A constant is stored anew
    in the right type if that holds its values exactly; other readers keep the old one. A computed
    integer is widened with a Cast.
    """
    facts = context.facts
    mixed = set(facts.mixed_types)
    for node in context.index.nodes():
        schema = node.schema
        if not (schema and node.inputs and (node in mixed or _index_positions(schema))):
            continue
        if node not in mixed and _has_index_types(node, schema, facts):
            continue
        patch, steps = None, []
        for position, wanted in _wanted_types(node, schema, facts, node in mixed).items():
            patch = patch or context.builder.patch(node)
            if value := _converted(patch.required(position), wanted):
                patch.set_input(position, value)
                old = dtype_text(facts.input(node, position).dtype)
                steps.append(f"'{node.inputs[position]}' from {old} to {dtype_text(wanted)}")
        if steps:
            yield Fault(node, f"convert {', '.join(steps)}", patch)


def _has_index_types(node: Node, schema: Schema, facts: Facts) -> bool:
    given = (at for at in _index_positions(schema) if node.input(at))
    return all(facts.input(node, at).dtype in schema.inputs[at].dtypes for at in given)


def _wanted_types(node: Node, schema: Schema, facts: Facts, mixed: bool) -> dict[int, int]:
    wanted, indices = {}, _index_positions(schema)
    for position in range(len(node.inputs)) if mixed else indices:
        formal, dtype = schema.input(position), facts.input(node, position).dtype
        if not (formal and dtype and node.input(position)):
            continue
        right = dtype if dtype in formal.dtypes or position not in indices else max(formal.dtypes)
        peers = [
            at
            for at in range(len(node.inputs) if mixed and formal.variable else 0)
            if (other := schema.input(at)) and other.variable == formal.variable
        ]
        dtypes = {facts.input(node, at).dtype for at in peers} - {0}
        computed = {
            facts.input(node, at).dtype for at in peers if not _constant(node, at, facts)
        } - {0}
        if len(dtypes) > 1 and position in indices:
            right = INT64
        elif len(dtypes) > 1 and dtypes <= INTEGERS.keys() and len(computed) < 2:
            # Between constants alone the type is open, except for the wider one.
            right = computed.pop() if computed else INT64 if INT64 in dtypes else dtype
        if right != dtype:
            wanted[position] = right
    return wanted


def _converted(value: Value, dtype: int) -> Value | None:
    low, high = INTEGERS.get(dtype, (-(2**24), 2**24))
    if value.is_constant and value.numbers is not None:
        if all(low <= item <= high and item == int(item) for item in value.numbers):
            return value.builder.proven(value.fact._replace(dtype=dtype))
        return None
    source = INTEGERS.get(value.fact.dtype)
    widens = source is not None and dtype in INTEGERS and low <= source[0] and source[1] <= high
    return value.builder.cast(value, dtype) if widens else None


@rule("index-rank", "error", repeats=True)
def index_rank(context: Context) -> Faults:
    """An input has the right values in the wrong rank.

    STFT's signal must be `[batch, length, 1]`, and PyTorch exports it without the last axis, which
    onnxruntime accepts and the full checker does not. Range takes scalars, and TopK's k or a list
    of axes must have rank 1. The input is reshaped; its values stay.
    """
    facts = context.facts
    for node in context.index.nodes("STFT"):
        if len(facts.input(node).shape or ()) == 2 and node.version >= 17:
            patch = context.builder.patch(node)
            patch.set_input(0, patch.builder.Unsqueeze(patch.required(), [2]))
            yield Fault(node, f"its signal {facts.input(node)} lacks the last axis; add it", patch)
    for node in context.index.nodes(*SETTINGS):
        shapes = {
            position: shape
            for position, setting in SETTINGS[node.op].items()
            if (shape := _in_rank(facts.input(node, position), setting.rank)) is not None
        }
        if shapes:
            patch = context.builder.patch(node)
            for position, shape in shapes.items():
                patch.set_input(position, patch.builder.Reshape(patch.required(position), shape))
            kind = "a scalar" if node.op == "Range" else "a list"
            yield Fault(node, f"make {kind} of {names_text(map(node.input, shapes))}", patch)


def _in_rank(fact: Fact, rank: int | None) -> list[Any] | None:
    """The shape that gives a value of another rank this one, if only axes of length 1 differ."""
    if rank is None or fact.shape is None or len(fact.shape) == rank:
        return None
    long = [dim for dim in fact.shape if dim != 1]
    return (long or [1] * rank) if len(long) <= rank and is_small(long) else None
