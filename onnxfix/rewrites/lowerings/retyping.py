"""An element type that is refused for an operator: the node works on another, between Casts."""

from collections import defaultdict
from typing import Any

from onnx import TensorProto as T

from onnxfix.findings import Grade
from onnxfix.graph.dtypes import FLOATS, INTEGERS
from onnxfix.graph.patch import MisfitError, Patch, Value
from onnxfix.rewrites.builder import Builder
from onnxfix.rewrites.lowering import APPROXIMATE, EXACT, ROUNDING, loosest, reforms
from onnxfix.shapes.expr import Dim, highest, lowest

# What is tried in place of each type, in this order.
_STAND_INS: dict[int, tuple[int, ...]] = {
    **dict.fromkeys((T.BOOL, T.INT8, T.UINT8, T.INT16, T.UINT16), (T.INT32, T.INT64, T.FLOAT)),
    **dict.fromkeys((T.FLOAT16, T.BFLOAT16, T.DOUBLE), (T.FLOAT,)),
    T.INT32: (T.INT64, T.DOUBLE, T.FLOAT),
    T.UINT32: (T.INT64, T.DOUBLE, T.FLOAT),
    T.INT64: (T.INT32, T.DOUBLE, T.FLOAT),
    T.UINT64: (T.INT64, T.DOUBLE),
}
# The whole numbers that each type holds without a gap.
_RANGES = INTEGERS | {T.BOOL: (0, 1), T.FLOAT: (-(2**24), 2**24), T.DOUBLE: (-(2**53), 2**53)}

# These only move, choose or compare elements.
_SELECTING = frozenset(
    """ArgMax ArgMin Clip Compress Concat DepthToSpace Equal Expand Flatten Gather GatherElements
    GatherND Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual Max MaxPool Min NonZero OneHot Pad
    Relu Reshape ReverseSequence ScatterElements ScatterND Shape Sign Size Slice SpaceToDepth Split
    Squeeze Tile TopK Transpose Trilu Unique Unsqueeze Where ReduceMax ReduceMin""".split()
)
# On integers these wrap around, so the low bits of a wider result are the result.
_WRAPPING = frozenset(
    """Abs Add BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CumProd CumSum Div Einsum MatMul Mod
    Mul Neg Range ReduceProd ReduceSum Sub""".split()
)
_INDEXING = frozenset("Gather GatherElements GatherND ScatterElements ScatterND".split())
_GRADES = EXACT, ROUNDING, APPROXIMATE


def _groups(patch: Patch) -> list[list[int]]:
    """The positions of the inputs that have to change their type together."""
    groups, schema = defaultdict(list), patch.schema
    for at, value in enumerate(patch.inputs):
        formal = schema.input(at) if schema else None
        has_choice = formal is None or (len(formal.types) > 1 and formal.variable)
        if value and has_choice and value.fact.dtype in _STAND_INS and not value.fact.wrap:
            groups[formal.variable if formal else value.fact.dtype].append(at)
    return list(groups.values())


def _has_other_types(patch: Patch) -> bool:
    outputs = [value.fact for value in patch.outputs if value]
    is_plain = all(fact.dtype and not fact.wrap for fact in outputs)
    is_operator = not (patch.callee or (patch.node and patch.node.bodies))
    return is_plain and is_operator and patch.op != "BitCast" and bool(_groups(patch))


@reforms("element type", "*", EXACT, _has_other_types)
def element_type(op: Builder, patch: Patch) -> list[Value | None] | None:
    """A type that the operator lacks in the target or the opset.

    Exact in a wider type for integers and for operators that only move elements, rounding for
    float16 arithmetic, and approximate in a type that is not proven to hold the values.
    """
    for grade, dtypes in _choices(patch):
        try:
            results = _between_casts(patch, dtypes)
        except MisfitError:
            continue
        op.loosen(grade)
        return results
    return None


def _between_casts(patch: Patch, dtypes: dict[int, int]) -> list[Value | None]:
    op, inputs = patch.builder, list(patch.inputs)
    for at, dtype in dtypes.items():
        inputs[at] = op.cast(patch.required(at), dtype)
    results = op.again(patch, *inputs)
    if patch.op in ("ReduceMax", "ReduceMin") and _may_give_limit(patch):
        low, high = _RANGES[patch.fact().dtype]
        results = [op.Max(results[0], low) if patch.op == "ReduceMax" else op.Min(results[0], high)]
    pairs = zip(results, patch.outputs, strict=False)
    return [op.cast(new, old.dtype) if new and old else None for new, old in pairs]


def _may_give_limit(patch: Patch) -> bool:
    """The extreme of no elements is the limit of the type that it was computed in."""
    x = patch.fact()
    is_filled = x.shape is not None and all(lowest(dim) > 0 for dim in x.shape)
    return not is_filled and x.dtype not in (*FLOATS, T.INT64, T.UINT64)


def _choices(patch: Patch) -> list[tuple[Grade, dict[int, int]]]:
    """New types by position: the most exact first, and among those the fewest changes."""
    choices: list[tuple[Grade, dict[int, int]]] = [(EXACT, {})]
    for group in _groups(patch):
        choices += [
            (loosest(grade, own_grade), dtypes | own)
            for own_grade, own in _options(patch, group)
            for grade, dtypes in choices
        ]
    return sorted(choices[1:], key=lambda choice: (_GRADES.index(choice[0]), len(choice[1])))


def _options(patch: Patch, group: list[int]) -> list[tuple[Grade, dict[int, int]]]:
    formal = patch.schema.input(group[0]) if patch.schema else None
    return [
        (grade, dict.fromkeys(group, dtype))
        for dtype in _STAND_INS[patch.fact(group[0]).dtype]
        if (formal is None or dtype in formal.dtypes) and (grade := _grade(patch, group, dtype))
    ]


def _grade(patch: Patch, group: list[int], new: int) -> Grade | None:
    """None where the operator would mean something else."""
    old = patch.fact(group[0]).dtype
    selects = patch.op in _SELECTING and patch.get("reduction", b"none") == b"none"
    if old == T.DOUBLE:
        return APPROXIMATE
    if old in FLOATS:
        return EXACT if selects or patch.op == "Cast" else ROUNDING
    if patch.op in _INDEXING and group == [1]:
        return EXACT  # a valid index is below the size of an axis
    if not selects and not _wraps_alike(patch.op, old, new):
        return None
    if new in INTEGERS and _RANGES[new][1] >= _RANGES[old][1]:
        return EXACT
    verdicts = [_holds(new, patch.fact(at).value or _RANGES[old]) for at in group]
    if any(patch.numbers(at) and not holds for at, holds in zip(group, verdicts, strict=True)):
        return None  # such as the largest int64 at the end of a Slice
    results_fit = selects or all(y is None or _holds(new, y.fact.value) for y in patch.outputs)
    return EXACT if all(verdicts) and results_fit else APPROXIMATE


def _wraps_alike(op: str, old: int, new: int) -> bool:
    if old == T.BOOL:
        return op == "Cast"
    return op in _WRAPPING and (new in INTEGERS or op not in ("Cast", "Div", "Mod"))


def _holds(dtype: int, numbers: tuple[Any, ...] | None) -> bool:
    low, high = _RANGES[dtype]
    return numbers is not None and all(
        isinstance(number, Dim) and low <= lowest(number) and highest(number) <= high
        for number in numbers
    )
