"""Annotations that the facts refute."""

from functools import partial

from onnxfix.findings import Severity
from onnxfix.fixers.annotations import set_claim
from onnxfix.fixers.dims import dims_fault, is_misspelled
from onnxfix.graph.types import DeclaredDim
from onnxfix.rules import Context, Fault, Faults, rule
from onnxfix.shapes.claims import Claim, plain, plain_type
from onnxfix.shapes.expr import Dim
from onnxfix.shapes.symbols import FED, UNPROVEN, fresh_symbols, has_kind, named
from onnxfix.shapes.witness import Witness


@rule("stale-type", "error")
def stale_type(context: Context) -> Faults:
    """An output or value_info declares another type than the graph computes.

    The checker and onnxruntime refuse the model. The computed type is declared instead.
    """
    for claim in context.claims:
        old, fact = claim.declared, claim.fact
        if not (old.dtype and fact.dtype) or claim.name in context.disputed:
            continue
        # A Loop may be started with an optional and go on with its content.
        if [w for w in old.wrap if w != "optional"] != [w for w in fact.wrap if w != "optional"]:
            new = plain_type(fact)
        else:
            new = old._replace(dtype=fact.dtype)
        if new != old:
            yield Fault(
                claim,
                f"the graph computes another type: {old} -> {new}",
                partial(set_claim, claim, new),
            )


@rule("stale-shape", "error")
def stale_shape(context: Context) -> Faults:
    """An output or value_info declares a shape that the graph refutes.

    That is a wrong rank or number, a number where the size varies, or one name for two sizes that
    can differ. onnxruntime folds Shape from such claims and returns wrong results without a
    warning. What is refuted is replaced by what is proven. What is neither, as below a custom
    operator, stays.
    """
    judge = _Judge(context)
    # After a change of the inputs, following it is no fault of the model's.
    severity: Severity | None = "note" if context.options.reshapes_inputs else None
    for claim in context.claims:
        old, shape = claim.declared.dims, claim.fact.shape
        if old is None or shape is None or old == shape or claim.declared.wrap != claim.fact.wrap:
            continue
        if len(old) != len(shape):
            yield dims_fault(claim, list(map(plain, shape)), f"its rank is {len(shape)}", severity)
            continue
        refuted = [axis for axis, dim in enumerate(old) if judge.refutes(claim, dim, shape[axis])]
        if refuted:
            dims = [plain(shape[axis]) if axis in refuted else dim for axis, dim in enumerate(old)]
            axis = refuted[0]
            truth = (
                "varies"
                if fresh_symbols(shape[axis])
                else f"is {plain(shape[axis]) or shape[axis]}"
            )
            truth = truth if len(truth) < 40 else "follows the inputs"
            yield dims_fault(claim, dims, f"axis {axis} {truth}", severity)


class _Judge:
    def __init__(self, context: Context) -> None:
        self.witness = Witness(context.facts)
        # The size that each name stands for: an input's, or else that of its first use.
        self.meanings: dict[str, Dim] = {name: named(name) for name in context.input_dim_names}

    def refutes(self, claim: Claim, dim: DeclaredDim, proven: Dim) -> bool:
        if dim is None or dim == proven or is_misspelled(dim) or has_kind(proven, UNPROVEN):
            return False
        if claim.is_model_output and has_kind(proven, FED):
            return False  # the author's word on what callers feed
        meaning = dim if isinstance(dim, int) else self.meanings.setdefault(dim, proven)
        return self.witness.can_differ(meaning, proven)
