"""Changing the opset."""

from __future__ import annotations

from onnxfix.errors import UsageError
from onnxfix.findings import Severity, count_text
from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.editor import Editor
from onnxfix.graph.index import Node, Scope
from onnxfix.graph.schemas import NEWEST, is_known_opset
from onnxfix.rewrites.builder import Builder
from onnxfix.rewrites.convert import is_alike
from onnxfix.rewrites.plan import nodes_text, plan

_OLDEST = 11
_NAMED_BLOCKERS = 8  # operators


class Conversion:
    """Some roots in another opset of one domain."""

    def __init__(self, builder: Builder, roots: list[Scope]) -> None:
        self.roots = roots
        ((self.domain, self.version),) = builder.opsets.items()
        scopes = [scope for root in roots for scope in root.family()]
        self.nodes = [node for scope in scopes for node in scope.nodes if self._changes(node)]
        self.plan = plan(builder, self.nodes)

    def _changes(self, node: Node) -> bool:
        if node.domain != self.domain or node.scope.index.callee(node):
            return False
        if not is_known_opset(node.domain, node.version):
            return True
        return not is_alike(node.domain, node.proto.op_type, node.version, self.version)

    def apply(self, editor: Editor) -> None:
        for patch in self.plan.all_patches:
            editor.apply(patch)
        for root in self.roots:
            editor.set_import(root, self.domain, self.version)

    @property
    def blockers(self) -> list[str]:
        refusals = self.plan.refusals.values()
        return [f"{node}: {reason}" for reasons in refusals for node, reason in reasons.items()]

    @property
    def blocked(self) -> str:
        parts = [
            f"{nodes_text(reasons)}: {next(iter(reasons.values()))}"
            for reasons in self.plan.refusals.values()
        ]
        if len(parts) > _NAMED_BLOCKERS:
            parts[_NAMED_BLOCKERS:] = [f"and {len(parts) - _NAMED_BLOCKERS} more operators"]
        return f"blocked by {count_text(len(self.blockers), 'node')}: {'; '.join(parts)}"


@rule("opset", "error", requested=True)
def opset(context: Context) -> Faults:
    """The model is converted with `--opset`, or lowered to the limit of a `--target`.

    It is all or nothing, and what blocks it is counted by operator. Operators whose meaning
    changed, such as Softmax at 13, are rewritten to keep their results, and those that the opset
    lacks are written in others.
    """
    asked = context.options.opset
    if asked is not None and not _OLDEST <= asked <= NEWEST[""]:
        raise UsageError(f"--opset takes {_OLDEST} to {NEWEST['']} with this onnx, not {asked}")
    for domain, version in (context.target.opsets | ({"": asked} if asked else {})).items():
        is_asked = bool(asked and not domain)
        roots = [
            root
            for root in context.index.roots
            if (old := root.opsets.get(domain, version)) > version or (is_asked and old < version)
        ]
        if roots:
            builder = context.rewriter(opsets={domain: version})
            yield _outcome(context, Conversion(builder, roots), is_asked)


def _outcome(context: Context, conversion: Conversion, is_asked: bool) -> Fault:
    domain, version = conversion.domain, conversion.version
    location = f"opset {conversion.roots[0].opsets[domain]}" + (f" of {domain}" if domain else "")
    why = "" if is_asked else f"{context.target.name} takes up to {version}; "
    if conversion.blockers and is_asked:
        raise UsageError(f"--opset {version} is {conversion.blocked}")
    if conversion.blockers:
        message = f"{why}conversion is {conversion.blocked}. Use a newer runtime, or export again"
        return Fault(location, message, details={"blockers": conversion.blockers})
    count = count_text(len(conversion.plan.all_patches), "node")
    message = f"{why}convert to {version}, which rewrites {count}"
    severity: Severity | None = "note" if is_asked else None
    return Fault(location, message, conversion.apply, severity, grade=conversion.plan.grade)


@rule("function-opset", "error")
def function_opset(context: Context) -> Faults:
    """A function imports another opset than the model, and an operator in it differs between them.

    The checker refuses that. The function is converted to the model's opset.
    """
    version = context.index.main.opsets.get("")
    for root in context.index.functions.values():
        if version is None or root.opsets.get("", version) == version:
            continue
        conversion = Conversion(Builder(context.index, context.facts, {"": version}), [root])
        if not conversion.nodes:
            continue
        problem = f"it imports opset {root.opsets['']} and the model {version}"
        location = f"function '{root.proto.name}'"
        if conversion.blockers:
            yield Fault(location, f"{problem}; conversion is {conversion.blocked}")
        else:
            yield Fault(location, f"{problem}; convert it", conversion.apply)
