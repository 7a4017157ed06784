"""One node in another opset."""

from __future__ import annotations

from onnx import helper, version_converter

from onnxfix.graph.contrib import ENDED
from onnxfix.graph.patch import MisfitError, Patch, as_attribute
from onnxfix.graph.schemas import find_schema, history, is_known_opset
from onnxfix.graph.types import type_proto
from onnxfix.rewrites.forms import conform
from onnxfix.rewrites.legality import require_allowed_types
from onnxfix.rewrites.meanings import MEANINGS, NEWEST_COVERED
from onnxfix.rewrites.spellings import require_known_values
from onnxfix.shapes.claims import plain_type


def is_alike(domain: str, op_type: str, old: int, new: int) -> bool:
    """Whether it is the same operator in both opsets, or one that only a runtime knows."""
    if not domain and op_type in ENDED:
        return (old < 10) == (new < 10)
    schema = find_schema(domain, op_type, old)
    if schema is None:
        return not history(domain, op_type)
    return schema is find_schema(domain, op_type, new)


def convert(patch: Patch, version: int) -> Patch:
    """Changes the patch, so that it computes in that opset what it did in its own."""
    old, source = patch.version, patch.schema
    if not is_known_opset(patch.domain, old):
        raise MisfitError(f"this onnx does not know opset {old}; upgrade onnx")
    patch.version = version
    if is_alike(patch.domain, patch.op_type, old, version):
        return patch
    if source:
        _keep_meaning(patch, old)
    if patch.replacement is None:
        conform(patch)
    if patch.replacement is None:
        require_known_values(patch, old)
        require_allowed_types(patch)
    return patch


def _keep_meaning(patch: Patch, old: int) -> None:
    low, high = sorted((old, patch.version))
    steps = [s.since for s in history(patch.domain, patch.op_type) if low < s.since <= high]
    if patch.domain:
        raise MisfitError(f"the operator changed in opset {steps[0]}")
    if any(since > NEWEST_COVERED for since in steps):
        _convert_with_onnx(patch, old)
    up, meanings = patch.version > old, MEANINGS.get(patch.op, {})
    for since in sorted(meanings, reverse=not up):
        if low < since <= high and patch.replacement is None:
            patch.require_own_attributes()
            meanings[since](patch, up)


def _convert_with_onnx(patch: Patch, old: int) -> None:
    """Steps outside our table go to onnx's converter, with the node alone in a model."""
    start, end = max(old, NEWEST_COVERED), max(patch.version, NEWEST_COVERED)
    inputs, outputs = (
        {f"{side}{at}": value for at, value in enumerate(values) if value}
        for side, values in (("input", patch.inputs), ("output", patch.outputs))
    )
    node = helper.make_node(patch.op, list(inputs), list(outputs))
    node.attribute.extend(as_attribute(*item) for item in patch.attributes.items())
    fed, returned = (
        [helper.make_value_info(n, type_proto(plain_type(v.fact))) for n, v in side.items()]
        for side in (inputs, outputs)
    )
    graph = helper.make_graph([node], "node", fed, returned)
    try:
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", start)])
        (converted,) = version_converter.convert_version(model, end).graph.node
    except Exception as error:  # its C++ raises several unrelated kinds
        raise MisfitError(f"onnx cannot convert it from opset {start} to {end} alone") from error
    if (converted.op_type, converted.input[:]) != (patch.op, list(inputs)):
        raise MisfitError(f"onnx changes its inputs between opsets {start} and {end}")
    patch.attributes = {attribute.name: attribute for attribute in converted.attribute}
