"""The outputs of Shape."""

from collections import defaultdict
from functools import partial

from onnxfix.findings import Severity
from onnxfix.fixers.annotations.repairs import redeclare
from onnxfix.fixers.annotations.writable import Writable
from onnxfix.fixers.flow import place
from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.dtypes import INT64
from onnxfix.graph.editor import Editor
from onnxfix.graph.index import Place
from onnxfix.graph.types import Declared
from onnxfix.shapes.claims import Claim


@rule("shape-rank", "error")
def shape_rank(context: Context) -> Faults:
    """The output of Shape is not declared as int64 with rank 1.

    Its length is exact where the input's rank is proven, and unknown otherwise. A wrong entry is an
    error, since onnx's default inference keeps it and compilers trust it. A missing one is a note.
    """
    nodes = [node for node in context.index.nodes("Shape") if node.outputs and node.outputs[0]]
    if not nodes:
        return
    claims: dict[Place, list[Claim]] = defaultdict(list)
    for claim in context.claims:
        claims[place(claim.scope, claim.name)].append(claim)
    for node in nodes:
        scope, name = node.scope, node.outputs[0]
        if name in scope.ambiguous:
            continue
        right = Declared((), INT64, (context.derived(Writable).length(scope, name),))
        if not claims[scope, name] and scope.graph is not None:
            add = partial(Editor.add_entry, scope=scope, name=name, new=right)
            yield Fault(node, f"declare its output as {right}", add, "note")
        rests_on_scalar = node.input(0) in context.facts.any_rank
        for claim in claims[scope, name]:
            if severity := _severity(claim, rests_on_scalar):
                message = f"Shape gives a list of int64: {claim.declared} -> {right}"
                yield Fault(claim, message, redeclare(claim, right), severity)


def _severity(claim: Claim, rests_on_scalar: bool) -> Severity | None:
    if claim.is_settled:
        return None
    wrap, dtype, dims = claim.declared
    if wrap or dtype not in (0, INT64) or (dims is not None and len(dims) != 1):
        return "error"
    length, proven = dims[0] if dims else None, claim.fact.dim(0)
    if isinstance(length, int) and length >= 0 and length != proven:
        if isinstance(proven, int):
            return "error"
        if rests_on_scalar:
            return "note"  # it is not refuted, but must not be kept either
    return "note" if not dtype or dims is None else None


@rule("any-rank-input", "warning")
def any_rank_input(context: Context) -> Faults:
    """An input with an empty shape reaches a Shape node.

    By the spec it is a scalar, but many models pass any rank this way, so it is left as it is and
    its rank counts as unknown. onnxruntime folds Shape of it to `[]`, whatever is fed. Say what is
    meant with `--input-shape`.
    """
    nodes = context.index.nodes("Shape", "Size")
    sources = context.facts.any_rank
    reached = {sources[node.input(0)]: node for node in reversed(nodes) if node.input(0) in sources}
    for name, node in reached.items():
        yield Fault(
            f"input '{name}'",
            f"its empty shape reaches {node}, which onnxruntime folds as if it were a scalar; if it"
            f" takes tensors, use --input-shape {name}=any, or give its dims",
        )
