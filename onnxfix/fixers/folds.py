"""One round of folding the whole graph, for `--fold` and for the targets that need it."""

from __future__ import annotations

from onnxfix.findings import count_text
from onnxfix.fixers.rule import Context, Fault
from onnxfix.graph.editor import Editor
from onnxfix.rewrites.plan import decided_ifs


def next_fold(context: Context) -> Fault | None:
    from onnxfix.rewrites.folding import Folding

    if context.model.ir_version < 4:
        return Fault("IR version", "raise it to 4, where weights are no inputs", leave_ir_3, "note")
    if branches := decided_ifs(context.builder):
        message = f"take one branch of {count_text(len(branches), 'If')}"
        return Fault("the model", message, branches, "note")
    folding = Folding(context.builder)
    spent = sum(f.details["growth"] for f in context.findings if "growth" in f.details)
    if patches := folding.everything(spent):
        message = f"replace {count_text(len(patches), 'node')} by constants"
        details = {"growth": folding.growth}
        return Fault("the model", message, patches, "note", details=details)
    return None


def leave_ir_3(editor: Editor) -> None:
    editor.set_ir_version(4)
    for scope in editor.index.scopes:
        for entry in scope.input_entries:
            if entry.name in scope.initializers:
                editor.drop(scope, "input", entry)
