"""The schemas of onnxruntime's own operators, without importing it.

A newer release may know more attributes, inputs and types, so only an option holds a node to them.
"""

from __future__ import annotations

import json
from functools import cache
from pathlib import Path
from typing import Any

from onnx.defs import OpSchema

from onnxfix.graph.index import Node
from onnxfix.graph.schemas import Schema, is_known_opset

DOMAIN = "com.microsoft"
TABLE = Path(__file__).with_name("contrib.json")
MARKS = {"Single": "", "Optional": "?", "Variadic": "*"}  # after a name in the table
# Operators of the default domain that ended with opset 9. onnx has dropped their schemas.
ENDED = frozenset(
    """Affine ConstantFill Crop DynamicSlice GivenTensorFill GRUUnit ImageScaler ParametricSoftplus
    Scale ScaledTanh""".split()
)


def is_onnxruntimes(node: Node) -> bool:
    """Whether it stands in the default domain, where onnxruntime has it and its opset does not."""
    if node.domain or node.schema or not is_known_opset("", node.version):
        return False
    return node.op in _table() and (node.op not in ENDED or node.version < 10)


def any_schema(node: Node) -> Schema | None:
    """ONNX's, or else onnxruntime's."""
    if node.domain == DOMAIN or is_onnxruntimes(node):
        return contrib_schema(node.op)
    return node.schema


@cache
def contrib_schema(op: str) -> Schema | None:
    entry = _table().get(op)
    if not isinstance(entry, dict):
        return None
    domain, _, op_type = op.rpartition(".")
    attributes = [
        OpSchema.Attribute(name, getattr(OpSchema.AttrType, kind), required=option == "Single")
        for name, option, kind in map(_parsed, entry["attributes"])
    ]
    return Schema(
        OpSchema(
            op_type,
            domain,
            1,
            inputs=list(map(_parameter, entry["inputs"])),
            outputs=list(map(_parameter, entry["outputs"])),
            type_constraints=[(variable, types, "") for variable, types in entry["types"].items()],
            attributes=attributes,
        )
    )


@cache
def _table() -> Any:
    return json.loads(TABLE.read_text())


def _parsed(text: str) -> tuple[str, str, str]:
    name, _, kind = text.partition(": ")
    option = next((option for option, mark in MARKS.items() if mark == name[-1]), "Single")
    return name.removesuffix(MARKS[option]), option, kind


def _parameter(text: str) -> OpSchema.FormalParameter:
    name, option, kind = _parsed(text)
    return OpSchema.FormalParameter(
        name,
        kind,
        param_option=getattr(OpSchema.FormalParameterOption, option),
        is_homogeneous=option != "Variadic",
        min_arity=0 if option == "Variadic" else 1,
    )
