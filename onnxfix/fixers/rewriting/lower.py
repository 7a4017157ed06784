"""`--lower`."""

from __future__ import annotations

from collections.abc import Sequence
from difflib import get_close_matches

from onnxfix.errors import UsageError
from onnxfix.findings import count_text
from onnxfix.fixers.folds import next_fold
from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.index import Node
from onnxfix.graph.patch import Patch
from onnxfix.graph.schemas import NEWEST, standard_operators
from onnxfix.rewrites.lowering import ASKED, all_rewrites, forms_of
from onnxfix.rewrites.plan import first_reason, nodes_text, plan

_GROUPS = {"contrib", "functions"}


@rule("lower", "note", repeats=True, requested=True)
def lower(context: Context) -> Faults:
    """`--lower` writes the operators that it names in others.

    `contrib` means all of onnxruntime's own, and `functions` inlines the local functions. The name
    of a form, such as `auto_pad`, keeps the operator and writes it without that form. A node whose
    rewrite does not apply stays as an error, with the reason and what would let it.
    """
    if not context.options.lower:
        return
    choice = _Choice(context.options.lower, context.original_ops)
    nodes = filter(choice.may_name, context.index.nodes())
    planned = plan(context.rewriter(choice.objection), nodes)
    if planned.refusals and context.options.fold and (fold := next_fold(context)):
        yield fold  # it may give the constants that a rewrite needs
        return
    for patches in planned.patches.values():
        where = nodes_text(patch.node for patch in patches)
        yield Fault(where, f"rewrite {count_text(len(patches), 'node')}", patches)
    for refusals in planned.refusals.values():
        details = {"count": len(refusals)}
        yield Fault(nodes_text(refusals), first_reason(refusals), None, "error", details=details)


class _Choice:
    def __init__(self, names: Sequence[str], model_ops: set[str]) -> None:
        self.names = set(names)
        # The forms of any operator ("*") only answer a target's objection.
        named = (rewrites for op, rewrites in all_rewrites().items() if op != "*")
        forms = {rewrite.form for rewrites in named for rewrite in rewrites if rewrite.form}
        self.forms = forms & self.names
        ops = {*all_rewrites(), *model_ops}
        known = {*ops, *(op.rpartition(".")[2] for op in ops), *forms, *_GROUPS}
        if unknown := self.names - known:
            _require_standard(unknown, known)

    def may_name(self, node: Node) -> bool:
        is_named = node.op in self.names or node.proto.op_type in self.names
        return is_named or not node.schema or bool(self.forms)

    def objection(self, patch: Patch) -> str | None:
        return ASKED if self._names(patch) else None

    def _names(self, patch: Patch) -> bool:
        if patch.op in self.names or patch.op_type in self.names:
            return True
        if patch.callee:
            return "functions" in self.names
        if "contrib" in self.names and _is_contrib(patch):
            return True
        return bool(self.forms) and any(form.form in self.forms for form in forms_of(patch))


def _require_standard(names: set[str], others: set[str]) -> None:
    if unknown := names - standard_operators():
        name = min(unknown)
        spellings = {other.lower(): other for other in sorted(others | standard_operators())}
        near = get_close_matches(name.lower(), spellings, 1)
        hint = f"; did you mean '{spellings[near[0]]}'?" if near else ""
        raise UsageError(f"--lower: there is no operator or form '{name}'{hint}")


def _is_contrib(patch: Patch) -> bool:
    """onnxruntime also has operators in the default domain that ONNX lacks, or had not yet."""
    if patch.domain:
        return patch.domain.startswith(("com.microsoft", "com.ms."))
    return patch.schema is None and patch.version <= NEWEST[""]
