"""Matrix products."""

from onnxfix.shapes.algebra import differ
from onnxfix.shapes.call import Call, ConflictError, UnprovenError
from onnxfix.shapes.expr import Dim
from onnxfix.shapes.facts import Fact, Shape
from onnxfix.shapes.rules import infers


def matmul_shape(call: Call, second: int = 1) -> Shape:
    a, b = call.shape(least=1), call.shape(second, least=1)
    call.same((0, -1), (second, -2 if len(b) > 1 else 0))
    stacks: list[Shape] = [a[:-2], *[()] * (second - 1), b[:-2]]
    return (*call.broadcast(stacks, trailing=2), *a[-2:-1], *b[1:][-1:])


@infers("MatMul MatMulInteger QLinearMatMul")
def matmul(call: Call) -> Fact:
    return Fact(matmul_shape(call, 3 if call.node.op == "QLinearMatMul" else 1))


def gemm_shape(call: Call, second: int = 1) -> Shape:
    a, b = call.shape(), call.shape(second)
    if not a or len(b) != 2 or (len(a) != 2 and call.node.version < 29):
        raise ConflictError(f"{call.describe(0)} and {call.describe(second)} must have rank 2")
    inner = -2 if call.get("transA", 0) and len(a) > 1 else -1
    flipped = 1 if call.get("transB", 0) else 0
    call.same((0, inner), (second, flipped))
    return (*(dim for axis, dim in enumerate(a) if axis != len(a) + inner), b[1 - flipped])


@infers("Gemm")
def gemm(call: Call) -> Fact:
    shape, bias = gemm_shape(call), call.input(2).shape or ()
    for axis in range(-min(len(bias), len(shape)), 0):
        if isinstance(bias[axis], int) and bias[axis] != 1 and differ(bias[axis], shape[axis]):
            raise ConflictError(
                f"axis {axis % len(shape)} of its product is {shape[axis]}, but the bias"
                f" {call.describe(2)} has {bias[axis]}"
            )
    return Fact(shape)


@infers("Einsum")
def einsum(call: Call) -> Fact:
    equation = call.get("equation", b"").decode(errors="replace").replace(" ", "")
    left, arrow, right = equation.partition("->")
    sizes: dict[str, Dim] = {}
    middles = [_read_term(call, at, term, sizes) for at, term in enumerate(left.split(","))]
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in sizes if left.count(letter) == 1))
    head, dots, tail = right.partition("...")
    if not sizes.keys() >= set(head + tail):
        raise UnprovenError
    middle = call.broadcast(middles) if dots else ()
    return Fact((*(sizes[letter] for letter in head), *middle, *(sizes[letter] for letter in tail)))


def _read_term(call: Call, position: int, term: str, sizes: dict[str, Dim]) -> Shape:
    """Adds the sizes of its letters, and returns those under its ellipsis."""
    head, _, tail = term.partition("...")
    shape = call.shape(position, least=len(head + tail))
    end = len(shape) - len(tail)
    for letter, dim in zip(head + tail, shape[: len(head)] + shape[end:], strict=True):
        known = sizes.get(letter, 1)
        if differ(dim, known) and differ(dim, 1) and differ(known, 1):
            raise ConflictError(
                f"'{letter}' is {dim} in {call.describe(position)}, but {known} before"
            )
        sizes[letter] = call.broadcast_dim(known, dim)
    return shape[len(head) : end]
