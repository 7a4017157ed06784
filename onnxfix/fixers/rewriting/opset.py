"""Changing the opset."""

from __future__ import annotations

from collections.abc import Iterator

from onnxfix.errors import UsageError
from onnxfix.findings import Severity, count_text, names_text
from onnxfix.fixers.folds import next_fold
from onnxfix.fixers.rewriting.kernels import kernel_objection
from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.editor import Editor
from onnxfix.graph.index import Node, Scope
from onnxfix.graph.patch import MisfitError, Patch
from onnxfix.graph.schemas import NEWEST, is_known_opset
from onnxfix.rewrites.builder import Builder
from onnxfix.rewrites.convert import is_alike
from onnxfix.rewrites.forms import conform
from onnxfix.rewrites.legality import OLDEST, is_legal, legal_opset, require_allowed_types
from onnxfix.rewrites.lowering import ASKED
from onnxfix.rewrites.plan import decided_ifs, first_reason, nodes_text, plan
from onnxfix.targets import NEWEST_ONNXRUNTIME

_NAMED_BLOCKERS = 8  # operators


def _changing(roots: list[Scope], domain: str, version: int) -> list[Node]:
    """The nodes whose operator is another one in that opset."""
    nodes = (node for root in roots for scope in root.family() for node in scope.nodes)
    return [
        node
        for node in nodes
        if node.domain == domain and not node.scope.index.callee(node)
        if not is_known_opset(domain, node.version)
        or not is_alike(domain, node.proto.op_type, node.version, version)
    ]


class Conversion:
    """Some roots in another opset of one domain."""

    def __init__(self, builder: Builder, roots: list[Scope], nodes: list[Node]) -> None:
        self.roots, self.plan = roots, plan(builder, nodes)
        ((self.domain, self.version),) = builder.opsets.items()

    def apply(self, editor: Editor) -> None:
        for patch in self.plan.all_patches:
            editor.apply(patch)
        for root in self.roots:
            editor.set_import(root, self.domain, self.version)

    @property
    def rewritten(self) -> str:
        """The end of a message."""
        count, ops = count_text(len(self.plan.all_patches), "node"), sorted(self.plan.patches)
        return f", which rewrites {count}: {names_text(ops)}" if ops else ""

    @property
    def blockers(self) -> list[str]:
        refusals = self.plan.refusals.values()
        return [f"{node}: {reason}" for reasons in refusals for node, reason in reasons.items()]

    @property
    def blocked(self) -> str:
        parts = [
            f"{nodes_text(reasons)}: {first_reason(reasons)}"
            for reasons in self.plan.refusals.values()
        ]
        if len(parts) > _NAMED_BLOCKERS:
            parts[_NAMED_BLOCKERS:] = [f"and {len(parts) - _NAMED_BLOCKERS} more operators"]
        return f"blocked by {count_text(len(self.blockers), 'node')}: {'; '.join(parts)}"


@rule("opset", "error", repeats=True, requested=True)
def opset(context: Context) -> Faults:
    """The model is converted with `--opset`, or to the opset that a `--target` needs.

    It is all or nothing, and what blocks it is counted by operator. Operators whose meaning
    changed, such as Softmax at 13, are rewritten to keep their results, and those that the opset
    lacks, or that onnxruntime has no kernel for there, are written in others. A function that
    blocks is inlined. With a target, a node that is legal only in a newer opset raises the model's.
    """
    asked = context.options.opset
    if asked is not None:
        _require_possible(context, asked)
    elif not context.options.target:
        return
    for domain in NEWEST:
        roots = [root for root in context.index.roots if domain in root.opsets]
        present = {root.opsets[domain] for root in roots}
        version = _wanted(context, domain, max(present)) if present else 0
        if not version or present == {version}:
            continue
        nodes = _changing(roots, domain, version)
        objection = kernel_objection(context, nodes, version) if asked and not domain else None
        conversion = Conversion(context.rewriter(objection, {domain: version}), roots, nodes)
        if not domain and conversion.plan.refusals and (fault := _unblocking(context, conversion)):
            yield fault
            return
        yield from _outcome(context, conversion)


def _require_possible(context: Context, asked: int) -> None:
    lowest = max(OLDEST, context.target.opset[0]) if context.target.opset else OLDEST
    if not lowest <= asked <= NEWEST[""]:
        where = f" for {context.target.name}" if lowest > OLDEST else ""
        raise UsageError(f"--opset takes {lowest} to {NEWEST['']}{where}, not {asked}")
    if context.model.training_info:
        raise UsageError("--opset cannot convert the training graphs of this model")


def _unblocking(context: Context, conversion: Conversion) -> Fault | None:
    """A step after which the conversion may go through."""
    options = context.options
    folds = options.fold and not options.dynamic_batch  # or the old batch size would be stored
    return _inlining(context, conversion) or (next_fold(context) if folds else None)


def _inlining(context: Context, conversion: Conversion) -> Fault | None:
    """A branch that is never taken need not block, and a function's caller knows more."""
    blocked = {node.scope for nodes in conversion.plan.refusals.values() for node in nodes}

    def holds_blocker(node: Node) -> bool:
        return any(not blocked.isdisjoint(body.family()) for body in node.bodies)

    patches = decided_ifs(context.builder, holds_blocker)
    patches = patches or _inlined_calls(context, {scope.root for scope in blocked})
    if not patches:
        return None
    message = f"it holds a node that cannot go to opset {conversion.version} there; inline it"
    return Fault(nodes_text(patch.node for patch in patches), message, patches, "note")


def _inlined_calls(context: Context, blocked: set[Scope]) -> list[Patch]:
    """The main graph's calls that lead to these functions, unless it is blocked itself."""
    index = context.index
    if index.main in blocked:
        return []
    calls = [node for node in index.nodes() if index.callee(node)]
    while callers := {call.scope.root for call in calls if index.callee(call) in blocked} - blocked:
        blocked |= callers
    outermost = [c for c in calls if c.scope.root is index.main and index.callee(c) in blocked]
    inliner = context.rewriter(lambda patch: ASKED if patch.callee else None)
    return plan(inliner, outermost).all_patches


def _wanted(context: Context, domain: str, old: int) -> int:
    target = context.target
    if domain:
        return min(old, target.opsets.get(domain, old))
    if context.options.opset:
        return context.options.opset
    needed = max([old, *filter(None, map(legal_opset, _illegal(context)))])
    version = target.opset_for(context.index.by_op, needed)
    # Few compilers know the forms between opsets 7 and 11.
    return target.opset_for(context.index.by_op, max(version, OLDEST)) if version > old else version


def _illegal(context: Context) -> Iterator[Patch]:
    """The nodes that no repair within their opset makes legal. Of those that are alike, one."""
    seen = set()
    for node in context.index.nodes():
        values = (*node.inputs, *node.outputs)
        dtypes = tuple(context.facts.get(node.scope, name).dtype for name in values)
        key = node.op, node.version, dtypes, tuple(node.attributes)
        if node.domain or key in seen:
            continue
        seen.add(key)
        patch = context.builder.patch(node)
        if not is_legal(patch, node.version) and not _can_conform(patch.copy()):
            yield patch


def _can_conform(patch: Patch) -> bool:
    try:
        conform(patch)
        require_allowed_types(patch)
    except MisfitError:
        return False
    return True


def _outcome(context: Context, conversion: Conversion) -> Faults:
    domain, version, target = conversion.domain, conversion.version, context.target
    old = conversion.roots[0].opsets[domain]
    location = f"opset {old}" + (f" of {domain}" if domain else "")
    is_asked = bool(context.options.opset) and not domain
    why = "" if is_asked else f"{target.name} needs opset {version} for this model; "
    if not conversion.blockers:
        message = f"{why}convert to {version}{conversion.rewritten}"
        severity: Severity | None = "note" if is_asked else None
        if is_asked and not context.options.target and version > (newest := NEWEST_ONNXRUNTIME[1]):
            message, severity = f"{message}; onnxruntime loads opsets up to {newest}", "warning"
        yield Fault(location, message, conversion.apply, severity, grade=conversion.plan.grade)
    elif is_asked:
        raise UsageError(f"--opset {version} is {conversion.blocked}")
    elif domain or target.opset_for((), old) != old:  # else the single operators are reported
        message = f"{why}conversion is {conversion.blocked}"
        yield Fault(location, message, details={"blockers": conversion.blockers})


@rule("function-opset", "error")
def function_opset(context: Context) -> Faults:
    """A function imports another opset than the model, and an operator in it differs between them.

    The checker refuses that. The function is converted to the model's opset.
    """
    version = context.index.main.opsets.get("")
    for root in context.index.functions.values():
        if version is None or root.opsets.get("", version) == version:
            continue
        if not (nodes := _changing([root], "", version)):
            continue
        conversion = Conversion(Builder(context.index, context.facts, {"": version}), [root], nodes)
        problem = f"it imports opset {root.opsets['']} and the model {version}"
        location = f"function '{root.proto.name}'"
        if conversion.blockers:
            yield Fault(location, f"{problem}; conversion is {conversion.blocked}")
        else:
            yield Fault(location, f"{problem}; convert it", conversion.apply)
