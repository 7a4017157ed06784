"""Single nodes that are invalid, or that consumers trip on."""

from onnxfix.fixers.nodes import casts, forms, operands, split

OPERANDS = (operands.index_type, operands.index_rank, casts.float16_cast)
FORMS = (forms.node_form, split.split_form)
STYLES = (split.split_style, split.empty_chunk)
