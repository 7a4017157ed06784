"""Which axes of the inputs the options change."""

from __future__ import annotations

from onnxfix.errors import UsageError
from onnxfix.fixers.rule import Context
from onnxfix.graph.dims import unused_dim_names
from onnxfix.graph.types import DeclaredDim
from onnxfix.shapes.symbols import is_misspelled

_USUAL_NAMES = ("batch", "batch_size", "N", "B", "n", "b", "bs")


def exported(context: Context, name: str, axis: int) -> DeclaredDim:
    """The dim that the file had, if the input keeps its rank."""
    before = context.original_inputs.get(name)
    old = before.dims if before else None
    return old[axis] if old and len(old) == len(context.inputs[name].dims or ()) else None


def exported_size(context: Context, name: str, axis: int) -> int | None:
    dim = exported(context, name, axis)
    return dim if isinstance(dim, int) and dim > 0 else None


def exported_sizes(context: Context, axes: dict[str, int]) -> dict[str, int]:
    """For those of the inputs that had a number there."""
    sizes = {name: exported_size(context, name, axis) for name, axis in axes.items()}
    return {name: size for name, size in sizes.items() if size}


def tensors(context: Context) -> dict[str, tuple[DeclaredDim, ...]]:
    """The dims of the inputs that have any."""
    kinds = {name: context.inputs[name] for name in context.index.feeds}
    return {name: kind.dims for name, kind in kinds.items() if kind.dims and not kind.wrap}


def changed_axes(context: Context) -> list[tuple[str, int]]:
    """Those that were a number, and are now a name or another number."""
    return [
        (name, axis)
        for name, dims in tensors(context).items()
        for axis, dim in enumerate(dims)
        if exported_size(context, name, axis) not in (None, dim)
    ]


def batch_axes(context: Context) -> dict[str, int]:
    """The batch axis of each input that `--dynamic-batch` is to free or follow."""
    inputs, given = tensors(context), context.options.input_shapes
    known = {*(dims[0] for dims in inputs.values()), *_USUAL_NAMES}
    axes = {}
    for name, dims in inputs.items():
        # As they were spelled, since --dim may have pinned them since.
        spelled = [dim_name(context, name, axis) for axis in range(len(dims))]
        names = [axis for axis, dim in enumerate(spelled) if dim]
        usual = [axis for axis in names if spelled[axis] in known]
        freed = [axis for axis in names if exported_size(context, name, axis) == 1]
        if name not in given:
            batches = [axis for axis in names if spelled[axis] in _USUAL_NAMES[:2]]
            axes[name] = batches[0] if batches else 0
        elif usual or len(freed) == 1 or (names and names[0] == 0):
            axes[name] = (usual or freed or names)[0]
        elif freed:
            raise UsageError(
                f"--dynamic-batch: call the batch axis of '{name}' batch in --input-shape"
            )
        elif exported_size(context, name, 0) == dims[0] == 1 and names:
            axes[name] = 0  # only a length was given
        elif names:
            axes[name] = names[0]
    if not axes:
        raise UsageError(
            "--dynamic-batch: no input has an axis to free; give one with --input-shape"
        )
    return axes


def _written(context: Context, name: str, axis: int) -> DeclaredDim:
    """As `--input-shape` or the file spells it."""
    given = context.options.input_shapes.get(name)
    return given[axis] if given else exported(context, name, axis)


def dim_name(context: Context, name: str, axis: int) -> str | None:
    """The name of a dynamic axis, also if `--dim` has pinned it."""
    before, dim = _written(context, name, axis), (context.inputs[name].dims or ())[axis]
    if isinstance(dim, str):
        return dim
    return before if isinstance(before, str) and before in context.options.dims else None


def leading_axes(context: Context) -> dict[str, int]:
    """The axes that `--input-shape` changes and that are likely the batch."""
    changed = changed_axes(context)
    dims = {(name, axis): (context.inputs[name].dims or ())[axis] for name, axis in changed}
    called = {name: axis for (name, axis), dim in dims.items() if dim in _USUAL_NAMES[:2]}
    if called:
        return called
    firsts = {dim for (_, axis), dim in dims.items() if axis == 0 and isinstance(dim, str)}
    chosen = [place for place, dim in dims.items() if place[1] == 0 or dim in firsts]
    return dict(chosen) if len(dict(chosen)) == len(chosen) else {}


def _given(context: Context, axes: dict[str, int]) -> list[int | str]:
    """The names and the new numbers that these axes have."""
    dims = [((context.inputs[name].dims or ())[axis], name, axis) for name, axis in axes.items()]
    return [
        dim
        for dim, name, axis in dims
        if dim is not None
        and (dim_name(context, name, axis) or dim != exported(context, name, axis))
    ]


def is_one_batch(context: Context, axes: dict[str, int]) -> bool:
    """Two names are two sizes, unless they only stand for a -1."""
    written = {name: _written(context, name, axis) for name, axis in axes.items()}
    named = {name: axes[name] for name, dim in written.items() if dim and not is_misspelled(dim)}
    return len(set(_given(context, named))) <= 1


def is_surely_batch(context: Context, axes: dict[str, int]) -> bool:
    """Whether first axes that `--input-shape` changes may be taken for the one batch."""
    others = [dims[0] for name, dims in tensors(context).items() if name not in axes]
    names = [_written(context, name, axis) for name, axis in axes.items()]
    is_named_otherwise = any(isinstance(name, str) and not _is_batch_name(name) for name in names)
    return not is_named_otherwise and all(isinstance(dim, int) for dim in others)


def _is_batch_name(name: str) -> bool:
    is_nameless = name.isdecimal() or is_misspelled(name)
    return is_nameless or name in _USUAL_NAMES or "batch" in name.lower()


def batch_dim(context: Context, axes: dict[str, int]) -> int | str:
    """What the batch is to be called, or the number that it is to be."""
    if given := _given(context, axes):
        return given[0]
    if "batch" not in context.options.dims or "batch" in context.input_dim_names:
        return unused_dim_names(context.index).fresh("batch")
    asked = context.options.dims["batch"]
    return asked if isinstance(asked, str) and not asked.isdecimal() else int(asked)
