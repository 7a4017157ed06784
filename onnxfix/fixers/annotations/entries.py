"""Annotations that are missing, or there too often."""

from __future__ import annotations

from collections import defaultdict
from functools import partial

from onnxfix.findings import count_text
from onnxfix.fixers.annotations.repairs import redeclare
from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.fixers.ties import disputed
from onnxfix.graph.editor import Editor
from onnxfix.graph.index import Scope
from onnxfix.graph.types import Declared, DeclaredDim
from onnxfix.shapes import Fact
from onnxfix.shapes.claims import Claim, plain, plain_type
from onnxfix.shapes.expr import Dim, Expr
from onnxfix.shapes.symbols import formula


@rule("duplicate-annotation", "note")
def duplicate_annotation(context: Context) -> Faults:
    """A value has several entries, or an entry has no value.

    Consumers differ in which entry they believe. The entries are merged into one, which claims
    nothing where they disagree. An entry for a value that does not exist is dropped.
    """
    groups: dict[tuple[Scope, str], list[Claim]] = defaultdict(list)
    for claim in context.claims:
        groups[claim.scope, claim.name].append(claim)
    main = context.index.main
    for (scope, name), claims in groups.items():
        extra = [claim for claim in claims if claim.role == "value_info"]
        if scope.home(name) is None:
            message, kept = "there is no such value; drop the entry", None
        elif scope is main and name in main.input_names:
            message, kept = "the input declares it already; drop the entry", None
        else:
            message, kept = "the value has another entry; merge them", claims[0]
            extra = [claim for claim in extra if claim is not kept]
        if extra:
            yield Fault(extra[0], message, partial(_merge, kept, extra))


def _merge(kept: Claim | None, extra: list[Claim], editor: Editor) -> None:
    for claim in extra:
        editor.drop(claim.scope, "value_info", claim.entry)
    if kept is None:
        return
    kinds = [claim.declared for claim in (kept, *extra) if claim.declared.dtype] or [kept.declared]
    shapes = [kind.dims for kind in kinds if kind.dims is not None and kind.wrap == kinds[0].wrap]
    dims = None
    if len(set(map(len, shapes))) == 1:
        dims = tuple(_agreed(column, kept.role) for column in zip(*shapes, strict=True))
    elif kept.role != "value_info":
        dims = kinds[0].dims
    if (merged := kinds[0]._replace(dims=dims)) != kept.declared and merged.has_facts:
        editor.declare(kept.entry, merged)
    for claim in extra:
        if claim.entry.doc_string and not kept.entry.doc_string:
            kept.entry.doc_string = claim.entry.doc_string
        keys = {entry.key for entry in kept.entry.metadata_props}
        kept.entry.metadata_props.extend(e for e in claim.entry.metadata_props if e.key not in keys)


def _agreed(column: tuple[DeclaredDim, ...], role: str) -> DeclaredDim:
    stated = [dim for dim in column if dim is not None]
    numbers = {dim for dim in stated if isinstance(dim, int)}
    return None if not stated or (len(numbers) > 1 and role == "value_info") else stated[0]


@rule("missing-shape", "error")
def missing_shape(context: Context) -> Faults:
    """An input or output of the model has no shape, or an output has no type.

    The checker demands both. An output gets them where they are proven. Where the rank is not,
    this is a warning, since runtimes accept the model.
    """
    for name, kind in context.inputs.items():
        if kind.dims is None and not kind.wrap:
            yield Fault(
                f"input '{name}'",
                "it has no shape, which runtimes accept and onnx's checker does not; if its rank is"
                f" fixed, use --input-shape {name}=...",
                severity="warning",
            )
    for claim in context.claims:
        if not claim.is_model_output:
            break
        old, proven = claim.declared, plain_type(claim.fact)
        new = old
        if not old.dtype and proven.dtype:
            new = proven._replace(dims=old.dims if old.wrap == proven.wrap else None)
        if new.dims is None and not new.wrap and not proven.wrap:
            new = new._replace(dims=proven.dims)
        if new != old:
            yield Fault(claim, f"declare it as {new}", redeclare(claim, new))
        if new.dims is None and not new.wrap:
            message = "it has no shape and its rank is not proven; only onnx's checker minds"
            yield Fault(claim, message, severity="warning")


@rule("annotate", "note", requested=True)
def annotate(context: Context) -> Faults:
    """`--annotate` writes every inferred type and shape.

    A size that follows from the inputs is a formula over their dim names in Python's syntax
    (`+ - * // min max`), and replaces a formula in another syntax. A size that depends on the data
    stays unset. With `--target tract` no formulas are written.
    """
    if not context.options.annotate:
        return
    speller = _Speller(context)
    updates: dict[Scope, list[tuple[Claim, Declared]]] = defaultdict(list)
    claimed = set()
    for claim in context.claims:
        claimed.add((claim.scope, claim.name))
        if (
            claim.name not in context.derived(disputed)
            and (new := speller.completed(claim)) != claim.declared
        ):
            updates[claim.scope].append((claim, new))
    for scope in context.index.scopes:
        # A function's value_info came with IR 10.
        names = scope.producers if scope.graph is not None or context.model.ir_version >= 10 else ()
        facts = [
            (name, context.facts.get(scope, name)) for name in names if (scope, name) not in claimed
        ]
        added = [(name, speller.type(fact)) for name, fact in facts if fact.dtype]
        if count := len(added) + len(updates[scope]):
            repair = partial(_write, scope, added, updates[scope])
            yield Fault(
                scope.label, f"write the types and shapes of {count_text(count, 'value')}", repair
            )


def _write(
    scope: Scope,
    added: list[tuple[str, Declared]],
    updates: list[tuple[Claim, Declared]],
    editor: Editor,
) -> None:
    for claim, new in updates:
        editor.declare(claim.entry, new)
    for name, new in added:
        editor.add_entry(scope, name, new)


class _Speller:
    def __init__(self, context: Context) -> None:
        self.bound = context.input_dim_names
        self.formulas = not context.target.plain_dim_names
        self.spelled: dict[Dim | None, DeclaredDim] = {}

    def dim(self, dim: Dim | None) -> DeclaredDim:
        if dim not in self.spelled:
            text = plain(dim)
            if text is None and isinstance(dim, Expr) and self.formulas:
                # An input's name may look like a formula, but stands for a size of its own.
                text = None if (written := formula(dim)) in self.bound else written
            self.spelled[dim] = text
        return self.spelled[dim]

    def type(self, fact: Fact) -> Declared:
        dims = None if fact.shape is None else tuple(map(self.dim, fact.shape))
        return Declared(fact.wrap, fact.dtype, dims)

    def completed(self, claim: Claim) -> Declared:
        old, fact = claim.declared, claim.fact
        if not fact.dtype or (old.dtype and old.wrap != fact.wrap):
            return old
        if old.dims is None:
            return self.type(fact)
        dims = []
        for dim, proven in zip(old.dims, claim.proven_dims(), strict=True):
            is_formula = isinstance(dim, str) and dim not in self.bound and set(dim) & set("+-*/%(")
            ours = self.dim(proven) if dim is None or is_formula else None
            dims.append(dim if ours is None else ours)
        return Declared(fact.wrap, old.dtype or fact.dtype, tuple(dims))
