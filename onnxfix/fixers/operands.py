"""Inputs of the wrong integer type or rank."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.dtypes import FLOAT, INT64, INTEGERS, dtype_text
from onnxfix.graph.index import Node
from onnxfix.graph.patch import Const, New, Operand, Patch, vector
from onnxfix.graph.schemas import Schema
from onnxfix.shapes import Fact, Facts
from onnxfix.shapes.ops.elementwise import REDUCTIONS
from onnxfix.shapes.values import is_small

# The rank that an input must have, where the checker or onnxruntime insists.
_RANKS = {
    "Range": {0: 0, 1: 0, 2: 0},
    "Slice": {1: 1, 2: 1, 3: 1, 4: 1},
    "ConstantOfShape": {0: 1},
    **{key: {1: 1} for key in ("Reshape", "Expand", "Tile", "TopK", "Split", "Squeeze")},
    **{op: {1: 1} for op in REDUCTIONS.split()},
}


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


@rule("index-type", "error", "facts", repeats=True)
def index_type(context: Context) -> Faults:
    """An index, a size or an integer constant has the wrong type.

    Reshape's target must be int64, Slice's indices must agree, and so on. A constant is stored anew
    in the right type if that holds its values exactly; other readers keep the old one. A computed
    integer is widened with a Cast.
    """
    facts = context.facts
    mixed = set(facts.mixed_types)
    for node in context.index.nodes():
        schema = node.schema if node.inputs else None
        if schema is None or not (node in mixed or _index_positions(schema)):
            continue
        patch, steps = None, []
        for position, wanted in _wanted_types(node, schema, facts, node in mixed).items():
            if operand := _converted(node, position, wanted, facts):
                patch = (patch or Patch(node)).set_input(position, operand)
                old = dtype_text(facts.input(node, position).dtype)
                steps.append(f"'{node.inputs[position]}' from {old} to {dtype_text(wanted)}")
        if patch:
            yield Fault(node, f"convert {', '.join(steps)}", patch)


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


def _converted(node: Node, position: int, dtype: int, facts: Facts) -> Operand | None:
    low, high = INTEGERS.get(dtype, (-(2**24), 2**24))
    if constant := _constant(node, position, facts):
        values = constant.value or ()
        if all(item is not None and low <= item <= high and item == int(item) for item in values):
            return Const(tuple(map(int, values)), constant.shape, dtype)  # type: ignore[arg-type]
        return None
    source = INTEGERS.get(facts.input(node, position).dtype)
    widens = source is not None and dtype in INTEGERS and low <= source[0] and source[1] <= high
    return New("Cast", node.inputs[position], to=dtype) if widens else None


@rule("index-rank", "error", "facts", repeats=True)
def index_rank(context: Context) -> Faults:
    """An input has the right values in the wrong rank.

    STFT's signal must be `[batch, length, 1]`, and PyTorch exports it without the last axis, which
    onnxruntime accepts and the full checker does not. Range takes scalars, and TopK's k or a list
    of axes must have rank 1. The input is reshaped; its values stay.
    """
    facts = context.facts
    for node in context.index.nodes("STFT"):
        if len(facts.input(node).shape or ()) == 2 and node.version >= 17:
            patch = Patch(node).set_input(0, New("Unsqueeze", node.inputs[0], vector([2])))
            yield Fault(node, f"its signal {facts.input(node)} lacks the last axis; add it", patch)
    for node in context.index.nodes(*_RANKS):
        patch, steps = Patch(node), []
        for position, rank in _RANKS[node.op].items():
            name, old = node.input(position), facts.input(node, position).shape
            long = [dim for dim in old or () if dim != 1]
            if old is None or len(old) == rank or len(long) > rank or not is_small(long):
                continue
            shape: Any = tuple(long or [1] * rank)
            constant = _constant(node, position, facts)
            operand = (
                Const(constant.value or (), shape, constant.dtype)
                if constant
                else New("Reshape", name, vector(shape))
            )
            patch.set_input(position, operand)
            steps.append(f"'{name}'")
        if steps:
            rank_text = "a scalar" if node.op == "Range" else "a list"
            yield Fault(node, f"make {rank_text} of {', '.join(steps)}", patch)
