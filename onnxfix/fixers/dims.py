"""How dynamic dims are spelled."""

import re
from functools import cache, partial

from onnxfix.findings import Severity, shape_text
from onnxfix.fixers.input_shapes import redeclare
from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.edits import Names
from onnxfix.graph.types import DeclaredDim, all_entries, declared
from onnxfix.shapes.claims import Claim, plain
from onnxfix.shapes.symbols import is_misspelled

# The names that tf2onnx, onnx, onnxruntime, PyTorch, Paddle and onnx-ir make up.
_INVENTED = re.compile(
    r"unk__\d+|.+(_dim_|_o\d+__d)\d+|(p2o\.)?DynamicDimension\.\d+|_d\d+", re.DOTALL
)


def identifier(text: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_]+", "_", text).strip("_") or "dim"
    return f"dim_{name}" if name[0].isdigit() else name


def unused_dim_names(context: Context) -> Names:
    kinds = {declared(entry.type) for _, entry in all_entries(context.index)}
    return Names(dim for kind in kinds for dim in kind.dims or () if isinstance(dim, str))


def dims_fault(
    claim: Claim, dims: list[DeclaredDim], message: str, severity: Severity | None
) -> Fault:
    old = claim.declared
    return Fault(
        claim,
        f"{message}: {shape_text(old.dims)} -> {shape_text(dims)}",
        lambda _: claim.set(old._replace(dims=tuple(dims))),
        severity,
    )


@rule("input-dim", "error", "facts")
def input_dim(context: Context) -> Faults:
    """An input's dim is negative, a placeholder such as `?`, or unset.

    Shape inference takes -1 for a number, onnxruntime takes two `?` for one size, and tract
    refuses all of them. Each such axis gets a name of its own, as in `x_dim0`. Real names stay,
    and so does 0, which is a real size. In a sequence or a map the dim is left unset, since a name
    would say that all elements agree.
    """
    names = None
    for entry in context.model.graph.input:
        old = declared(entry.type)
        nameable = not {"sequence", "map"}.intersection(old.wrap)
        dims = list(old.dims or ())
        for axis, dim in enumerate(dims):
            if nameable and (dim is None or is_misspelled(dim)):
                names = names or unused_dim_names(context)
                dims[axis] = names.fresh(f"{identifier(entry.name)}_dim{axis}")
            elif is_misspelled(dim):
                dims[axis] = None
        if dims != list(old.dims or ()):
            yield Fault(
                f"input '{entry.name}'",
                f"name each dynamic axis: {shape_text(old.dims)} -> {shape_text(dims)}",
                partial(redeclare, entry, old._replace(dims=tuple(dims))),
                None if any(map(is_misspelled, old.dims or ())) else "warning",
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
