"""From `--dynamic-batch`, or a batch that `--input-shape` changes, to the findings."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import TypeAlias

from onnxfix.errors import UsageError
from onnxfix.findings import count_text, names_text, shape_text
from onnxfix.fixers.axes import request
from onnxfix.fixers.axes.follow import Change
from onnxfix.fixers.axes.freeing import follow_lengths, inline_calls, rewrites
from onnxfix.fixers.axes.hard_coded import flattened, forced_sizes
from onnxfix.fixers.axes.rows import MixingFinder, RowFollower
from onnxfix.fixers.axes.step import CallError, LostError, Step, StuckError
from onnxfix.fixers.dim_changes import change_dims
from onnxfix.fixers.rule import Context, Fault
from onnxfix.graph.dims import unused_dim_names
from onnxfix.graph.editor import Editor
from onnxfix.graph.types import declared
from onnxfix.shapes import infer
from onnxfix.shapes.call import replaced
from onnxfix.shapes.expr import symbols
from onnxfix.shapes.symbols import named, names_in

Axes: TypeAlias = dict[str, int]  # the batch axis of each input
_TRIAL_SIZE = 1031  # at which a dynamic model is looked at: a prime above any usual limit


def free_batch(context: Context) -> list[Fault]:
    try:
        return _free_all(context) if context.options.dynamic_batch else _follow_leading(context)
    except CallError:
        return inline_calls(context)


def _free_all(context: Context) -> list[Fault]:
    axes = request.batch_axes(context)
    sizes = request.exported_sizes(context, axes)
    if len(set(sizes.values())) > 1:
        listed = ", ".join(f"'{name}' has {size}" for name, size in list(sizes.items())[:6])
        raise UsageError(
            f"--dynamic-batch: the inputs disagree on the batch size ({listed}); give the shape of"
            " each input that has its batch elsewhere, or none, with --input-shape"
        )
    if sizes and not request.is_one_batch(context, axes):
        raise UsageError(
            "--dynamic-batch: the inputs' batches have different names; if they are one batch,"
            " give them one name with --dim, and else use --input-shape without --dynamic-batch"
        )
    zeros = {name: at for name, at in axes.items() if _is_zero(context, name, at)}
    if zeros and not sizes:
        return list(_declare(context, zeros, request.batch_dim(context, axes)))
    try:
        faults = _free_static(context, axes) if sizes else _free_declared(context, axes)
    except CallError:
        raise
    except LostError as error:
        message = f"--dynamic-batch cannot follow the batch through {error.node}: {error.explained}"
        if len(axes) > 1:
            message += ". If an input has its batch elsewhere, or none, give its --input-shape"
        raise UsageError(message) from error
    return [*faults, *_pin_named(context, axes)]


def _is_zero(context: Context, name: str, axis: int) -> bool:
    """Some exporters write 0 for a dynamic batch. Once it has a name, the next round goes on."""
    return request.exported(context, name, axis) == 0 and request.present(context, name, axis) == 0


def _follow_leading(context: Context) -> list[Fault]:
    """Without `--dynamic-batch`, a first axis is a batch if it can be one, and else a length."""
    axes = request.leading_axes(context)
    sizes = set(request.exported_sizes(context, axes).values())
    if len(sizes) == 1 and request.is_one_batch(context, axes):
        try:
            return _free_static(context, axes, request.is_surely_batch(context, axes))
        except CallError:
            raise
        except LostError:
            pass
    finish = partial(_record, context, axes, {}, None)
    return follow_lengths(context, axes.items(), [], finish) if axes else []


def _free_static(context: Context, axes: Axes, is_sure: bool = True) -> list[Fault]:
    """Some of these inputs were exported with a number, and the others are to have one batch."""
    sizes = request.exported_sizes(context, axes)
    others = {name: axis for name, axis in axes.items() if name not in sizes}
    dynamic = _names(context, others) - _forced(context, others).keys()
    follower = _follower(context, axes, min(sizes.values()))
    follower.batch.may_move &= is_sure and not dynamic and len(_names(context, axes)) <= 1
    steps = follower.plan()
    if dynamic:
        _require_same_results(context, steps, dynamic)
    batch = request.batch_dim(context, axes)
    return [*_declare(context, axes, batch), *_report(context, follower, axes, steps)]


def _require_same_results(context: Context, steps: list[Step], dynamic: set[str]) -> None:
    """Of the nodes that took any number of rows already."""
    for node in (step.node for step in steps if step.node.op != "Concat"):
        if any(dynamic & names_in(dim) for dim in context.facts.input(node).shape or ()):
            raise LostError("it would give other results for the inputs that are dynamic", node)


def _free_declared(context: Context, axes: Axes) -> list[Fault]:
    """The inputs declare a dynamic batch. The graph is rewritten only if it cannot take one."""
    forced = _forced(context, axes)
    if not forced:
        _refuse_mixing(context, axes)
        return []
    held, size = min(forced.items())
    alone = {name: at for name, at in axes.items() if request.dim_name(context, name, at) == held}

    def attempt(chosen: Axes) -> list[Fault]:
        follower = _follower(context, chosen, size)
        follower.batch.may_move &= alone == axes  # another name may be another batch
        steps = follower.plan()
        return _report(context, follower, chosen, steps) if steps else []

    if alone != axes:
        with suppress(LostError):
            return attempt(alone)
    return attempt(axes)


def _refuse_mixing(context: Context, axes: Axes) -> None:
    finder = MixingFinder(context.index, _changes(context, axes, _TRIAL_SIZE), {})
    finder.is_one_batch = len(_names(context, axes)) == 1
    with suppress(StuckError):  # it does not take that many rows, and nothing more is known
        finder.plan()


def _names(context: Context, axes: Axes) -> set[str]:
    return set(filter(None, (request.dim_name(context, name, axis) for name, axis in axes.items())))


def _forced(context: Context, axes: Axes) -> dict[str, int]:
    """The batches among these that the graph holds at one size."""
    if not axes:
        return {}
    unpinned = {}
    for name, axis in axes.items():
        fact = context.facts.get(context.index.main, name)
        dim = request.dim_name(context, name, axis)
        if dim and isinstance(fact.dim(axis), int):
            unpinned[name] = fact._replace(shape=replaced(fact.shape or (), axis, named(dim)))
    facts = infer(context.index, unpinned, context.scalars) if unpinned else context.facts
    names = _names(context, axes)
    return forced_sizes(context.index, facts, names) or flattened(context, names)


def _changes(context: Context, axes: Axes, size: int) -> list[Change]:
    symbol = named(unused_dim_names(context.index).fresh("batch"))
    return [Change(name, axis, size, symbol) for name, axis in axes.items()]


def _follower(context: Context, axes: Axes, size: int) -> RowFollower:
    changes, batch = _changes(context, axes, size), request.batch_dim(context, axes)
    pins = dict.fromkeys(symbols(changes[0].new), batch) if isinstance(batch, int) else {}
    return RowFollower(context.index, changes, pins)


def _pin_named(context: Context, axes: Axes) -> Iterator[Fault]:
    """`--dim batch=4` also means a batch that the file calls otherwise."""
    if (asked := request.asked_batch(context)) is None:
        return
    dims = {request.present(context, name, axis) for name, axis in axes.items()}
    changes = {dim: asked for dim in dims if isinstance(dim, str) and dim != asked}
    if changes:
        message = f"it is the batch; make it {asked}"
        yield Fault(f"dim {names_text(sorted(changes))}", message, partial(change_dims, changes))


def _declare(context: Context, axes: Axes, batch: int | str) -> Iterator[Fault]:
    verb = "pin" if isinstance(batch, int) else "free"
    for entry in context.model.graph.input:
        old, axis = declared(entry.type), axes.get(entry.name)
        if axis is None or not old.dims or not isinstance(old.dims[axis], int):
            continue
        dims = (*old.dims[:axis], batch, *old.dims[axis + 1 :])
        if dims != old.dims:
            message = f"{verb} axis {axis}: {shape_text(old.dims)} -> {shape_text(dims)}"
            repair = partial(Editor.declare, entry=entry, new=old._replace(dims=dims))
            yield Fault(f"input '{entry.name}'", message, repair)


def _report(context: Context, follower: RowFollower, axes: Axes, steps: list[Step]) -> list[Fault]:
    places = follower.places
    outputs = {name: places[name].axis for name in context.index.main.outputs if name in places}
    record = partial(_record, context, axes, outputs, follower.batch.size)
    message = f"rewrite {count_text(len(steps), 'node')} for it" if steps else "all nodes take it"
    return [Fault("the batch", message, record), *rewrites(steps)]


def _record(context: Context, inputs: Axes, outputs: Axes, size: int | None, _: Editor) -> None:
    """What a verification needs to know."""
    batching = context.batching
    batching.inputs, batching.outputs, batching.size = inputs, outputs, size
