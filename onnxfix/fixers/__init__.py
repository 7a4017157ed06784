"""The rules, in the order in which they run. Each may rely on the repairs before it."""

from onnxfix.fixers import (
    annotations,
    branches,
    casts,
    dims,
    header,
    initializers,
    input_shapes,
    nodes,
    operands,
    opset,
    shape_rank,
    split,
    stale,
    structure,
    target,
    validity,
)
from onnxfix.fixers.axes import dynamic_batch

RULES = {
    rule.name: rule
    for rule in (
        # A graph that can be walked, under a header that says what its nodes mean.
        structure.invalid_text,
        structure.shadowed_name,
        structure.duplicate_value,
        initializers.duplicate_initializer,
        structure.outer_value_output,
        structure.node_order,
        structure.graph_name,
        header.opset_import,
        header.unused_import,
        header.ir_version,
        initializers.initializer_input,
        # The inputs, on which all facts rest.
        input_shapes.input_shape,
        dims.input_dim,
        input_shapes.dim,
        # The nodes.
        operands.index_type,
        operands.index_rank,
        casts.float16_cast,
        opset.opset,
        opset.function_opset,
        nodes.node_form,
        split.split_form,
        branches.constant_if,
        dynamic_batch.dynamic_batch,
        dynamic_batch.hard_coded_batch,
        target.dim_name,
        target.reshape_target,
        split.split_style,
        split.empty_chunk,
        initializers.external_constant,
        initializers.unused_initializer,
        structure.node_name,
        target.ir_limit,
        # The annotations.
        shape_rank.shape_rank,
        stale.stale_type,
        stale.stale_shape,
        dims.dynamic_dim,
        annotations.duplicate_annotation,
        annotations.missing_shape,
        annotations.annotate,
        # What remains.
        shape_rank.any_rank_input,
        target.dynamic_size,
        initializers.tensor_data,
        validity.contradiction,
        validity.onnx_checker,
    )
}
