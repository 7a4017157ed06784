"""Keeping a model that onnxruntime loads loadable in another opset."""

from __future__ import annotations

from onnxfix.fixers.context import Context
from onnxfix.fixers.fitting.objection import Objector
from onnxfix.graph.dtypes import dtype_text
from onnxfix.graph.index import Node
from onnxfix.graph.patch import Patch
from onnxfix.rewrites.builder import Objection
from onnxfix.targets import Target, find_target

# Types that an operator took before onnxruntime had a kernel, and the opset in which that came.
_LATE_KERNELS = {
    ("Clip", "double"): 12,
    ("GridSample", "double"): 20,
    ("IsNaN", "bfloat16"): 20,
    ("Pad", "bfloat16"): 21,
}


def _onnxruntime(context: Context) -> Target | None:
    """The release that has to load the output; None if another runtime is to."""
    if context.options.target is None:
        return find_target("onnxruntime")
    return context.target if context.target.release else None


def kernel_objection(context: Context, nodes: list[Node], version: int) -> Objection | None:
    """None where onnxruntime lacks that opset, or a kernel for one of the nodes as they are."""
    runtime = _onnxruntime(context)
    if runtime is None or version > runtime.opsets[""]:
        return None
    objector = Objector(runtime, context.index)

    def objection(patch: Patch) -> str | None:
        dtype = dtype_text(patch.fact().dtype)
        if patch.version < (first := _LATE_KERNELS.get((patch.op, dtype), 0)):
            return f"{runtime.name} has {patch.op} for {dtype} only from opset {first} on"
        return objector(patch)

    is_loadable = not any(objection(context.builder.patch(node)) for node in nodes)
    return objection if is_loadable else None
