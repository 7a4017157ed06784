"""Inputs of the wrong integer type or rank."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from onnxfix.findings import names_text
from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.dtypes import FLOAT, INT32, INT64, INTEGERS, dtype_text
from onnxfix.graph.patch import Patch, Value
from onnxfix.graph.roles import SETTINGS
from onnxfix.graph.schemas import Parameter, Schema
from onnxfix.shapes import Fact
from onnxfix.shapes.values import is_small


def _is_index(formal: Parameter) -> bool:
    """Whether the input takes only the index types, or is Resize's scales."""
    if formal.dtypes == {FLOAT}:
        return formal.name == "scales"
    return INT64 in formal.dtypes and formal.dtypes <= {INT32, INT64}


@rule("index-type", "error", repeats=True)
def index_type(context: Context) -> Faults:
    """An index, a size or an integer constant has the wrong type.

    Reshape's target must be int64, Slice's indices must agree, and so on. A constant is stored anew
    in the right type if that holds its values exactly; other readers keep the old one. A computed
    integer is widened with a Cast.
    """
    for node in dict.fromkeys(context.facts.mixed_types):
        if node.schema is None:
            continue
        patch, steps = context.builder.patch(node), []
        for position, wanted in _wanted_types(patch, node.schema).items():
            old = patch.required(position)
            if old.fact.dtype != wanted and (value := _converted(old, wanted)):
                patch.set_input(position, value)
                steps.append(f"{old.label} from {dtype_text(old.dtype)} to {dtype_text(wanted)}")
        if steps:
            yield Fault(node, f"convert {', '.join(steps)}", patch)


def _wanted_types(patch: Patch, schema: Schema) -> dict[int, int]:
    """By position, for the inputs whose right type is beyond doubt."""
    groups: dict[Parameter | str, dict[int, Value]] = defaultdict(dict)
    for position, value in enumerate(patch.inputs):
        if (formal := schema.input(position)) and value and value.fact.dtype:
            groups[formal.variable or formal][position] = value
    wanted: dict[int, int] = {}
    for values in groups.values():
        formal = schema.input(min(values))
        if formal and (dtype := _right_type(formal, list(values.values()))):
            wanted |= dict.fromkeys(values, dtype)
    return wanted


def _right_type(formal: Parameter, values: list[Value]) -> int | None:
    dtypes = {value.dtype for value in values}
    if _is_index(formal):
        return None if len(dtypes) == 1 and dtypes <= formal.dtypes else max(formal.dtypes)
    computed = {value.dtype for value in values if not value.is_constant or value.numbers is None}
    if not dtypes <= INTEGERS.keys() or len(computed) > 1:
        return None
    # Between constants alone the type is open, except for the wider one.
    return min(computed or dtypes & {INT64}, default=None)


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
