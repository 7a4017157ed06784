"""Annotations that the facts refute."""

from onnxfix.findings import Severity
from onnxfix.fixers.annotations.repairs import dims_fault, redeclare
from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.fixers.ties import disputed
from onnxfix.graph.types import Declared, DeclaredDim
from onnxfix.shapes.claims import Claim, plain, plain_type
from onnxfix.shapes.expr import Dim
from onnxfix.shapes.symbols import FED, UNPROVEN, fresh_symbols, has_kind, is_misspelled, named
from onnxfix.shapes.witness import Witness


@rule("stale-type", "error")
def stale_type(context: Context) -> Faults:
    """An output or value_info declares another type than the graph computes.

    The checker and onnxruntime refuse the model. The computed type is declared instead.
    """
    for claim in context.claims:
        old, fact = claim.declared, claim.fact
        if not (old.dtype and fact.dtype) or claim.name in context.derived(disputed):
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
                redeclare(claim, new),
            )


@rule("stale-shape", "error")
def stale_shape(context: Context) -> Faults:
    """An output or value_info declares a shape that the graph refutes.

    That is a wrong rank or number, a number where the size varies, or one name for two sizes that
    can differ. onnxruntime folds Shape from such claims and returns wrong results without a
    warning. What is refuted is replaced by what is proven. What is neither, as below a custom
    operator, stays, unless it rests on an input size that an option has changed.
    """
    judge, outdated = _Judge(context), _below_changed_inputs(context)
    # After a change of the inputs, following it is no fault of the model's.
    severity: Severity | None = "note" if context.options.reshapes_inputs else None
    for claim in context.claims:
        old, shape = claim.declared.dims, claim.fact.shape
        if claim.name in outdated and old and (shape is None or len(old) == len(shape)):
            new = _without_old_sizes(claim, keeps_rank=outdated[claim.name])
            if new != claim.declared:
                message = f"it rests on the old inputs: {claim.declared} -> {new}"
                yield Fault(claim, message, redeclare(claim, new), "note")
                continue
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


def _below_changed_inputs(context: Context) -> dict[str, bool]:
    """The values below an input that lost a number or its rank, and whether the ranks stayed."""
    changed = {}
    for name, kind in context.inputs.items() if context.options.reshapes_inputs else ():
        old, new = context.original_inputs[name].dims, kind.dims
        if old is not None and (new is None or len(old) != len(new)):
            changed[name] = False
        elif any(
            type(a) is int and 0 <= a != b for a, b in zip(old or (), new or (), strict=False)
        ):
            changed[name] = True
    for node in context.index.nodes() if changed else ():
        if found := [changed[name] for name in node.reads() if name in changed]:
            bodies = filter(None, (*node.bodies, context.index.callee(node)))
            reached = [*node.outputs, *(name for body in bodies for name in body.inputs)]
            squeezes_all = node.op == "Squeeze" and not (node.input(1) or node.attributes)
            keeps_rank = all(found) and not squeezes_all and node.op != "If"
            changed.update(dict.fromkeys(filter(None, reached), keeps_rank))
    return changed


def _without_old_sizes(claim: Claim, keeps_rank: bool) -> Declared:
    old = claim.declared
    if claim.fact.shape is None and not (keeps_rank and claim.role != "value_info"):
        return old._replace(dims=None)
    pairs = list(zip(old.dims or (), claim.proven_dims(), strict=True))
    if not any(
        isinstance(dim, int) and (proven is None or fresh_symbols(proven)) for dim, proven in pairs
    ):
        return old
    return old._replace(dims=tuple(plain(proven) for _, proven in pairs))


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
