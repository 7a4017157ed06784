"""Fit a node to a schema, by moving values between attributes and inputs."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from onnx import AttributeProto, NodeProto

from onnxfix.graph.contrib import ENDED
from onnxfix.graph.dtypes import BOOL, FLOAT, INT64, INTEGERS, dtype_text
from onnxfix.graph.index import Node, Scope
from onnxfix.graph.patch import MisfitError, Patch, Value
from onnxfix.graph.schemas import Parameter, Schema, find_schema, history, is_ignored
from onnxfix.shapes import UNKNOWN

OLDEST = 11  # that --opset writes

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


def fits(node: Node, version: int) -> bool:
    """Whether the node has the attributes and inputs that the opset wants."""
    if version == node.version:
        return fits_schema(node, node.schema)
    return fits_schema(node, find_schema(node.domain, node.proto.op_type, version))


def fits_schema(node: Node, schema: Schema | None) -> bool:
    attributes = node.attributes
    kinds = tuple([(name, a.type) for name, a in attributes.items()]) if attributes else ()
    return _fits(schema, kinds, tuple(map(bool, node.inputs)), len(node.outputs))


def proto_fits(node: NodeProto, version: int) -> bool:
    kinds = tuple((attribute.name, attribute.type) for attribute in node.attribute)
    schema = find_schema(node.domain, node.op_type, version)
    return _fits(schema, kinds, tuple(map(bool, node.input)), len(node.output))


@lru_cache(maxsize=4096)
def _fits(
    schema: Schema | None, kinds: tuple[tuple[str, int], ...], given: tuple[bool, ...], outputs: int
) -> bool:
    if schema is None or schema.deprecated:
        return False
    pairs = zip(given, schema.inputs, strict=False)
    return (
        all(schema.attributes.get(name) == kind or is_ignored(schema, name) for name, kind in kinds)
        and schema.required.issubset(dict(kinds))
        and schema.min_inputs <= len(given) <= schema.max_inputs
        and all(has or not formal.required for has, formal in pairs)
        and outputs <= schema.max_outputs
    )


def is_legal(patch: Patch, version: int) -> bool:
    """Whether that opset takes the node of the graph as it stands, with its types."""
    if patch.node is None or not fits(patch.node, version):
        return False
    try:
        require_allowed_types(replace(patch, version=version))
    except MisfitError:
        return False
    return True


def legal_opset(patch: Patch) -> int | None:
    """The first later opset that takes the node as it stands."""
    later = [s.since for s in history(patch.domain, patch.op_type) if s.since > patch.version]
    return next(
        (version for version in later if not patch.domain and is_legal(patch, version)), None
    )


def way_out(patch: Patch) -> str:
    """The end of a message: the option that makes a node legal, if there is one."""
    version = legal_opset(patch)
    if version is None and patch.op in ENDED:
        return f"; write it in other operators with --lower {patch.op}"
    return f"; convert the model with --opset {max(version, OLDEST)}" if version else ""


def require_allowed_types(patch: Patch) -> None:
    """Raises for a proven type that the patch's opset does not allow."""
    schema = patch.schema
    assert schema is not None
    bound: dict[str | None, int] = {}
    for values, formal_at in ((patch.inputs, schema.input), (patch.outputs, schema.output)):
        for position, value in enumerate(values):
            formal = formal_at(position)
            if not (formal and value and (dtype := value.fact.dtype)):
                continue
            if not formal.takes(value.fact.wrap, dtype):
                kind = " of ".join((*value.fact.wrap, dtype_text(dtype)))
                raise MisfitError(f"{formal.name} cannot be {kind} in opset {patch.version}")
            if formal.variable and bound.setdefault(formal.variable, dtype) != dtype:
                raise MisfitError(f"its types must agree in opset {patch.version}")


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
    field = {(True, True): "ints", (True, False): "floats", (False, True): "i"}.get(
        (many, whole), "f"
    )
    return AttributeProto(name=name, type=kind, **{field: items if many else items[0]})  # type: ignore[arg-type]


def _place_attribute(patch: Patch, name: str, schema: Schema) -> str:
    value, versions = patch.get(name), history(patch.domain, patch.op_type)
    names = [formal.name for formal in schema.inputs]
    wanted = _INPUT_NAMES.get(name, name)
    if wanted in names[1:]:
        position = names.index(wanted)
        if not patch.input(position):
            patch.set_input(position, _as_input(patch, name, schema.inputs[position], schema))
        elif patch.numbers(position) != _listed(value):
            raise MisfitError(f"{name} is both an attribute and an input, and they may disagree")
        del patch.attributes[name]
        return f"move {name} from attribute to input"
    defaults = [other.defaults.get(name) for other in versions if name in other.attributes]
    neutral = _NEUTRAL.get((patch.op, name))
    is_neutral = value is not None and bool(defaults) and value == (neutral or defaults[-1])
    if not (is_neutral or name in _NO_EFFECT or (name == "dilations" and set(value or ()) == {1})):
        raise MisfitError(f"it takes no attribute {name}")
    del patch.attributes[name]
    return f"drop {name}, which changes nothing here"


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
        dtype = peer.fact.dtype if peer else INT64 if INT64 in formal.dtypes else FLOAT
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
