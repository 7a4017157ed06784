"""Split."""

from itertools import compress

from onnxfix.findings import Severity
from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.patch import MisfitError
from onnxfix.rewrites.chunks import Split
from onnxfix.rewrites.forms import conform
from onnxfix.rewrites.legality import fits, with_way_out
from onnxfix.rewrites.moves import name_blank_outputs


def _legal_splits(context: Context) -> list[Split]:
    return [
        Split.of(context.builder.patch(node))
        for node in context.index.nodes("Split")
        if node.outputs and fits(node, node.version) and not context.has_error(node)
    ]


@rule("split-form", "error", repeats=True)
def split_form(context: Context) -> Faults:
    """A Split has a form that its opset does not allow.

    Opsets up to 12 take the sizes as an attribute, 13 to 17 as an input, and 18 wants exactly one
    of that input and `num_outputs`. Each illegal form becomes the legal one, a single -1 among the
    sizes is filled in, and a blank output gets a name. What has no single right answer remains:
    5 in 4 parts, two forms that disagree, or sizes that miss the length of the axis.
    """
    legal = set()
    for node in context.index.nodes("Split"):
        if not node.schema or node.version < 2 or (likeness := context.likeness(node)) in legal:
            continue
        patch = context.builder.patch(node)
        try:
            steps = conform(patch)
        except MisfitError as error:
            if any(c.node is node and not c.reachable for c in context.facts.conflicts):
                continue  # in a branch that is never taken, lengths mean nothing
            unchanged = context.builder.patch(node)
            yield Fault(node, with_way_out(error, unchanged), details=Split.of(unchanged).details())
            continue
        steps += name_blank_outputs(patch, len(patch.outputs))
        if steps:
            message = f"for opset {node.version}, {', '.join(steps)}"
            details = Split.of(patch).details()
            yield Fault(node, message, patch, details=details)
        else:
            legal.add(likeness)


@rule("split-style", "warning")
def split_style(context: Context) -> Faults:
    """A legal Split is written in the form that `--split` asks for.

    `num_outputs=n` on length d means chunks of ceil(d / n) and a smaller last one, so 10 in 3 is
    4, 4, 2. Compilers get that wrong, and explicit sizes cure it. An uneven Split is a warning and
    an even one a note. `auto` lists the sizes where they are proven constants, `sizes` computes
    them in the graph elsewhere, `num-outputs` goes the other way where that is provably the same,
    and `keep` changes nothing. Targets that need sizes imply `sizes`.
    """
    mode, target = context.options.split, context.target
    if target.split_sizes:
        mode = "auto" if target.constant_split else "sizes"
    if mode == "keep":
        return
    for split in _legal_splits(context):
        fault = (
            _to_num_outputs(split) if mode == "num-outputs" else _to_sizes(split, mode == "sizes")
        )
        if fault:
            fault.details = split.details()
            yield fault


def _to_sizes(split: Split, computes: bool) -> Fault | None:
    patch, node = split.patch, split.node
    if split.has_sizes:
        if (
            split.sizes is None
            or not node.input(1)
            or node.scope.constant(node.input(1)) is not None
        ):
            return None
        split.set_sizes(split.sizes)
        return Fault(node, f"its computed sizes are always {split.sizes}; list them", patch, "note")
    counted = "num_outputs" in patch.attributes
    old = f"num_outputs={split.count}" if counted else f"{split.count} equal parts"
    severity: Severity = "warning" if counted and not split.divides else "note"
    if split.length is not None:
        sizes = split.by_rule(split.length)
        if sizes[-1] < 0 or not (counted or split.divides):
            return None
        split.set_sizes(sizes)
        return Fault(node, f"{split.where}: {old} -> sizes {sizes}", patch, severity)
    if not computes:
        return None
    try:
        split.compute_sizes()
    except MisfitError as error:
        return Fault(node, f"it stays: in opset {node.version}, {error}", severity="note")
    return Fault(node, f"{split.where}: {old} -> sizes computed in the graph", patch, severity)


def _to_num_outputs(split: Split) -> Fault | None:
    node, sizes = split.node, split.sizes
    if "num_outputs" in node.attributes:
        return None
    if node.version < 18:
        reason = "num_outputs needs opset 18 (--opset 18)"
    elif sizes is None:
        reason = "its sizes are not constants"
    elif split.length is None:
        reason = f"{split.where} is dynamic, and num_outputs would take other lengths too"
    elif 0 in sizes:
        reason = f"the sizes {sizes} have an empty chunk"
    elif sizes != (implied := split.by_rule(sum(sizes))):
        reason = f"the sizes are {sizes}, and num_outputs would mean {implied}"
    else:
        split.use_num_outputs()
        return Fault(
            node, f"{split.where}: sizes {sizes} -> num_outputs={split.count}", split.patch, "note"
        )
    return Fault(node, f"it stays: {reason}", severity="note")


@rule("empty-chunk", "warning")
def empty_chunk(context: Context) -> Faults:
    """A Split makes an empty chunk.

    With `num_outputs` (6 in 4), OpenVINO and onnxruntime before 1.32 refuse it, and explicit sizes
    cure that. QNN refuses it in both forms, so `--target qnn` drops one that nothing reads, and
    reports the others as errors.
    """
    strict = context.target.no_empty_chunk
    if not strict and context.options.split in ("auto", "sizes"):
        return
    for split in _legal_splits(context):
        sizes, patch, node = split.details().get("sizes", ()), split.patch, split.node
        if 0 not in sizes or (split.has_sizes and not strict):
            continue
        if not strict:
            yield Fault(
                node, f"{split.where} gives {sizes}, which needs explicit sizes; use --split auto"
            )
            continue
        if read := [
            node.outputs[at] for at, size in enumerate(sizes) if not size and patch.needs(at)
        ]:
            message = (
                f"the sizes are {sizes}, and the empty '{read[0]}' is in use; remove its readers"
            )
            yield Fault(node, message, severity="error")
        elif any(sizes):
            patch.outputs = list(compress(patch.outputs, sizes))
            split.set_sizes([size for size in sizes if size])
            yield Fault(
                node, f"drop the empty chunk of {sizes}, which nothing reads", patch, "error"
            )
