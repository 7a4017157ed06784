"""`--dynamic-batch`, and models that need it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from onnxfix.errors import UsageError
from onnxfix.findings import shape_text
from onnxfix.fixers.axes.follow import Follower
from onnxfix.fixers.axes.place import LostError
from onnxfix.fixers.axes.rewrite import Batch, Rewrite
from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.dims import change_dims, unused_dim_names
from onnxfix.graph.editor import Editor
from onnxfix.graph.index import Node
from onnxfix.graph.types import Declared, declared
from onnxfix.shapes.symbols import name_of, named

_USUAL_NAMES = ("batch", "batch_size", "N", "B", "n", "b")


@rule("dynamic-batch", "note", repeats=True, requested=True)
def dynamic_batch(context: Context) -> Faults:
    """`--dynamic-batch` frees axis 0 of the inputs and follows it through the graph.

    Reshape, Expand and Resize constants that hard-code it are rewritten, also where it is merged or
    moved, and constants that were folded for one batch size are repeated for each row. Where the
    batch is on another axis, name it there with `--input-shape`. If a node mixes rows, or the axis
    cannot be followed, nothing is written and the node is named.
    """
    if not context.options.dynamic_batch or context.batching.is_followed:
        return
    if not context.batching.inputs:
        context.batching.inputs = _batch_axes(context)
        if faults := list(_free_inputs(context)):
            yield from faults
            return  # the next round sees the freed inputs
    context.batching.is_followed = True
    for rewrite in _follow(context):
        yield Fault(rewrite.node, rewrite.reason, rewrite.patch)


def _batch_axes(context: Context) -> dict[str, int]:
    inputs = {
        name: kind.dims for name in context.index.feeds if not (kind := context.inputs[name]).wrap
    }
    given = context.options.input_shapes
    known = [
        *(dims[0] for name, dims in inputs.items() if dims and name not in given),
        *_USUAL_NAMES,
    ]
    axes = {}
    for name, dims in inputs.items():
        old = context.original_inputs[name].dims or ()
        names = [axis for axis, dim in enumerate(dims or ()) if isinstance(dim, str)]
        if dims and name not in given:
            axes[name] = 0
        elif dims and names:
            usual = [axis for dim in known for axis in names if dims[axis] == dim]
            freed = [axis for axis in names if old[axis : axis + 1] == (1,)]
            if not (usual or len(freed) == 1 or len(names) == 1 or names[0] == 0):
                raise UsageError(
                    f"--dynamic-batch: call the batch axis of '{name}' batch in --input-shape"
                )
            axes[name] = (usual or freed or names)[0]
    if not axes:
        raise UsageError(
            "--dynamic-batch: no input has an axis to free; give one with --input-shape"
        )
    return axes


def _free_inputs(context: Context) -> Faults:
    inputs, axes = context.inputs, context.batching.inputs
    current = [(inputs[name].dims or ())[axis] for name, axis in axes.items()]
    names = list(dict.fromkeys(dim for dim in current if isinstance(dim, str)))
    batch = names[0] if names else unused_dim_names(context.index).fresh("batch")
    for other in names[1:]:
        yield Fault(
            f"dim '{other}'",
            f"it is the batch; rename it to '{batch}'",
            partial(change_dims, {other: batch}),
        )
    for entry in context.model.graph.input:
        old, axis = declared(entry.type), axes.get(entry.name)
        if axis is not None and old.dims and not isinstance(old.dims[axis], str):
            dims = tuple(
                batch if at == axis or dim in names else dim for at, dim in enumerate(old.dims)
            )
            message = f"free axis {axis}: {shape_text(old.dims)} -> {shape_text(dims)}"
            yield Fault(
                f"input '{entry.name}'",
                message,
                partial(Editor.declare, entry=entry, new=old._replace(dims=dims)),
            )


def _exported_batch_size(originals: dict[str, Declared], axes: dict[str, int]) -> int | None:
    """None if the inputs declared a dynamic batch all along."""
    dims = {name: (originals[name].dims or ())[axis : axis + 1] for name, axis in axes.items()}
    sizes = {
        name: dim[0] for name, dim in dims.items() if dim and type(dim[0]) is int and dim[0] > 0
    }
    if len(set(sizes.values())) > 1:
        listed = ", ".join(f"'{name}' has {size}" for name, size in sizes.items())
        raise UsageError(
            f"--dynamic-batch: the inputs disagree on the batch size ({listed}); give the shape of"
            " each input that has its batch elsewhere, or none, with --input-shape"
        )
    return next(iter(sizes.values()), None)


def _follow(context: Context) -> list[Rewrite]:
    name, axis = next(iter(context.batching.inputs.items()))
    symbol = named(str((context.inputs[name].dims or ())[axis]))
    op = context.builder.at(context.index.main)
    count = op.Gather(op.Shape(op.value(name)), [axis])
    exported = _exported_batch_size(context.original_inputs, context.batching.inputs)
    suspects = [] if exported else list(_hard_coded_reshapes(context))
    errors = []
    for size in [exported] if exported else dict.fromkeys([*(size for _, size in suspects[:4]), 1]):
        follower = Follower(context.index, Batch(symbol, size, count))
        try:
            rewrites = follower.plan()
        except LostError as error:
            errors.append(error)
        else:
            context.batching.size = size if exported or rewrites else None
            context.batching.outputs = {name: place.axis for name, place in follower.places.items()}
            return rewrites
    if exported or suspects:
        advice = ". If an input has its batch elsewhere, or none, give its --input-shape"
        advice *= len(context.batching.inputs) > 1
        raise UsageError(f"--dynamic-batch cannot follow the batch through {errors[0]}{advice}")
    return []  # it was dynamic before, and nothing hard-codes a size


def _hard_coded_reshapes(context: Context) -> Iterator[tuple[Node, int]]:
    """Reshapes that put a number where their input has a dynamic batch, and that number."""
    batches = {kind.dims[0] for kind in context.inputs.values() if kind.dims}
    for node in context.index.nodes("Reshape"):
        first, target = context.facts.input(node).dim(0), context.facts.input(node, 1).ints
        if first is None or not target or name_of(first) not in batches - {None} or target[0] <= 0:
            continue
        if min(target) > 0 or (target[0] == 1 and len(target) > 1 and min(target[1:]) < 0):
            yield node, target[0]


@rule("hard-coded-batch", "warning")
def hard_coded_batch(context: Context) -> Faults:
    """The inputs declare a dynamic batch, but a Reshape is written for one batch size.

    With another size it fails, or folds all rows into one. `--dynamic-batch` rewrites it.
    """
    if context.options.dynamic_batch:
        return
    batches = {kind.dims[0] for kind in context.inputs.values() if kind.dims}
    for node, size in _hard_coded_reshapes(context):
        target = context.facts.input(node, 1).ints or []
        # An open target may be meant to flatten the batch, unless an output expects to keep it.
        if min(target) > 0 or any(
            claim.is_model_output
            and claim.fact.dim(0) == size
            and set((claim.declared.dims or ())[:1]) & (batches - {size})
            for claim in context.claims
        ):
            message = f"its target {target} holds the batch at {size}; free it with --dynamic-batch"
            yield Fault(node, message)
            return
