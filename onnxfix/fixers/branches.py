"""If nodes whose condition is proven."""

from __future__ import annotations

from collections import Counter
from functools import partial

from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.edits import Editor, rename
from onnxfix.graph.index import Node, Scope
from onnxfix.shapes.control import taken_branch


@rule("constant-if", "warning", "index", repeats=True, requested=True)
def constant_if(context: Context) -> Faults:
    """An If always takes the same branch.

    PyTorch exports `squeeze` as an If whose branches differ in rank, which TensorRT, tract and QNN
    refuse. For those targets, and for `--dynamic-batch`, the If is replaced by the branch that is
    taken. That is also done where pinned dims leave the other branch unable to pass the checker.
    """
    always = context.target.inline_if or context.options.dynamic_batch
    if not (always or context.options.reshapes_inputs) or not context.index.nodes("If"):
        return
    failing = {conflict.node.scope for conflict in context.facts.conflicts}
    definitions = Counter(name for scope in context.index.scopes for name in scope.defined)
    covered: set[Scope] = set()  # the next round sees what lies inside
    for node in context.index.nodes("If"):
        branch = node.body(taken_branch(context.facts.input(node)) or "")
        if branch is None or node.scope in covered or len(branch.outputs) != len(node.outputs):
            continue
        others = {scope for body in node.bodies if body is not branch for scope in body.family()}
        if (always or failing & others) and not branch.sparse and not branch.inputs:
            covered.update(others, branch.family())
            message = f"it always takes {branch.attribute}; replace it by that branch"
            yield Fault(node, message, partial(_inline, node, branch, definitions))


def _inline(node: Node, branch: Scope, definitions: Counter[str], editor: Editor) -> None:
    scope, graph = node.scope, branch.graph
    assert graph is not None
    names = {
        name: editor.names.fresh(name) for name in sorted(branch.defined) if definitions[name] > 1
    }
    copies = []
    for inner, outer in zip(branch.outputs, node.outputs, strict=True):
        is_free = inner in branch.producers and names.get(inner) not in node.outputs
        if outer and is_free and definitions[outer] == 1:
            names[inner] = outer
        elif outer:
            copies.append((inner, outer))
    rename(branch, names)
    protos = []
    for tensor in graph.initializer:
        if scope.graph is not None:
            scope.graph.initializer.add().CopyFrom(tensor)
        else:
            protos.append(scope.proto.node.add(op_type="Constant", output=[tensor.name]))
            protos[-1].attribute.add(name="value", type="TENSOR").t.CopyFrom(tensor)
    for proto in graph.node:
        protos.append(scope.proto.node.add())
        protos[-1].CopyFrom(proto)
    for inner, outer in copies:
        protos.append(
            scope.proto.node.add(
                op_type="Identity", input=[names.get(inner, inner)], output=[outer]
            )
        )
    if scope.graph is not None:
        scope.graph.value_info.extend(graph.value_info)
        scope.graph.quantization_annotation.extend(graph.quantization_annotation)
    editor.replace(node, protos)
    editor.release(scope, node.reads())
