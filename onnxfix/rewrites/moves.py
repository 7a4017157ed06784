"""Fit a node to a schema, by moving values between attributes and inputs."""

from __future__ import annotations

from functools import partial
from typing import Any

from onnx import AttributeProto, helper

from onnxfix.graph.dtypes import BOOL, FLOAT, INT64, INTEGERS
from onnxfix.graph.index import Scope
from onnxfix.graph.patch import MisfitError, Patch, Value
from onnxfix.graph.schemas import Parameter, Schema, history, is_ignored
from onnxfix.shapes import UNKNOWN

# An attribute becomes the input of the same name, except for these.
_INPUT_NAMES = {"value": "constant_value", "k": "K", "paddings": "pads"}
_ONE_AS_VECTOR = {"K", "axes", "split", "starts", "ends", "shape"}
# Attributes that one opset lacks, and the value at which they change nothing. For the others that
# is the default in the latest opset that has them.
_NEUTRAL = {
    ("RoiAlign", "coordinate_transformation_mode"): b"output_half_pixel",
    ("Resize", "coordinate_transformation_mode"): b"asymmetric",
    ("Resize", "nearest_mode"): b"floor",
    ("BatchNormalization", "is_test"): 1,
    ("Dropout", "is_test"): 1,
}
_NEUTRAL_INPUTS = {"steps": 1, "training_mode": 0}
_NO_EFFECT = {"broadcast", "consumed_inputs", "output_sequence"}
_CONSTANT_ATTRIBUTE = {
    AttributeProto.INT: "value_int",
    AttributeProto.INTS: "value_ints",
    AttributeProto.FLOAT: "value_float",
    AttributeProto.FLOATS: "value_floats",
}


def fit_schema(patch: Patch, schema: Schema) -> list[str]:
    """Returns what it did, in words."""
    steps = []
    for name in list(patch.attributes):
        if name in schema.attributes:
            steps += _retype(patch, name, schema.attributes[name])
        elif not is_ignored(schema, name):
            steps.append(_place_attribute(patch, name, schema))
    while len(patch.inputs) > schema.max_inputs:
        steps.append(_place_last_input(patch, schema))
        patch.inputs.pop()
    while len(patch.outputs) > schema.max_outputs:
        if patch.outputs.pop():
            raise MisfitError(f"it has more than {schema.max_outputs} outputs")
        steps.append("drop a blank output")
    lacking = sorted(schema.required.difference(patch.attributes)) + [
        formal.name
        for at, formal in enumerate(schema.inputs)
        if formal.required and not patch.input(at)
    ]
    if lacking or len(patch.inputs) < schema.min_inputs:
        raise MisfitError(f"it lacks {' and '.join(lacking) or 'an input'}")
    return steps


def name_blank_outputs(patch: Patch, count: int) -> list[str]:
    """Of an operator that needs so many."""
    outputs = patch.outputs + [None] * (count - len(patch.outputs))
    unused = partial(Value, patch.builder, UNKNOWN, source=patch, hint=f"{patch.op.lower()}_unused")
    patch.outputs = [value or unused() for value in outputs]
    return [] if all(outputs) else ["name the blank output"]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _retype(patch: Patch, name: str, wanted: int) -> list[str]:
    attribute = patch.attributes[name]
    if not isinstance(attribute, AttributeProto) or attribute.type == wanted:
        return []
    if not attribute.type:  # only the label is missing
        patch.attributes[name] = labelled = AttributeProto()
        labelled.CopyFrom(attribute)
        labelled.type = wanted  # type: ignore[assignment]
    else:
        patch.attributes[name] = _as_attribute(name, _listed(patch.get(name)), wanted)
    return [f"give {name} the type {AttributeProto.AttributeType.Name(wanted)}"]


def _as_attribute(name: str, values: list[Any], kind: int) -> AttributeProto:
    many = kind in (AttributeProto.INTS, AttributeProto.FLOATS)
    whole = kind in (AttributeProto.INT, AttributeProto.INTS)
    numbers = all(
        isinstance(item, int) or (isinstance(item, float) and (item.is_integer() or not whole))
        for item in values
    )
    if kind not in _CONSTANT_ATTRIBUTE or not numbers or not (many or len(values) == 1):
        raise MisfitError(
            f"{name} has a type or a number of values that the operator does not take"
        )
    if not all(-(2**63) <= item < 2**63 for item in values if whole):
        raise MisfitError(f"{name} is out of range")
    items = list(map(int if whole else float, values))
    return helper.make_attribute(name, items if many else items[0], attr_type=kind)


def _place_attribute(patch: Patch, name: str, schema: Schema) -> str:
    names = [formal.name for formal in schema.inputs]
    wanted = _INPUT_NAMES.get(name, name)
    if wanted in names[1:]:
        position = names.index(wanted)
        if not patch.input(position):
            patch.set_input(position, _as_input(patch, name, schema.inputs[position], schema))
        elif patch.numbers(position) != _listed(patch.get(name)):
            raise MisfitError(f"{name} is both an attribute and an input, and they may disagree")
        del patch.attributes[name]
        return f"move {name} from attribute to input"
    if not _is_neutral(patch, name):
        raise MisfitError(f"it takes no attribute {name}")
    del patch.attributes[name]
    return f"drop {name}, which changes nothing here"


def _is_neutral(patch: Patch, name: str) -> bool:
    """Whether the node computes the same without that attribute."""
    value = patch.get(name)
    if name in _NO_EFFECT or (name == "dilations" and set(value or ()) == {1}):
        return True
    versions = [s for s in history(patch.domain, patch.op_type) if name in s.attributes]
    if value is None or not versions:
        return False
    return bool(value == _NEUTRAL.get((patch.op, name), versions[-1].defaults.get(name)))


def _as_input(patch: Patch, name: str, formal: Parameter, schema: Schema) -> Value:
    op, value = patch.builder, patch.get(name)
    pairs = zip(patch.inputs, schema.inputs, strict=False)
    peer = next((given for given, other in pairs if given and formal.shares_type_with(other)), None)
    if value is None:
        constant = _referring_constant(patch, name, formal)
    else:
        values = _listed(value)
        if not all(isinstance(item, int | float) for item in values):
            raise MisfitError(f"{name} is not a number")
        data = values if formal.name in _ONE_AS_VECTOR else value
        natural = INT64 if INT64 in formal.dtypes else FLOAT
        dtype = peer.fact.dtype if peer else natural
        if dtype and not _are_held(values, dtype):
            raise MisfitError(f"the input's type cannot hold {name} = {value}")
        constant = op.const(data, dtype)
    if peer is None:
        return constant
    return op.cast(constant, peer.dtype) if peer.fact.dtype else op.CastLike(constant, peer)


def _referring_constant(patch: Patch, name: str, formal: Parameter) -> Value:
    """A function's attribute: a Constant can refer to it as well."""
    op, attribute = patch.builder, patch.attributes[name]
    if attribute.type not in _CONSTANT_ATTRIBUTE:
        raise MisfitError(f"{name} is not a number")
    if patch.version < 12 or not _is_always_given(op.scope, attribute.ref_attr_name):
        raise MisfitError(f"{name} refers to an attribute that a caller may leave out")
    constant = op.Constant(**{_CONSTANT_ATTRIBUTE[attribute.type]: attribute})
    if formal.name in _ONE_AS_VECTOR and attribute.type == AttributeProto.INT:
        return op.Reshape(constant, [1])
    return constant


def _is_always_given(scope: Scope, reference: str) -> bool:
    function, index = scope.root, scope.index
    if any(default.name == reference for default in getattr(function.proto, "attribute_proto", ())):
        return True
    calls = [call for call in index.nodes() if index.callee(call) is function]
    return all(call.get(reference) is not None for call in calls)


def _are_held(values: list[Any], dtype: int) -> bool:
    if dtype not in INTEGERS and dtype != BOOL:
        return True
    low, high = INTEGERS.get(dtype, (0, 1))
    return all(low <= item <= high and item == int(item) for item in values)


def _place_last_input(patch: Patch, schema: Schema) -> str:
    position = len(patch.inputs) - 1
    if not patch.inputs[position]:
        return "drop a blank input"
    latest = history(patch.domain, patch.op_type)[-1]
    formal = latest.inputs[position].name if position < len(latest.inputs) else f"input {position}"
    name = next((a for a in schema.attributes if _INPUT_NAMES.get(a, a) == formal), None)
    values = patch.numbers(position)
    if formal in _NEUTRAL_INPUTS and values and set(values) == {_NEUTRAL_INPUTS[formal]}:
        return f"drop {formal}, which changes nothing here"
    if name is None:
        raise MisfitError(f"it takes no {formal}")
    if values is None:
        raise MisfitError(f"{name} must be an attribute, but its value is not a constant")
    if name in patch.attributes and _listed(patch.get(name)) != values:
        raise MisfitError(f"{name} is both an attribute and an input, and they disagree")
    if values or name != "axes":  # no axes and an empty list mean the same
        patch.attributes[name] = _as_attribute(name, values, schema.attributes[name])
    return f"move {name} from input to attribute"
