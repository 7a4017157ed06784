"""Nodes that do not match the opset which the model declares."""

from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.patch import MisfitError
from onnxfix.graph.schemas import NEWEST, history, is_known_opset
from onnxfix.rewrites.forms import FITS_DECEPTIVELY, conform
from onnxfix.rewrites.moves import fits, way_out


@rule("node-form", "error")
def node_form(context: Context) -> Faults:
    """A node has the form of another opset than the model declares.

    This happens when an opset number is edited by hand, or when graphs are merged. The node is
    rewritten for the declared opset: a value moves between attribute and input (`axes`, Clip, Pad,
    Slice, TopK, Dropout, DFT and the rest), a required blank input is filled (Resize 11), an
    attribute that changes nothing is dropped, one of the wrong type is converted, and a deprecated
    operator is replaced. What the declared opset cannot express remains, with the `--opset` that
    can.
    """
    for node in context.index.nodes():
        version = node.version
        if (
            node.domain not in NEWEST
            or node.op == "Split"
            or not is_known_opset(node.domain, version)
        ):
            continue
        repeated = len(node.attributes) > 0 and len(node.proto.attribute) > len(node.attributes)
        if fits(node, version) and node.op not in FITS_DECEPTIVELY and not repeated:
            continue
        if not history(node.domain, node.proto.op_type) or context.index.callee(node):
            continue
        patch = context.builder.patch(node)
        try:
            steps = conform(patch)
            if any(
                attribute != node.attributes[attribute.name] for attribute in node.proto.attribute
            ):
                raise MisfitError("it has an attribute twice, with different values")
        except MisfitError as error:
            yield Fault(node, f"in opset {version}, {error}{way_out(node)}")
            continue
        if repeated:
            steps.append("drop a repeated attribute")
        if steps:
            yield Fault(node, f"for opset {version}, {', '.join(steps)}", patch)
