"""Names, order, the header and initializers."""

from onnxfix.fixers.structure import cuts, header, initializers, names

RULES = (
    names.invalid_text,
    cuts.cut_input,
    cuts.branch_input,
    names.shadowed_name,
    names.duplicate_value,
    initializers.duplicate_initializer,
    names.outer_value_output,
    names.node_order,
    names.graph_name,
    header.opset_import,
    header.unused_import,
    header.ir_version,
    initializers.initializer_input,
)
# These look at what the rewrites of the nodes leave.
LEFTOVERS = (initializers.external_constant, initializers.unused_initializer, names.node_name)
