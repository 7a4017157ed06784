"""How dynamic dims are spelled."""

import re
from functools import cache

from onnxfix.findings import Severity
from onnxfix.fixers.annotations.repairs import dims_fault
from onnxfix.fixers.rule import Context, Faults, rule
from onnxfix.graph.types import DeclaredDim
from onnxfix.shapes.claims import plain
from onnxfix.shapes.symbols import is_misspelled

# The names that tf2onnx, onnx, onnxruntime, PyTorch, Paddle and onnx-ir make up.
_INVENTED = re.compile(
    r"unk__\d+|.+(_dim_|_o\d+__d)\d+|(p2o\.)?DynamicDimension\.\d+|_d\d+", re.DOTALL
)


@rule("dynamic-dim", "error")
def dynamic_dim(context: Context) -> Faults:
    """An output's or value_info's dim is negative, a placeholder, invented or unset.

    It gets the proven number, or the input's name where it is proven to be that axis, and else
    claims nothing. Negative sizes and placeholders are errors, since onnxruntime reuses buffers on
    the strength of equal names. Invented names (`unk__7`, `Reshape_x_dim_1`) and unset dims are
    notes. A name that you chose stays, unless you pin dims and it becomes a number.
    """
    bound = context.input_dim_names
    former = {dim for kind in context.original_inputs.values() for dim in kind.dims or ()} - bound
    wants_numbers = context.options.reshapes_inputs or context.target.static_outputs

    @cache
    def says_nothing(dim: DeclaredDim) -> bool:
        if not isinstance(dim, str) or dim in bound:
            return dim is None or is_misspelled(dim)
        # tract takes any other name for a new symbol, and fails to unify it with its own formula.
        unwanted = context.target.plain_dim_names or dim in former
        return unwanted or is_misspelled(dim) or bool(_INVENTED.fullmatch(dim))

    for claim in context.claims:
        old = claim.declared.dims
        if not old or not (wants_numbers or any(map(says_nothing, old))):
            continue
        # onnxruntime shapes the result of a Loop that does not iterate after its body's outputs.
        fills = claim.role == "value_info" or claim.is_model_output or wants_numbers
        dims = [
            plain(proven)
            if (says_nothing(dim) and (fills or dim is not None))
            or (wants_numbers and isinstance(dim, str) and isinstance(proven, int))
            else dim
            for dim, proven in zip(old, claim.proven_dims(), strict=True)
        ]
        if tuple(dims) != old:
            severity: Severity = "error" if any(map(is_misspelled, old)) else "note"
            yield dims_fault(claim, dims, "declare only what is proven", severity)
