"""From the options to the findings: which follower runs on which axes, and what is reported."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial

from onnxfix.errors import UsageError
from onnxfix.findings import count_text, shape_text
from onnxfix.fixers.axes import request
from onnxfix.fixers.axes.follow import CallError, Change, MixedError, StuckError
from onnxfix.fixers.axes.hard_coded import flattened, forced_sizes
from onnxfix.fixers.axes.lengths import LengthFollower
from onnxfix.fixers.axes.rows import RowFollower
from onnxfix.fixers.axes.step import LostError, Step
from onnxfix.fixers.rule import Context, Fault, Repair
from onnxfix.graph.dims import unused_dim_names
from onnxfix.graph.editor import Editor
from onnxfix.graph.types import declared
from onnxfix.rewrites.plan import nodes_text, plan
from onnxfix.shapes import Fact, infer
from onnxfix.shapes.call import replaced
from onnxfix.shapes.expr import Dim, Expr
from onnxfix.shapes.symbols import named, names_in

Axes = Iterable[tuple[str, int]]
_TRIAL_BATCH = 7  # at which a dynamic model is looked at


def free_lengths(context: Context) -> list[Fault]:
    """Every changed axis but the batch, which comes second and is as it was exported for now."""
    is_asked = context.options.dynamic_batch
    batch = request.batch_axes(context) if is_asked else request.leading_axes(context)
    lengths = [
        (name, axis) for name, axis in request.changed_axes(context) if batch.get(name) != axis
    ]
    sizes = {name: request.exported_size(context, name, axis) for name, axis in batch.items()}
    held = [Change(name, batch[name], size, size) for name, size in sizes.items() if size]

    def finish(editor: Editor) -> None:
        context.batching.is_followed = True

    return _follow_lengths(context, lengths, held, finish) if lengths else []


def _follow_lengths(
    context: Context, axes: Axes, held: list[Change], finish: Repair
) -> list[Fault]:
    changes, pins = _changes(context, axes)
    what = ", ".join(f"axis {axis} of '{name}'" for name, axis, *_ in changes[:3])
    follower = LengthFollower(context.index, changes + held, pins)
    try:
        steps = follower.plan()
    except CallError:
        return _inline_calls(context)
    except StuckError:
        return []  # the old shape was wrong, and the new one corrects it
    except LostError as error:
        if pins and any(conflict.node is error.node for conflict in context.facts.conflicts):
            return []  # the rule for contradictions gives both sizes
        raise UsageError(f"--input-shape cannot change {what}. At {error.node}, {error}") from error
    summary = Fault(what, "follow it through the graph", finish if steps else None)
    if follower.unknown:
        summary.message = f"what {follower.unknown[0]} does with another size is not known"
        summary.severity = "warning"
    return [summary, *_rewrites(steps)] if steps or follower.unknown else []


def _changes(context: Context, axes: Axes) -> tuple[list[Change], dict[str, int]]:
    """A new number is followed as a symbol, which is pinned to it."""
    names, changes, pins = unused_dim_names(context.index), [], {}
    stand_ins: dict[tuple[int, int], Expr] = {}
    for name, axis in axes:
        old, new = request.exported_size(context, name, axis), _input(context, name).dim(axis)
        assert old is not None and new is not None
        if isinstance(new, int):
            if (old, new) not in stand_ins:
                stand_ins[old, new] = named(names.fresh(f"{name}_dim{axis}"))
                pins[stand_ins[old, new].text] = new
            new = stand_ins[old, new]
        changes.append(Change(name, axis, old, new))
    return changes, pins


def _input(context: Context, name: str) -> Fact:
    return context.facts.get(context.index.main, name)


def _rewrites(steps: list[Step]) -> list[Fault]:
    groups = defaultdict(list)
    for step in steps:
        groups[step.node.op, step.reason].append(step.patch)
    return [
        Fault(nodes_text(patch.node for patch in patches), reason, patches)
        for (_, reason), patches in groups.items()
    ]


def free_batch(context: Context) -> list[Fault]:
    if not context.options.dynamic_batch:
        return _follow_leading(context, request.leading_axes(context))
    axes = request.batch_axes(context)
    sizes = {
        name: size
        for name, axis in axes.items()
        if (size := request.exported_size(context, name, axis))
    }
    if len(set(sizes.values())) > 1:
        listed = ", ".join(f"'{name}' has {size}" for name, size in list(sizes.items())[:6])
        raise UsageError(
            f"--dynamic-batch: the inputs disagree on the batch size ({listed}); give the shape of"
            " each input that has its batch elsewhere, or none, with --input-shape"
        )
    try:
        return _free_static(context, axes, sizes) if sizes else _free_declared(context, axes)
    except CallError:
        return _inline_calls(context)
    except LostError as error:
        message = f"--dynamic-batch cannot follow the batch through {error.node}: {error}"
        if len(axes) > 1:
            message += ". If an input has its batch elsewhere, or none, give its --input-shape"
        raise UsageError(message) from error


def _follow_leading(context: Context, axes: dict[str, int]) -> list[Fault]:
    """Without `--dynamic-batch`, a first axis is a batch if it can be, and else a length."""
    changes, _ = _changes(context, axes.items())
    is_one_batch = len({change.old for change in changes}) == 1 and request.is_one_batch(
        context, axes
    )
    if is_one_batch:
        try:
            return _free_static(context, axes, {change.name: change.old for change in changes})
        except CallError:
            return _inline_calls(context)
        except LostError:
            pass
    return (
        _follow_lengths(context, axes.items(), [], partial(_record, context, axes, {}, None))
        if axes
        else []
    )


def _free_static(context: Context, axes: dict[str, int], sizes: Mapping[str, Dim]) -> list[Fault]:
    """At least these inputs were exported with a number."""
    if not request.is_one_batch(context, axes):
        raise UsageError(
            "--dynamic-batch: the inputs' batches have different names; if they are one, rename"
            " them with --dim, and else give each input's shape with --input-shape alone"
        )
    size, declared_ones = (
        next(iter(sizes.values())),
        {n: a for n, a in axes.items() if n not in sizes},
    )
    forced = _forced(context, declared_ones)
    open_names = _names(context, declared_ones) - forced.keys()
    batch = request.batch_dim(context, axes)
    follower = _follower(context, axes, size, batch)
    follower.batch.may_move &= not open_names and len(_names(context, axes)) <= 1
    steps = follower.plan()
    for step in steps if open_names else ():
        if step.node.op == "Reshape" and any(
            open_names & names_in(dim) for dim in context.facts.input(step.node).shape or ()
        ):
            error = LostError(
                "it would change what the model computes for the inputs that are dynamic already"
            )
            error.node = step.node
            raise error
    return [*_declare(context, axes, batch), *_report(context, follower, axes, steps)]


def _free_declared(context: Context, axes: dict[str, int]) -> list[Fault]:
    """The inputs declare a dynamic batch. It is rewritten only if it cannot be one."""
    forced = _forced(context, axes)
    if not forced:
        try:
            _follower(context, axes, _TRIAL_BATCH, "batch").plan()
        except MixedError:
            raise
        except LostError:
            pass
        return []
    name, size = min(forced.items())
    alone = {
        key: axis for key, axis in axes.items() if request.dim_name(context, key, axis) == name
    }

    def attempt(chosen: dict[str, int]) -> list[Fault]:
        follower = _follower(context, chosen, size, request.batch_dim(context, chosen))
        follower.batch.may_move &= alone == axes
        steps = follower.plan()
        return _report(context, follower, chosen, steps) if steps else []

    if alone != axes:
        with suppress(LostError):
            return attempt(alone)
    return attempt(axes)


def _names(context: Context, axes: dict[str, int]) -> set[str]:
    return set(filter(None, (request.dim_name(context, name, axis) for name, axis in axes.items())))


def _forced(context: Context, axes: dict[str, int]) -> dict[str, int]:
    """The batches among these that the graph holds at one size."""
    unpinned = {}
    for name, axis in axes.items():
        fact, dim = _input(context, name), request.dim_name(context, name, axis)
        if dim and isinstance(fact.dim(axis), int):
            unpinned[name] = fact._replace(shape=replaced(fact.shape or (), axis, named(dim)))
    facts = infer(context.index, unpinned, context.scalars) if unpinned else context.facts
    names = _names(context, axes)
    return forced_sizes(context.index, facts, names) or flattened(context, names)


def _follower(context: Context, axes: dict[str, int], size: Dim, batch: int | str) -> RowFollower:
    symbol = named(unused_dim_names(context.index).fresh("batch"))
    changes = [Change(name, axis, size, symbol) for name, axis in axes.items()]
    return RowFollower(
        context.index, changes, {symbol.text: batch} if isinstance(batch, int) else {}
    )


def _declare(context: Context, axes: dict[str, int], batch: int | str) -> Iterator[Fault]:
    for entry in context.model.graph.input:
        old, axis = declared(entry.type), axes.get(entry.name)
        if (
            axis is not None
            and old.dims
            and isinstance(old.dims[axis], int)
            and old.dims[axis] != batch
        ):
            dims = (*old.dims[:axis], batch, *old.dims[axis + 1 :])
            verb = "pin" if isinstance(batch, int) else "free"
            message = f"{verb} axis {axis}: {shape_text(old.dims)} -> {shape_text(dims)}"
            repair = partial(Editor.declare, entry=entry, new=old._replace(dims=dims))
            yield Fault(f"input '{entry.name}'", message, repair)


def _report(
    context: Context, follower: RowFollower, axes: dict[str, int], steps: list[Step]
) -> list[Fault]:
    places = follower.places
    outputs = {name: places[name].axis for name in context.index.main.outputs if name in places}
    record = partial(_record, context, axes, outputs, follower.batch.size)
    return [Fault("the batch", "each row is computed on its own", record), *_rewrites(steps)]


def _record(
    context: Context,
    inputs: dict[str, int],
    outputs: dict[str, int],
    size: int | None,
    editor: Editor,
) -> None:
    """What a verification needs to know."""
    batching = context.batching
    batching.inputs, batching.outputs, batching.size = inputs, outputs, size


def _inline_calls(context: Context) -> list[Fault]:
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
