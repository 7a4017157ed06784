"""The IR version that a target loads."""

from functools import partial

import onnx

from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.editor import Editor
from onnxfix.graph.ir_version import needed_ir_version


@rule("ir-limit", "error", requested=True)
def ir_limit(context: Context) -> Faults:
    """The IR version is higher than the target loads.

    Exporters stamp the newest that their onnx knows. It is lowered where the model holds nothing
    that needs it. Newer metadata stays, since older runtimes skip it.
    """
    stated, limit = context.model.ir_version, context.target.ir_version
    if limit is None or stated <= (limit := min(limit, onnx.IR_VERSION)):
        return
    needed, reason = needed_ir_version(context.index)
    problem = f"it is {stated}, and {context.target.name} loads up to {limit}"
    if needed is None or needed > limit:
        yield Fault("IR version", f"{problem}, but {reason} needs a newer runtime")
    else:
        yield Fault(
            "IR version", f"{problem}; lower it", partial(Editor.set_ir_version, version=limit)
        )
