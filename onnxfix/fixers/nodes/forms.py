"""Nodes that do not match the opset which the model declares."""

from functools import partial

from onnxfix.findings import names_text
from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.contrib import DOMAIN, ENDED, contrib_schema, is_onnxruntimes
from onnxfix.graph.editor import Editor
from onnxfix.graph.index import Node
from onnxfix.graph.patch import MisfitError
from onnxfix.graph.schemas import NEWEST, history, is_ignored, is_known_opset
from onnxfix.options import Options
from onnxfix.rewrites.forms import FITS_DECEPTIVELY, conform
from onnxfix.rewrites.legality import fits, fits_schema, legal_opset, with_way_out
from onnxfix.rewrites.lowering import can_lower
from onnxfix.rewrites.spellings import CHOICES, misspelled

_CUSTOM_DOMAIN = "custom"


@rule("operator-domain", "error")
def operator_domain(context: Context) -> Faults:
    """An operator stands in the default domain, and ONNX has none of that name and form.

    With `--unsafe-fixes`, one that onnxruntime has in `com.microsoft` moves there, and any other to
    the domain `custom`, where a runtime's plug-in can provide it.
    """
    for node in context.index.without_schema:
        if not node.domain and (domain := _true_domain(context, node)):
            problem = "it is onnxruntime's own" if domain == DOMAIN else "ONNX has no such operator"
            message = f"{problem}; move it to the domain '{domain}'"
            yield Fault(node, message, partial(_move, node, domain), unsafe=True)


def _true_domain(context: Context, node: Node) -> str | None:
    if not is_known_opset("", node.version) or context.index.callee(node):
        return None
    if is_onnxruntimes(node) or node.op in ENDED or legal_opset(context.builder.patch(node)):
        return None
    contrib = contrib_schema(f"{DOMAIN}.{node.op}")
    if history("", node.op):
        return DOMAIN if contrib and fits_schema(node, contrib) else None
    return DOMAIN if contrib else _CUSTOM_DOMAIN


def _move(node: Node, domain: str, editor: Editor) -> None:
    editor.open(node.proto).domain = domain
    for root in dict.fromkeys([node.scope.root, editor.index.main]):
        editor.set_import(root, domain, root.opsets.get(domain, 1))


@rule("unknown-attribute", "error")
def unknown_attribute(context: Context) -> Faults:
    """A node has an attribute that no version of its operator knows, or a `clip` of 0.

    Whoever wrote it may have meant something by it, so it is only dropped with `--unsafe-fixes`.
    Caffe and TensorFlow Lite write a `clip` of 0 for none, which onnxruntime refuses.
    """
    for node in context.index.nodes():
        if node.attributes and (names := _unknown_attributes(node, context.options)):
            patch = context.builder.patch(node)
            for name in names:
                del patch.attributes[name]
            problem = f"its operator has no attribute {names_text(names)}"
            if names == ["clip"] and node.op in ("LSTM", "GRU"):
                problem = "onnxruntime refuses a clip of 0"
            yield Fault(node, f"{problem}; drop it", patch, unsafe=True)


def _unknown_attributes(node: Node, options: Options) -> list[str]:
    if node.op in ("LSTM", "GRU") and node.get("clip") == 0:
        return ["clip"]
    schema = node.schema
    if options.unsafe_fixes and is_onnxruntimes(node):  # which lets any attribute pass
        schema = contrib_schema(node.op)
    if schema is None or schema.attributes.keys() >= node.attributes.keys():
        return []
    versions = [schema, *history(node.domain, node.proto.op_type)]
    known = {name for other in versions for name in other.attributes}
    known.update(formal.name for other in versions for formal in other.inputs)
    return [name for name in node.attributes if name not in known and not is_ignored(schema, name)]


@rule("node-form", "error")
def node_form(context: Context) -> Faults:
    """A node has the form of another opset than the model declares, or of none.

    This happens when an opset number is edited by hand, or when graphs are merged. The node is
    rewritten for the declared opset: a value moves between attribute and input (`axes`, Clip, Pad,
    Slice, TopK, Dropout, DFT and the rest), a default is written out, blank outputs go, an
    attribute that changes nothing is dropped, one of the wrong type or spelling is converted, and a
    deprecated operator is replaced. What the declared opset cannot express remains, with the
    `--opset` that can.
    """
    for node in filter(_is_suspect, context.index.nodes()):
        if context.index.callee(node) or context.has_error(node) or is_onnxruntimes(node):
            continue
        if not node.schema and _will_be_lowered(node, context.options):
            continue
        patch = context.builder.patch(node)
        try:
            steps = conform(patch) + _repeats(node)
        except MisfitError as error:
            problem = f"in opset {node.version}, {error}"
            yield Fault(node, with_way_out(problem, context.builder.patch(node)))
            continue
        if steps:
            yield Fault(node, f"for opset {node.version}, {', '.join(steps)}", patch)


def _is_suspect(node: Node) -> bool:
    version = node.version
    if node.domain not in NEWEST or node.op == "Split" or not is_known_opset(node.domain, version):
        return False
    if not fits(node, version):
        return bool(history(node.domain, node.proto.op_type)) or (node.op in ENDED and version > 9)
    if node.op in FITS_DECEPTIVELY or (node.op in CHOICES and misspelled(node)):
        return True
    return len(node.attributes) > 0 and len(node.proto.attribute) > len(node.attributes)


def _will_be_lowered(node: Node, options: Options) -> bool:
    is_asked = options.target or not {node.op, "contrib"}.isdisjoint(options.lower)
    return bool(is_asked) and can_lower(node.op)


def _repeats(node: Node) -> list[str]:
    if any(attribute != node.attributes[attribute.name] for attribute in node.proto.attribute):
        raise MisfitError("it has an attribute twice, with different values")
    return ["drop a repeated attribute"] if len(node.proto.attribute) > len(node.attributes) else []
