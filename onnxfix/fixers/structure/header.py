"""Opset imports and the IR version."""

from __future__ import annotations

from collections import defaultdict
from functools import partial

from onnx import helper

from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.editor import Editor
from onnxfix.graph.index import Node, Scope, plain_domain
from onnxfix.graph.ir_version import needed_ir_version
from onnxfix.graph.schemas import NEWEST
from onnxfix.rewrites.legality import is_legal
from onnxfix.rewrites.meanings import AMBIGUOUS, MEANINGS
from onnxfix.targets import NEWEST_ONNXRUNTIME

# Domains that have only ever had version 1.
_SINGLE_VERSION = {
    "com.microsoft",
    "com.microsoft.nchwc",
    "ai.onnx.contrib",
    "ai.onnx.preview",
    "ai.onnx.preview.training",
    "ai.onnx.training",
}
_LOADABLE = dict.fromkeys(_SINGLE_VERSION, 1) | dict(
    zip(NEWEST, NEWEST_ONNXRUNTIME[1:], strict=True)
)


def _label(domain: str, root: Scope) -> str:
    return f"import of '{domain or 'ai.onnx'}'{root.where}"


def _users(root: Scope) -> dict[str, list[Node]]:
    users = defaultdict(list)
    for scope in root.family():
        for node in scope.nodes:
            users[node.domain].append(node)
    return users


@rule("opset-import", "error", repeats=True)
def opset_import(context: Context) -> Faults:
    """A domain in use is not imported, or a domain is imported twice.

    The version is taken from the nodes: one that they all fit, where those that fit give them the
    same meaning. Where the nodes do not settle it, as for a custom domain or a Softmax that fits
    both opset 12 and 13, `--unsafe-fixes` takes the likeliest. The domain `ai.onnx` on a node is
    spelled as the empty one, which the checker wants.
    """
    index = context.index
    for root in index.roots:
        users, listed = _users(root), defaultdict(list)
        for entry in root.importer.opset_import:
            listed[plain_domain(entry.domain)].append(entry.version)
        for domain in sorted({*users, *listed} or {""}):
            versions = [version for version in listed[domain] if version > 0]
            if len(listed[domain]) == 1 and (versions or not users[domain]):
                continue
            version, proven = _settle(context, domain, users[domain], versions)
            problem = f"it is listed with the versions {versions}" if versions else "it is missing"
            doubt = "" if proven else ", and the nodes do not settle the version"
            yield Fault(
                _label(domain, root),
                f"{problem}{doubt}; import version {version}",
                partial(Editor.set_import, root=root, domain=domain, version=version),
                severity="warning" if len(set(versions)) == 1 else None,
                unsafe=not proven,
            )
        for node in users[""]:
            if node.proto.domain:
                yield Fault(
                    node, "its domain is spelled 'ai.onnx'; leave it empty", partial(_unspell, node)
                )


def _unspell(node: Node, editor: Editor) -> None:
    editor.open(node.proto).ClearField("domain")


def _settle(
    context: Context, domain: str, nodes: list[Node], listed: list[int]
) -> tuple[int, bool]:
    """A version for the domain, and whether it follows from the model."""
    index = context.index
    roots = index.roots
    stated = listed or [root.opsets[domain] for root in roots if root.opsets.get(domain, 0) > 0]
    if len(set(stated)) == 1:
        return stated[0], True
    if domain not in NEWEST:
        if domain in _SINGLE_VERSION or (not stated and all(map(index.callee, nodes))):
            return 1, True
        return (stated or [1])[-1], not nodes
    candidates = stated or range(1 if domain else 7, NEWEST[domain] + 1)
    standard = [context.builder.patch(node) for node in nodes if not index.callee(node)]
    fitting = [v for v in candidates if all(is_legal(patch, v) for patch in standard)]
    if not fitting:
        return (stated or [_LOADABLE[domain]])[-1], False
    if not stated:  # the newest of its time, so that whatever reads this IR version loads it
        column = 3 if domain else 2
        rows = [row for row in helper.VERSION_TABLE if row[1] <= index.model.ir_version]
        newest = min(_LOADABLE[domain], max((int(row[column]) for row in rows), default=0))
        fitting = [version for version in fitting if version <= newest] or fitting[:1]
    unsettled = any(
        min(fitting) < since <= max(fitting) and node.get("axis") != -1
        for node in nodes
        if node.op in AMBIGUOUS
        for since in MEANINGS[node.op]
    )
    return fitting[-1], not unsettled


@rule("unused-import", "warning")
def unused_import(context: Context) -> Faults:
    """An import that no node uses is too new to load.

    onnxruntime checks every import against its limits, used or not. The import is dropped.
    """
    index, limit = context.index, _LOADABLE | context.target.opsets
    for root in index.roots:
        for domain, version in root.opsets.items():
            if version <= limit.get(domain, version) or len(root.opsets) == 1:
                continue
            if not any(node.domain == domain for node in index.nodes()):
                yield Fault(
                    _label(domain, root),
                    f"version {version} is too new to load, and no node uses it; drop it",
                    partial(Editor.set_import, root=root, domain=domain, version=None),
                )


@rule("ir-version", "error")
def ir_version(context: Context) -> Faults:
    """The IR version is missing, or too low for what the model holds.

    IR 3 demands that each initializer is an input, functions need IR 8, float8 needs IR 9, and so
    on. The version is raised to the lowest that has all of it.
    """
    stated = context.model.ir_version
    needed, reason = needed_ir_version(context.index)
    if needed is not None and stated < needed:
        needed = max(needed, 4) if stated <= 0 else needed
        message = f"it is {stated}, but {reason} needs {needed}; raise it"
        yield Fault("IR version", message, partial(Editor.set_ir_version, version=needed))
