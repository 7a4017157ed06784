"""Which axes of the inputs the options change."""

from __future__ import annotations

from collections.abc import Container, Iterator

from onnxfix.errors import UsageError
from onnxfix.fixers.rule import Context
from onnxfix.graph.dims import unused_dim_names
from onnxfix.graph.types import DeclaredDim
from onnxfix.shapes.symbols import is_misspelled

_PLAIN_NAMES = ("batch", "batch_size")
_USUAL_NAMES = (*_PLAIN_NAMES, "N", "B", "n", "b", "bs")


def exported(context: Context, name: str, axis: int) -> DeclaredDim:
    """The dim that the file had, if the input keeps its rank."""
    before = context.original_inputs.get(name)
    old = before.dims if before else None
    return old[axis] if old and len(old) == len(context.inputs[name].dims or ()) else None


def present(context: Context, name: str, axis: int) -> DeclaredDim:
    return (context.inputs[name].dims or ())[axis]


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
    names = {name: _dim_names(context, name) for name in inputs}
    axes = {name: _axis_of(names[name], _PLAIN_NAMES) or 0 for name in inputs if name not in given}
    known = {
        *_PLAIN_NAMES,
        *(names[name].get(axis) for name, axis in axes.items()),
        *(dims[0] for dims in names.values() if dims.get(0) in _USUAL_NAMES),
    }
    size = min(exported_sizes(context, axes).values(), default=1)
    named = [name for name in inputs if name in given and names[name]]
    for name in named:
        axis = _axis_of(names[name], known)
        if axis is None:
            axis = _axis_by_size(context, name, size)
        if axis is not None:
            axes[name] = axis
    if not axes:
        axes = {name: _axis_of(names[name], _USUAL_NAMES) or min(names[name]) for name in named}
    if not axes:
        raise UsageError(
            "--dynamic-batch: no input has an axis to free; give one with --input-shape"
        )
    return {name: axes[name] for name in inputs if name in axes}


def _dim_names(context: Context, name: str) -> dict[int, str]:
    """Those of an input's dynamic axes, by axis."""
    axes = range(len(context.inputs[name].dims or ()))
    return {axis: dim for axis in axes if (dim := dim_name(context, name, axis))}


def _axis_of(names: dict[int, str], wanted: Container[str | None]) -> int | None:
    return next((axis for axis, name in names.items() if name in wanted), None)


def _axis_by_size(context: Context, name: str, size: int) -> int | None:
    """The freed axis that had the size of the batch, or a first one that still has it."""
    names = _dim_names(context, name)
    freed = {axis: dim for axis, dim in names.items() if exported_size(context, name, axis) == size}
    if len(freed) == 1 or 0 in freed:
        return _axis_of(freed, _USUAL_NAMES) or min(freed)
    if freed:
        if (axis := _axis_of(freed, _USUAL_NAMES)) is None:
            advice = f"call the batch axis of '{name}' batch in --input-shape"
            raise UsageError(f"--dynamic-batch: {advice}")
        return axis
    is_kept = exported_size(context, name, 0) == size and present(context, name, 0) == size
    return 0 if is_kept else None


def _written(context: Context, name: str, axis: int) -> DeclaredDim:
    """As `--input-shape` or the file spells it."""
    given = context.options.input_shapes.get(name)
    return given[axis] if given else exported(context, name, axis)


def dim_name(context: Context, name: str, axis: int) -> str | None:
    """The name of a dynamic axis, also if `--dim` has pinned it."""
    before, dim = _written(context, name, axis), present(context, name, axis)
    if isinstance(dim, str):
        return dim
    return before if isinstance(before, str) and before in context.options.dims else None


def leading_axes(context: Context) -> dict[str, int]:
    """The axes that `--input-shape` changes and that are likely the batch."""
    changes = {
        (name, axis): (exported(context, name, axis), present(context, name, axis))
        for name, axis in changed_axes(context)
    }
    if called := [place for place, (_, new) in changes.items() if new in _PLAIN_NAMES]:
        return dict(called)
    # Those that change as a first axis does, such as axis 1 of an LSTM's state.
    firsts = {change for (_, axis), change in changes.items() if axis == 0}
    chosen = [place for place, change in changes.items() if change in firsts]
    is_one_each = len(dict(chosen)) == len(chosen)
    return dict(chosen) if is_one_each else {}


def _given(context: Context, axes: dict[str, int]) -> Iterator[int | str]:
    """The names and the new numbers that these axes have."""
    for name, axis in axes.items():
        dim = present(context, name, axis)
        is_given = dim_name(context, name, axis) or dim != exported(context, name, axis)
        if dim is not None and is_given:
            yield dim


def is_one_batch(context: Context, axes: dict[str, int]) -> bool:
    """Two names are two sizes, unless one stands for a -1 or only points out the batch."""
    named = {}
    for name, axis in axes.items():
        dim = _written(context, name, axis)
        is_pointer = dim == "batch" and exported_size(context, name, axis)
        if dim and not is_misspelled(dim) and not is_pointer:
            named[name] = axis
    return len(set(_given(context, named))) <= 1


def is_surely_batch(context: Context, axes: dict[str, int]) -> bool:
    """Whether first axes that `--input-shape` changes may be taken for the one batch."""
    names = [_written(context, name, axis) for name, axis in axes.items()]
    if any(isinstance(name, str) and not _is_batch_name(name) for name in names):
        return False
    # Another axis may be the same batch: one that was 1 as well, or a dynamic first one.
    for name, axis in changed_axes(context):
        if name not in axes and exported_size(context, name, axis) == 1:
            return False
    firsts = [dims[0] for name, dims in tensors(context).items() if name not in axes]
    return all(isinstance(dim, int) for dim in firsts)


def _is_batch_name(name: str) -> bool:
    is_nameless = name.isdecimal() or is_misspelled(name)
    return is_nameless or name in _USUAL_NAMES or "batch" in name.lower()


def batch_dim(context: Context, axes: dict[str, int]) -> int | str:
    """What the batch is to be called, or the number that it is to be."""
    if given := list(_given(context, axes)):
        return given[0]
    asked = asked_batch(context)
    return unused_dim_names(context.index).fresh("batch") if asked is None else asked


def asked_batch(context: Context) -> int | str | None:
    """What `--dim batch=...` says, where no input has a dim of that name for it to change."""
    asked = context.options.dims.get("batch")
    written = [
        _written(context, name, axis)
        for name, dims in tensors(context).items()
        for axis in range(len(dims))
    ]
    if asked is None or "batch" in written:
        return None
    return asked if isinstance(asked, str) and not asked.isdecimal() else int(asked)
