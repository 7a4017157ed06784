"""Convert nodes to another opset."""

from __future__ import annotations

from collections.abc import Iterable

from onnx import helper, version_converter

from onnxfix.graph.index import Node, Scope
from onnxfix.graph.patch import Patch
from onnxfix.graph.schemas import find_schema, history, is_known_opset
from onnxfix.graph.types import type_proto
from onnxfix.rewrites.forms import FITS_DECEPTIVELY, conform, require_known_values
from onnxfix.rewrites.meanings import COVERED, MEANINGS
from onnxfix.rewrites.moves import MisfitError, fits, wrong_type
from onnxfix.shapes import Facts
from onnxfix.shapes.claims import plain_type


def plan_conversion(
    scopes: Iterable[Scope], domain: str, version: int, facts: Facts
) -> tuple[list[Patch], list[str]]:
    """The patches that the nodes need, and the nodes that block, with the reason."""
    patches, blockers = [], []
    for node in (node for scope in scopes for node in scope.nodes):
        if node.domain != domain or node.version == version or node.scope.index.callee(node):
            continue
        try:
            if (patch := _convert(node, version, facts)) and patch.changes_anything:
                patches.append(patch)
        except MisfitError as error:
            blockers.append(f"{node}: {error}")
    return patches, blockers


def _convert(node: Node, version: int, facts: Facts) -> Patch | None:
    if not is_known_opset(node.domain, node.version):
        raise MisfitError(f"this onnx does not know opset {node.version}; upgrade onnx")
    source, op_type = node.schema, node.proto.op_type
    if source is find_schema(node.domain, op_type, version) and (
        source or not history(node.domain, op_type)
    ):
        return None  # the same operator in both, or one that only a runtime knows
    if source and source.min_inputs and not node.inputs:
        raise MisfitError("it has no input")
    patch, up = Patch(node, version), version > node.version
    low, high = sorted((node.version, version))
    steps = [s.since for s in history(node.domain, op_type) if low < s.since <= high]
    if source and node.domain:
        raise MisfitError(f"the operator changed in opset {steps[0]}")
    if source and any(since - 1 not in COVERED or since not in COVERED for since in steps):
        _convert_with_onnx(patch, low, high, facts)
    for since in steps if up else reversed(steps):
        if source and (step := MEANINGS.get(node.op, {}).get(since)):
            step(patch, up, facts)
    if patch.changes_anything or not fits(node, version) or node.op in ("Split", *FITS_DECEPTIVELY):
        conform(patch, facts)
    require_known_values(patch)
    if problem := wrong_type(patch, facts):
        raise MisfitError(problem)
    return patch


def _convert_with_onnx(patch: Patch, low: int, high: int, facts: Facts) -> None:
    """Steps outside our table go to onnx's converter, with the node alone in a model."""
    node = patch.node
    start, end = node.version, patch.version
    if low < COVERED[0]:
        end = COVERED[0]
    elif start < end:
        start = max(start, COVERED[-1])
    else:
        end = max(end, COVERED[-1])
    inputs, outputs = (
        [
            helper.make_value_info(name, type_proto(plain_type(facts.get(node.scope, name))))
            for name in dict.fromkeys(filter(None, names))
        ]
        for names in (node.inputs, node.outputs)
    )
    graph = helper.make_graph([node.proto], "node", inputs, outputs)
    try:
        if node.bodies or high > COVERED[-1] > COVERED[0] > low:
            raise RuntimeError
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", start)])
        (converted,) = version_converter.convert_version(model, end).graph.node
    except Exception as error:  # its C++ raises several unrelated kinds
        raise MisfitError(f"onnx cannot convert it from opset {start} to {end} alone") from error
    if (converted.op_type, converted.input[:]) != (patch.op, node.inputs):
        raise MisfitError(f"onnx changes its inputs between opsets {start} and {end}")
    patch.attributes = {attribute.name: attribute for attribute in converted.attribute}
