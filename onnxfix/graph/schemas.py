"""onnx's operator schemas, in a form that is quick to consult."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import Any

from onnx import defs, helper

from onnxfix.graph.dtypes import dtype_text, tensor_dtype

NEWEST = {"": defs.onnx_opset_version(), "ai.onnx.ml": defs.onnx_ml_opset_version()}
_Option = defs.OpSchema.FormalParameterOption


class Parameter:
    def __init__(self, formal: Any) -> None:
        self.name: str = formal.name
        self.required: bool = formal.option == _Option.Single
        self.variadic: bool = formal.option == _Option.Variadic
        # Parameters with the same variable have the same element type.
        self.variable: str | None = formal.type_str if formal.is_homogeneous else None
        self.types = frozenset(formal.types)
        self.dtypes = frozenset(map(tensor_dtype, self.types))  # 0 stands for non-tensors

    def shares_type_with(self, other: Parameter) -> bool:
        return self.variable is not None and self.variable == other.variable

    def takes(self, wrap: tuple[str, ...], dtype: int) -> bool:
        if not wrap:
            return dtype in self.dtypes
        outer = "".join("seq(" if kind == "sequence" else f"{kind}(" for kind in wrap)
        return f"{outer}tensor({dtype_text(dtype)}){')' * len(wrap)}" in self.types


class Schema:
    def __init__(self, schema: Any) -> None:
        self.onnx = schema
        self.since: int = schema.since_version
        self.deprecated: bool = schema.deprecated
        self.inputs = [Parameter(formal) for formal in schema.inputs]
        self.outputs = [Parameter(formal) for formal in schema.outputs]
        self.min_inputs: int = schema.min_input
        self.max_inputs: int = schema.max_input
        self.max_outputs: int = schema.max_output
        self.takes_any: bool = (schema.name, self.since) == ("LayerNormalization", 17)  # attribute
        attributes = schema.attributes
        self.attributes: dict[str, int] = {name: int(a.type) for name, a in attributes.items()}
        self.required = {name for name, attribute in attributes.items() if attribute.required}
        self.defaults = {
            name: helper.get_attribute_value(attribute.default_value)
            for name, attribute in attributes.items()
            if attribute.default_value.type
        }

    def input(self, position: int) -> Parameter | None:
        return _at(self.inputs, position)

    def output(self, position: int) -> Parameter | None:
        return _at(self.outputs, position)


def _at(parameters: list[Parameter], position: int) -> Parameter | None:
    if position < len(parameters):
        return parameters[position]
    return parameters[-1] if parameters and parameters[-1].variadic else None


def is_ignored(schema: Schema | None, attribute: str) -> bool:
    """Whether the checker and runtimes pass over an attribute that the operator does not have."""
    takes_any = schema is not None and schema.takes_any and attribute not in schema.attributes
    return takes_any or attribute.startswith("__")


def is_known_opset(domain: str, version: int) -> bool:
    return 0 < version <= NEWEST.get(domain, 1)


@lru_cache(maxsize=4096)
def find_schema(domain: str, op_type: str, version: int) -> Schema | None:
    """None for an operator that the opset lacks, and for an opset newer than our onnx."""
    if not is_known_opset(domain, version):
        return None
    try:
        return _wrap(domain, op_type, defs.get_schema(op_type, version, domain).since_version)
    except defs.SchemaError:
        return None


@cache
def _wrap(domain: str, op_type: str, since: int) -> Schema:
    return Schema(defs.get_schema(op_type, since, domain))


@lru_cache(maxsize=1024)
def history(domain: str, op_type: str) -> list[Schema]:
    """Every version of an operator, oldest first."""
    versions: list[Schema] = []
    version = NEWEST.get(domain, 1)
    while schema := find_schema(domain, op_type, version):
        versions.insert(0, schema)
        version = schema.since - 1
    return versions


@cache
def standard_operators() -> set[str]:
    return {schema.name for schema in defs.get_all_schemas()}
