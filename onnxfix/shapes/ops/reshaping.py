"""Operators that keep the elements in their order."""

from typing import NoReturn

from onnxfix.shapes.algebra import exact_quotient, floordiv, minimum, select, substitute
from onnxfix.shapes.call import Call, ConflictError, UnprovenError
from onnxfix.shapes.expr import Dim, Expr, atoms, lowest, product, symbol
from onnxfix.shapes.facts import Fact, Shape
from onnxfix.shapes.rules import infers
from onnxfix.shapes.symbols import readable


@infers("Reshape")
def reshape(call: Call) -> Fact:
    target = call.dims(1, "shape")
    dims = [_entry(call, axis, dim) for axis, dim in enumerate(target)]
    if not call.get("allowzero", 0):
        _allow_for_zeros(call, target, dims)
    open_axes = [axis for axis, dim in enumerate(dims) if dim is None]
    if call.x.shape is not None and len(open_axes) <= 1:
        closed = [dim for dim in dims if dim is not None]
        rest = _rest(call, call.x.shape, closed, bool(open_axes))
        dims = [rest if dim is None else dim for dim in dims]
    return call.x.reshaped(call.or_fresh(dim, 1) for dim in dims)


def _entry(call: Call, axis: int, dim: Dim | None) -> Dim | None:
    """The size that an entry of the target states. None for one that is or may be -1."""
    if isinstance(dim, int) and dim < -1:
        raise ConflictError(f"axis {axis} of its target is {dim}")
    if dim == 0 and not call.get("allowzero", 0):
        return call.x.dim(axis)
    return dim if dim is not None and call.is_size(dim) else None


def _allow_for_zeros(call: Call, target: list[Dim | None], dims: list[Dim | None]) -> None:
    """A computed entry that turns out to be 0 copies the input's size."""
    doubtful = [axis for axis, dim in enumerate(target) if _may_be_zero(call, dim)]
    if None not in dims:
        if len(doubtful) == 1:
            dims[doubtful[0]] = None  # the count of elements gives it
        return
    for axis in doubtful:
        dim, copied = dims[axis], call.x.dim(axis)
        if dim is not None and copied is not None:
            dims[axis] = dim + select(minimum(dim, 1), 0, copied)


def _may_be_zero(call: Call, dim: Dim | None) -> bool:
    """As n // 2 is at 1. A size that is 0 only where a tensor is empty is taken as it stands."""
    if not isinstance(dim, Expr) or call.x.shape is None or dim in call.walker.measured:
        return False
    if call.at_most(1, dim) or exact_quotient(product(call.x.shape), dim) is not None:
        return False
    nonempty = {atom.text: symbol(atom.text) + 1 for atom in atoms(dim) if not atom.args}
    return lowest(substitute(dim, nonempty)) <= 0


def _rest(call: Call, source: Shape, target: list[Dim], is_open: bool) -> Dim | None:
    """The size that the one open axis gets."""
    left, right = list(source), list(target)
    for dim in target:
        if isinstance(dim, Expr) and dim in left:
            left.remove(dim)
            right.remove(dim)
    have, need = product(left), product(right)
    are_numbers = isinstance(have, int) and isinstance(need, int)
    if not is_open:
        if are_numbers and have != need:
            _refuse(call, f"{have} elements are not {need}{_first_difference(source, target)}")
        call.require(have, "==", need)
    if not is_open or need == 0:
        return None
    if are_numbers and exact_quotient(have, need) is None:
        _refuse(call, f"{have} elements do not divide by {need}")
    rest = floordiv(have, need)
    call.require(have, "==", rest * need)
    return rest


def _first_difference(source: Shape, target: list[Dim]) -> str:
    for axis, (a, b) in enumerate(zip(source, target, strict=False)):
        if a != b:
            return f", and axis {axis} is {readable(a)} where the target has {readable(b)}"
    return ""


def _refuse(call: Call, problem: str) -> NoReturn:
    wanted = ", ".join("?" if d is None else str(readable(d)) for d in call.dims(1, "shape"))
    raise ConflictError(f"{call.describe(0)} does not fit the target [{wanted}]: {problem}")


@infers("Flatten")
def flatten(call: Call) -> Fact:
    shape, axis = call.x.shape, call.get("axis", 1)
    if shape is None:
        return Fact((call.fresh(), call.fresh()))
    return call.x.reshaped((product(shape[:axis]), product(shape[axis:])))


@infers("Squeeze")
def squeeze(call: Call) -> Fact:
    shape = call.shape()
    if not call.given(1, "axes"):
        if any(isinstance(dim, Expr) and not call.at_most(2, dim) for dim in shape):
            raise UnprovenError
        return call.x.reshaped(dim for dim in shape if dim != 1)
    axes = {call.axis(axis, len(shape)) for axis in call.dims(1, "axes")}
    if not axes and not all(isinstance(dim, int) and dim != 1 for dim in shape):
        raise UnprovenError  # runtimes disagree on whether an empty list means all axes
    for axis in axes:
        call.need((0, axis), 1, "it must be")
    return call.x.reshaped(dim for axis, dim in enumerate(shape) if axis not in axes)


@infers("Unsqueeze")
def unsqueeze(call: Call) -> Fact:
    shape, listed = list(call.shape()), call.dims(1, "axes")
    rank = len(shape) + len(listed)
    if None in listed:
        return Fact(tuple(call.fresh(1) for _ in range(rank)))
    for axis in sorted(call.axis(axis, rank) for axis in listed):
        shape.insert(axis, 1)
    return call.x.reshaped(shape)
