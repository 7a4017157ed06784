"""Whether an opset takes a node as it stands, and which one would."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

from onnx import NodeProto

from onnxfix.graph.contrib import ENDED
from onnxfix.graph.dtypes import dtype_text
from onnxfix.graph.index import Node
from onnxfix.graph.patch import MisfitError, Patch
from onnxfix.graph.schemas import Schema, find_schema, history, is_ignored

OLDEST = 11  # that --opset writes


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
    """The first later opset that takes the node as it stands, if its own does not."""
    if patch.domain or is_legal(patch, patch.version):
        return None
    later = (s.since for s in history("", patch.op_type) if s.since > patch.version)
    return next((version for version in later if is_legal(patch, version)), None)


def way_out(patch: Patch) -> str:
    """For a message: the option that makes a node legal, if there is one."""
    if version := legal_opset(patch):
        return f"convert the model with --opset {max(version, OLDEST)}"
    return f"write it in other operators with --lower {patch.op}" if patch.op in ENDED else ""


def with_way_out(problem: object, patch: Patch) -> str:
    advice = way_out(patch)
    return f"{problem}; {advice}" if advice else str(problem)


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
