"""The table of operator rules, and which nodes each was written for."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from onnxfix.graph.index import Attributes, Node
from onnxfix.graph.schemas import history

if TYPE_CHECKING:
    from onnxfix.shapes.call import Call
    from onnxfix.shapes.facts import Fact

Inference: TypeAlias = "Callable[[Call], Fact | list[Fact]]"
# The newest opsets that the rules were checked against. Any other domain has one version.
_CHECKED = {"": 29, "ai.onnx.ml": 5}


class Rule(NamedTuple):
    infer: Inference
    attributes: frozenset[str]  # beside those in onnx's schemas
    inputs: int | None


RULES: dict[str, Rule] = {}


def infers(
    ops: str, attributes: str = "", inputs: int | None = None, domain: str = ""
) -> Callable[[Inference], Inference]:
    """Register a rule. It may leave out the element types that the operator's schema gives.

    For an operator that onnx has no schema of, list every attribute that the rule allows for and
    the number of inputs, since runtimes extend their operators without a new version.
    """

    def register(function: Inference) -> Inference:
        for op in ops.split():
            name = f"{domain}.{op}" if domain else op
            RULES[name] = Rule(function, frozenset(attributes.split()), inputs)
        return function

    return register


def is_checked_version(node: Node) -> bool:
    schema = node.schema
    return (schema.since if schema else node.version) <= _CHECKED.get(node.domain, 1)


def rule_for(node: Node, attributes: Attributes) -> Inference | None:
    """None unless a rule was written for this version and for these attributes and inputs."""
    rule = RULES.get(node.op)
    if rule is None or not is_checked_version(node):
        return None
    if rule.inputs is not None and any(node.inputs[rule.inputs :]):
        return None
    strange = attributes.keys() - rule.attributes
    if strange and (schema := node.schema):
        strange -= schema.attributes.keys()
    if strange:  # rules read an attribute of another opset as that opset does
        strange.difference_update(*(s.attributes for s in history(node.domain, node.proto.op_type)))
    return None if strange else rule.infer


def as_list(result: Fact | list[Fact]) -> list[Fact]:
    return result if isinstance(result, list) else [result]
