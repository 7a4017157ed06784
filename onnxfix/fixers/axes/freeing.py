"""From `--input-shape` to the findings."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from onnxfix.errors import UsageError
from onnxfix.findings import count_text
from onnxfix.fixers.axes import request
from onnxfix.fixers.axes.follow import Change
from onnxfix.fixers.axes.hard_coded import forced_sizes
from onnxfix.fixers.axes.lengths import LengthFollower
from onnxfix.fixers.axes.step import CallError, LostError, Step, StuckError
from onnxfix.fixers.rule import Context, Fault, Repair
from onnxfix.graph.dims import unused_dim_names
from onnxfix.graph.editor import Editor
from onnxfix.rewrites.plan import nodes_text, plan
from onnxfix.shapes.expr import Expr
from onnxfix.shapes.symbols import named

Axes = Iterable[tuple[str, int]]


def free_lengths(context: Context) -> list[Fault]:
    """Every changed axis but the batch, which comes second and is as it was exported for now."""
    is_asked = context.options.dynamic_batch
    batch = request.batch_axes(context) if is_asked else request.leading_axes(context)
    lengths = [
        (name, axis) for name, axis in request.changed_axes(context) if batch.get(name) != axis
    ]
    sizes = request.exported_sizes(context, batch)
    held = [Change(name, batch[name], size, size) for name, size in sizes.items()]

    def finish(editor: Editor) -> None:
        context.batching.is_followed = True

    if not lengths:
        return list(_still_held(context, batch))
    return follow_lengths(context, lengths, held, finish)


def _still_held(context: Context, batch: dict[str, int]) -> Iterator[Fault]:
    """Lengths that the file only called dynamic. It does not say which number they were."""
    places = {
        dim: (name, axis)
        for name, dims in request.tensors(context).items()
        for axis, dim in enumerate(dims)
        if name in context.options.input_shapes and isinstance(dim, str)
        if axis != batch.get(name, 0)
    }
    for dim in sorted(forced_sizes(context.index, context.facts, places) if places else ()):
        name, axis = places[dim]
        advice = "to free it, pin it to that size in one run and name it in the next"
        message = f"it is declared dynamic, but the graph takes one size; {advice}"
        yield Fault(f"axis {axis} of '{name}'", message, severity="warning")


def follow_lengths(context: Context, axes: Axes, held: list[Change], finish: Repair) -> list[Fault]:
    changes, pins = _changes(context, axes)
    what = ", ".join(f"axis {axis} of '{name}'" for name, axis, *_ in changes[:3])
    follower = LengthFollower(context.index, changes + held, pins)
    try:
        steps = follower.plan()
    except CallError:
        return inline_calls(context)
    except StuckError:
        return []  # the old shape was wrong, and the new one corrects it
    except LostError as error:
        if pins and any(conflict.node is error.node for conflict in context.facts.conflicts):
            return []  # the rule for contradictions gives both sizes
        cause = f"At {error.node or 'the outputs'}, {error.explained}"
        raise UsageError(f"--input-shape cannot change {what}. {cause}") from error
    message = f"rewrite {count_text(len(steps), 'node')} for the new size"
    summary = Fault(what, message, finish if steps else None)
    if follower.unknown:
        summary.message = f"what {follower.unknown[0]} does with another size is not known"
        summary.severity = "warning"
    return [summary, *rewrites(steps)] if steps or follower.unknown else []


def _changes(context: Context, axes: Axes) -> tuple[list[Change], dict[str, int]]:
    """A new number is followed as a symbol, which is pinned to it."""
    names, changes, pins = unused_dim_names(context.index), [], {}
    stand_ins: dict[tuple[int, int], Expr] = {}
    for name, axis in axes:
        old = request.exported_size(context, name, axis)
        new = context.facts.get(context.index.main, name).dim(axis)
        assert old is not None and new is not None
        if isinstance(new, int):
            if (old, new) not in stand_ins:
                stand_ins[old, new] = named(names.fresh(f"{name}_dim{axis}"))
                pins[stand_ins[old, new].text] = new
            new = stand_ins[old, new]
        changes.append(Change(name, axis, old, new))
    return changes, pins


def rewrites(steps: list[Step]) -> list[Fault]:
    groups = defaultdict(list)
    for step in steps:
        groups[step.node.op, step.reason].append(step.patch)
    return [
        Fault(nodes_text(patch.node for patch in patches), reason, patches)
        for (_, reason), patches in groups.items()
    ]


def inline_calls(context: Context) -> list[Fault]:
    calls = [node for node in context.index.nodes() if context.index.callee(node)]
    builder = context.rewriter(lambda patch: "it is to be inlined" if patch.callee else None)
    planned = plan(builder, calls)
    for refusals in planned.refusals.values():
        node, reason = refusals.popitem()
        raise UsageError(f"a changed axis enters {node}, which cannot be inlined: {reason}")
    return [
        Fault(
            nodes_text(patch.node for patch in patches),
            f"inline {count_text(len(patches), 'call')}, to follow the axis inside",
            patches,
        )
        for patches in planned.patches.values()
    ]
