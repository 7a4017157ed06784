"""Single nodes that are invalid, or that consumers trip on."""

from onnxfix.fixers.nodes import casts, forms, operands, split

OPERANDS = (
    forms.operator_domain,
    forms.unknown_attribute,
    operands.index_type,
    operands.index_rank,
    casts.float16_cast,
    casts.element_type,
)
FORMS = (forms.node_form, split.split_form)
STYLES = (split.split_style, split.empty_chunk)
