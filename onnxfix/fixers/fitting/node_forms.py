"""The words that describe a node, in which a target lists the forms that it refuses.

The script that measures the runtimes uses the same words. docs/targets.md explains each.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from onnxfix.graph.dtypes import dtype_text
from onnxfix.graph.patch import Patch
from onnxfix.shapes.facts import Fact
from onnxfix.shapes.symbols import VARIES, has_kind

# Lists that mean the same as their absence when every element has this value.
_NEUTRAL = {"dilations": 1, "strides": 1, "steps": 1, "pads": 0, "output_padding": 0}


class Operand(NamedTuple):
    """An input or output that a node has."""

    name: str  # in the schema, or "input0" and "output0" where onnx has none
    fact: Fact
    is_variable: bool  # an input that is no constant
    has_choice: bool  # of element types


def operands(patch: Patch) -> list[Operand]:
    found, schema = [], patch.schema
    for side, values in (("input", patch.inputs), ("output", patch.outputs)):
        for at, value in enumerate(values):
            if value is None:
                continue
            formal = getattr(schema, side)(at) if schema else None
            name = formal.name if formal else f"{side}{at}"
            is_variable = side == "input" and not value.is_constant
            has_choice = formal is None or len(formal.types) > 1
            found.append(Operand(name, value.fact, is_variable, has_choice))
    return found


def main_operand(given: Sequence[Operand]) -> Operand | None:
    """The one whose element type is meant by "the type of the node", such as Where's X."""
    return next((operand for operand in given if operand.has_choice), None)


def forms_of(patch: Patch, given: Sequence[Operand]) -> set[str]:
    words = set(_shape_words(patch, given))
    schema = patch.schema
    defaults = schema.defaults if schema else {}
    for name in patch.attributes.keys() | defaults.keys():
        value = patch.get(name, defaults.get(name))
        words.update(_value_words(name, value, value != defaults.get(name)))
    for operand in given:
        words.update(_operand_words(operand))
    if schema:
        optional = [p.name for p in (*schema.inputs, *schema.outputs) if not p.required]
        words.update(f"!{name}" for name in (*optional, *schema.attributes) if name not in words)
    return words


def _value_words(name: str, value: Any, is_given: bool = True) -> Iterator[str]:
    items = value if isinstance(value, list) else [value]
    if is_given and not (name in _NEUTRAL and all(item == _NEUTRAL[name] for item in items)):
        yield name
    if isinstance(value, bytes):
        yield f"{name}={value.decode(errors='replace').replace(' ', '')}"
    elif isinstance(value, int):
        yield f"{name}={value}"
    if any(isinstance(item, int) and item < 0 for item in items):
        yield f"{name}<0"


def _operand_words(operand: Operand) -> Iterator[str]:
    name, fact = operand.name, operand.fact
    yield from _value_words(name, fact.ints)
    if fact.dtype:
        yield f"{name}={dtype_text(fact.dtype)}"
    if operand.is_variable:
        yield f"{name}=variable"
        if fact.value is None or None in fact.value:
            yield f"{name}=data"
    if fact.shape == ():
        yield f"{name}=scalar"


def _shape_words(patch: Patch, given: Sequence[Operand]) -> Iterator[str]:
    shapes = [operand.fact.shape for operand in given]
    if not all(map(is_static, shapes)):
        yield "dynamic"
    if any(has_kind(dim, VARIES) for shape in shapes for dim in shape or ()):
        yield "varying"
    if any(shape and 0 in shape for shape in shapes):
        yield "empty"
    if not shapes or shapes[0] is None:
        return
    rank = len(shapes[0])
    yield f"rank={rank}"
    axis = patch.get("axis", patch.schema.defaults.get("axis") if patch.schema else None)
    if isinstance(axis, int) and axis not in (-1, rank - 1):
        yield "axis=inner"


def is_static(shape: Sequence[object] | None) -> bool:
    return shape is not None and all(isinstance(dim, int) for dim in shape)
