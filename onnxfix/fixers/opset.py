"""Changing the opset."""

from __future__ import annotations

from functools import partial

from onnxfix.errors import UsageError
from onnxfix.findings import count_text
from onnxfix.fixers.header import set_import
from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.edits import Editor
from onnxfix.graph.index import Scope
from onnxfix.graph.patch import Patch
from onnxfix.graph.schemas import NEWEST, find_schema
from onnxfix.rewrites.convert import plan_conversion

_OLDEST = 11


def _convert(
    roots: list[Scope], domain: str, version: int, patches: list[Patch], editor: Editor
) -> None:
    for patch in patches:
        editor.apply(patch)
    for root in roots:
        set_import(root, domain, version, editor)


def _blocked_by(blockers: list[str]) -> str:
    more = f"; and {len(blockers) - 5} more" if len(blockers) > 5 else ""
    return f"blocked by {count_text(len(blockers), 'node')}: {'; '.join(blockers[:5])}{more}"


@rule("opset", "error", "index", requested=True)
def opset(context: Context) -> Faults:
    """The model is converted with `--opset`, or lowered to the limit of a `--target`.

    It is all or nothing, and the nodes that block it are named. Operators whose meaning changed,
    such as Softmax at 13, are rewritten to keep their results, or block. Operators that the opset
    lacks are not expanded into others.
    """
    asked, index = context.options.opset, context.index
    if asked is not None and not _OLDEST <= asked <= NEWEST[""]:
        raise UsageError(f"--opset takes {_OLDEST} to {NEWEST['']} with this onnx, not {asked}")
    for domain, version in (context.target.opsets | ({"": asked} if asked else {})).items():
        exact = bool(asked and not domain)
        roots = [
            root
            for root in (index.main, *index.functions.values())
            if (old := root.opsets.get(domain, version)) > version or (exact and old < version)
        ]
        if not roots:
            continue
        scopes = [scope for root in roots for scope in root.family()]
        patches, blockers = plan_conversion(scopes, domain, version, context.facts)
        location = f"opset {roots[0].opsets[domain]}" + f" of {domain}" * bool(domain)
        why = "" if exact else f"{context.target.name} takes up to {version}; "
        if blockers and exact:
            raise UsageError(f"--opset {version} is {_blocked_by(blockers)}")
        if blockers:
            message = (
                f"{why}conversion is {_blocked_by(blockers)}. Use a newer runtime, or export again"
            )
            yield Fault(location, message, details={"blockers": blockers})
        else:
            message = (
                f"{why}convert to {version}, which rewrites {count_text(len(patches), 'node')}"
            )
            repair = partial(_convert, roots, domain, version, patches)
            yield Fault(location, message, repair, "note" if exact else None)


@rule("function-opset", "error", "index")
def function_opset(context: Context) -> Faults:
    """A function imports another opset than the model, and an operator in it differs between them.

    The checker refuses that. The function is converted to the model's opset.
    """
    version = context.index.main.opsets.get("")
    for root in context.index.functions.values():
        if version is None or root.opsets.get("", version) == version:
            continue
        nodes = [node for scope in root.family() for node in scope.nodes if not node.domain]
        if all(node.schema is find_schema("", node.op, version) for node in nodes):
            continue
        patches, blockers = plan_conversion(root.family(), "", version, context.facts)
        problem = f"it imports opset {root.opsets['']} and the model {version}"
        location = f"function '{root.proto.name}'"
        if blockers:
            yield Fault(location, f"{problem}; conversion is {_blocked_by(blockers)}")
        else:
            yield Fault(
                location, f"{problem}; convert it", partial(_convert, [root], "", version, patches)
            )
