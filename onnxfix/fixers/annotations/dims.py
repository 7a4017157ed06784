"""How dynamic dims are spelled."""

from __future__ import annotations

from functools import cache

from onnxfix.fixers.annotations.repairs import dims_fault, unsettled
from onnxfix.fixers.annotations.writable import Writable, wants_numbers
from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.dims import is_invented
from onnxfix.graph.types import DeclaredDim
from onnxfix.shapes.claims import Claim
from onnxfix.shapes.expr import Dim, highest, lowest
from onnxfix.shapes.symbols import is_misspelled


@rule("dynamic-dim", "error")
def dynamic_dim(context: Context) -> Faults:
    """A declared dim is negative or a placeholder, or an output's dim is invented or unset.

    Negative sizes and placeholders are errors, since onnxruntime reuses buffers on the strength of
    equal names. On an output of the model such a dim gets the proven number or the input's name,
    and so do invented names (`unk__7`, `Reshape_x_dim_1`) and unset dims, with a note. Inside the
    graph a placeholder is only unset and the rest stays, unless `--annotate`, a pin or a target
    asks for more. A name that you chose stays, unless you pin dims and it becomes a number.
    """
    speller = _Speller(context)
    for claim in unsettled(context):
        if claim.declared.dims and (fault := speller.fault(claim, claim.declared.dims)):
            yield fault


class _Speller:
    def __init__(self, context: Context) -> None:
        self.context, self.bound = context, context.input_dim_names
        originals = context.original_inputs.values()
        self.former = {dim for kind in originals for dim in kind.dims or ()} - self.bound
        self.wants_numbers = wants_numbers(context)
        self.resolves_all = context.options.annotate or context.target.plain_dim_names
        self.must_go = cache(self._must_go)

    def _must_go(self, dim: DeclaredDim) -> bool:
        if not isinstance(dim, str) or dim in self.bound:
            return is_misspelled(dim)
        # tract takes any other name for a new symbol, and fails to unify it with its own formula.
        return self.context.target.plain_dim_names or dim in self.former or is_misspelled(dim)

    def fault(self, claim: Claim, old: tuple[DeclaredDim, ...]) -> Fault | None:
        # onnxruntime shares buffers on a complete shape, so one that may be stale stays partial.
        resolves = self.resolves_all or (claim.is_model_output and not claim.unproven_axes())
        if not (resolves or self.wants_numbers or any(map(self.must_go, old))):
            return None
        pairs = list(zip(old, claim.proven_dims(), strict=True))
        dims = tuple(self._dim(claim, axis, *pair, resolves) for axis, pair in enumerate(pairs))
        if dims == old:
            return None
        for axis, (dim, proven) in enumerate(pairs):
            if is_misspelled(dim) and not _spells_its_size(dim, proven):
                kind = "is negative" if isinstance(dim, int) else "has a placeholder for a name"
                return dims_fault(claim, dims, f"axis {axis} {kind}", "error")
        return dims_fault(claim, dims, "declare what is proven", "note")

    def _dim(
        self, claim: Claim, axis: int, dim: DeclaredDim, proven: Dim | None, resolves: bool
    ) -> DeclaredDim:
        if isinstance(dim, int) and dim >= 0:
            return dim
        is_vague = dim is None or (dim not in self.bound and is_invented(dim))
        goes = self.must_go(dim) or (resolves and is_vague)
        if (goes and resolves) or (self.wants_numbers and isinstance(proven, int)):
            new = self.context.derived(Writable).dim(claim.scope, claim.name, axis)
            if new is not None:
                return new
        is_truthful = claim.is_model_output and _spells_its_size(dim, proven)
        return None if goes and (self.resolves_all or not is_truthful) else dim


def _spells_its_size(dim: DeclaredDim, proven: Dim | None) -> bool:
    """Exporters write a size as text, as in Optimum's '1' for the one new token."""
    if not (isinstance(dim, str) and dim.isascii() and dim.isdigit()):
        return False
    return proven is None or lowest(proven) <= float(dim) <= highest(proven)
