"""`--annotate`."""

from __future__ import annotations

from collections import defaultdict
from functools import partial

from onnxfix.findings import count_text
from onnxfix.fixers.annotations.onnx_view import OnnxView
from onnxfix.fixers.annotations.repairs import unsettled
from onnxfix.fixers.annotations.writable import Writable
from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.fixers.ties import disputed
from onnxfix.graph.editor import Editor
from onnxfix.graph.index import Scope
from onnxfix.graph.types import Declared, DeclaredDim
from onnxfix.shapes.claims import Claim
from onnxfix.shapes.symbols import OPERATOR


@rule("annotate", "note", requested=True)
def annotate(context: Context) -> Faults:
    """`--annotate` writes every inferred type and shape.

    A size that follows from the inputs is a formula over their dim names in Python's syntax
    (`+ - * // min max`). Inside the graph it replaces a formula in another syntax. A size that
    depends on the data stays unset. With `--target tract` no formulas are written.
    """
    if not context.options.annotate:
        return
    updates: dict[Scope, list[tuple[Claim, Declared]]] = defaultdict(list)
    for claim in unsettled(context):
        if (new := _completed(context, claim)) != claim.declared:
            updates[claim.scope].append((claim, new))
    claimed = {(claim.scope, claim.name) for claim in context.claims}
    for scope in context.index.scopes:
        if scope.graph is None and context.model.ir_version < 10:
            continue  # a function's value_info came with IR 10
        missing = (name for name in scope.producers if (scope, name) not in claimed)
        added = {name: new for name in missing if (new := _inferred(context, scope, name)).dtype}
        if count := len(added) + len(updates[scope]):
            message = f"write the types and shapes of {count_text(count, 'value')}"
            yield Fault(scope.label, message, partial(_write, scope, added, updates[scope]))


def _write(
    scope: Scope, added: dict[str, Declared], updates: list[tuple[Claim, Declared]], editor: Editor
) -> None:
    for claim, new in updates:
        editor.declare(claim.entry, new)
    for name, new in added.items():
        editor.add_entry(scope, name, new)


def _inferred(context: Context, scope: Scope, name: str) -> Declared:
    fact, by_onnx = context.facts.get(scope, name), context.derived(OnnxView).dims(scope, name)
    dims = context.derived(Writable).dims(scope, name)
    if dims is None or (by_onnx is not None and len(by_onnx) != len(dims)):
        return Declared(fact.wrap, fact.dtype, None)
    if not context.target.plain_dim_names:
        pairs = zip(dims, fact.shape or (), strict=True)
        spell = context.facts.names.spell
        dims = tuple(dim if isinstance(size, int) else spell(size) for dim, size in pairs)
    return Declared(fact.wrap, fact.dtype, dims)


def _completed(context: Context, claim: Claim) -> Declared:
    old, fact = claim.declared, claim.fact
    is_comparable = fact.dtype and (not old.dtype or old.wrap == fact.wrap)
    if not is_comparable or claim.name in context.derived(disputed):
        return old
    new = _inferred(context, claim.scope, claim.name)._replace(dtype=old.dtype or fact.dtype)
    if old.dims is None:
        return new
    if new.dims is None or len(new.dims) != len(old.dims):
        return new._replace(dims=old.dims)

    def better(dim: DeclaredDim, ours: DeclaredDim) -> DeclaredDim:
        is_formula = isinstance(dim, str) and OPERATOR.search(dim) is not None
        respells = is_formula and not claim.is_model_output and dim not in context.input_dim_names
        return ours if ours is not None and (dim is None or respells) else dim

    return new._replace(dims=tuple(map(better, old.dims, new.dims)))
