"""The sizes that a target needs as numbers, or in a form that it can follow."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice

from onnxfix.findings import names_text
from onnxfix.fixers.dim_changes import change_dims
from onnxfix.fixers.fitting.advice import pins, why_dynamic
from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.dims import unused_dim_names
from onnxfix.graph.dtypes import INT64
from onnxfix.graph.index import Index, Node
from onnxfix.graph.names import identifier
from onnxfix.rewrites.chunks import Split
from onnxfix.shapes.expr import Expr
from onnxfix.shapes.names import DimNames
from onnxfix.shapes.symbols import VARIES, has_kind, name_of, named


@rule("forced-dim", "warning", repeats=True, requested=True)
def forced_dim(context: Context) -> Faults:
    """An input's dim has a name, though the graph takes only one size there.

    A Conv does that to `num_channels`. Targets that fold or need static sizes get the number.
    """
    if not context.target.folds or not context.input_dim_names:
        return
    equal = [(a, b) for a, relation, b in context.facts.conditions if relation == "=="]
    forced = {
        name: size
        for dim, size in (*equal, *((b, a) for a, b in equal))
        if isinstance(size, int) and (name := name_of(dim)) in context.input_dim_names and name
    }
    if forced:
        yield _change(dict(sorted(forced.items())), "the graph takes only {} there; write that")


def _change(changes: Mapping[str, int | str], message: str) -> Fault:
    """One repair for all, since each change walks the whole model."""
    location = f"dim {names_text(changes)}"
    news = ", ".join(map(repr, islice(changes.values(), 3)))
    return Fault(location, message.format(news), partial(change_dims, changes))


@rule("dim-name", "error", requested=True)
def dim_name(context: Context) -> Faults:
    """An input's dim has a name that the target cannot read.

    tract reads names as formulas. For it, each name that is not an identifier becomes one, so code
    that binds the old name must use the new one. Elsewhere, only numbers and the inputs'
    names stay.
    """
    if not context.target.plain_dim_names:
        return
    names = unused_dim_names(context.index)
    unreadable = [name for name in sorted(context.input_dim_names) if not _is_plain(name)]
    if unreadable:
        yield _change({name: names.fresh(identifier(name)) for name in unreadable}, "rename to {}")


def _is_plain(name: str) -> bool:
    has_plain_parts = all(identifier(part) == part or part.isdigit() for part in name.split("."))
    return has_plain_parts and not name[0].isdigit()


@rule("reshape-target", "warning", requested=True)
def reshape_target(context: Context) -> Faults:
    """The shape for a Reshape or Expand is computed in a way that the target cannot follow.

    Paddle and TensorFlow exports pass sizes through int32, after which tract reports "shape input
    is variable". For tract, such a shape becomes a constant where it is proven, with 0, 1 or -1
    for its dynamic sizes.
    """
    if "narrow_sizes" not in context.target.workarounds:
        return
    for node in _with_narrowed_shapes(context.index):
        x, values = context.facts.input(node), context.facts.input(node, 1).value
        if values is None or None in values or not any(isinstance(v, Expr) for v in values):
            continue
        keep, offset = (0, 0) if node.op == "Reshape" else (1, len(values))
        target = [
            dim if type(dim) is int else keep if dim == x.dim(axis - offset) else -1
            for axis, dim in enumerate(values)
        ]
        if target.count(-1) <= (1 if node.op == "Reshape" else 0):
            patch = context.builder.patch(node).set_input(1, context.builder.const(target))
            yield Fault(node, f"its computed target always means {target}; store that", patch)


def _with_narrowed_shapes(index: Index) -> Iterator[Node]:
    narrowed = set[str]()
    for node in index.nodes():
        is_narrow = node.op == "Cast" and node.get("to") != INT64
        if node.op not in ("Shape", "Size") and (is_narrow or not narrowed.isdisjoint(node.inputs)):
            narrowed.update(node.outputs)
        takes_shape = node.op in ("Reshape", "Expand") and not node.get("allowzero")
        if takes_shape and node.input(1) in narrowed:
            yield node


@rule("dynamic-size", "error", requested=True)
def dynamic_size(context: Context) -> Faults:
    """A size is dynamic where the target needs a number.

    A static target, such as QNN, needs all sizes, tract those of a Split, and CANN outputs whose
    sizes follow from those of the inputs. The finding gives the `--dim` that pins the size, or
    names the node where it comes to depend on the data.
    """
    if context.target.static:
        # All other sizes follow from those of the inputs.
        yield from list(_dynamic_inputs(context)) or _dynamic_outputs(context)
    elif context.target.constant_split:
        yield from _dynamic_splits(context)
    elif context.target.static_outputs:
        yield from _outputs_sized_by_data(context)


def _dynamic_inputs(context: Context) -> Faults:
    target, names = context.target.name, DimNames.of_inputs(context.model.graph)
    # A formula such as "past + seq" follows from the dims in it.
    seen = {dim for dim in context.input_dim_names if names.meaning(dim) not in (None, named(dim))}
    for name, kind in context.inputs.items():
        if kind.dims is None:
            yield Fault(
                f"input '{name}'", f"{target} needs its shape; use --input-shape {name}=..."
            )
        for axis, dim in enumerate(kind.dims or ()):
            if isinstance(dim, str) and dim not in seen:
                seen.add(dim)
                message = f"{target} needs a number for axis {axis}; pin it with {pins([dim])}"
                yield Fault(f"input '{name}'", message, details={"dim": dim})


def _dynamic_outputs(context: Context) -> Faults:
    for claim in context.claims:
        dims = claim.declared.dims
        if claim.is_model_output and (dims is None or not all(isinstance(d, int) for d in dims)):
            open_axes = [axis for axis, dim in enumerate(dims or ()) if not isinstance(dim, int)]
            cause = "its rank is not proven"
            if open_axes:
                axis = open_axes[0]
                cause = f"axis {axis} {why_dynamic(context, claim.proven_dims()[axis])}"
            yield Fault(claim, f"{context.target.name} needs its size, but {cause}")


def _outputs_sized_by_data(context: Context) -> Faults:
    for claim in context.claims:
        for axis, dim in enumerate(claim.proven_dims() if claim.is_model_output else ()):
            if dim is not None and has_kind(dim, VARIES):
                cause = f"axis {axis} {why_dynamic(context, dim)}"
                yield Fault(claim, f"{context.target.name} needs its size, but {cause}")


def _dynamic_splits(context: Context) -> Faults:
    for node in context.index.nodes("Split"):
        split = Split.of(context.builder.patch(node))
        if not split.has_sizes and split.length is None and not split.divides:
            cause = why_dynamic(context, context.facts.input(node).dim(split.axis))
            message = f"{context.target.name} needs constant sizes, but {split.where} {cause}"
            yield Fault(node, message)
