"""The rules, in the order in which they run. Each may rely on the repairs before it."""

from onnxfix.fixers import annotations, axes, fitting, inputs, nodes, structure, verdicts
from onnxfix.fixers.annotations import rejected
from onnxfix.fixers.rewriting import branches, fold, lower, opset

RULES = {
    rule.name: rule
    for rule in (
        # A graph that can be walked, under a header that says what its nodes mean.
        *structure.RULES,
        # The inputs, on which all facts rest.
        *inputs.RULES,
        fold.input_value,
        # The nodes. Another opset may make one legal, so that comes before their forms.
        *nodes.OPERANDS,
        opset.opset,
        opset.function_opset,
        *nodes.FORMS,
        # The larger rewrites, which are asked for.
        branches.constant_if,
        *axes.RULES,
        lower.lower,
        fold.fold,
        *fitting.RULES,
        *nodes.STYLES,
        *fitting.TABLE,
        *structure.LEFTOVERS,
        *fitting.HEADER,
        *annotations.RULES,
        # What remains.
        *fitting.VERDICTS,
        *verdicts.RULES,
        # The checker comes last, since a large graph's index has to make room for it.
        rejected.rejected_shape,
        *verdicts.CHECKER,
    )
}
