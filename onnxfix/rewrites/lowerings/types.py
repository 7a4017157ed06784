"""An element type that is refused for an operator: the node works on another, between Casts."""

import itertools
from collections import defaultdict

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
            inputs = [
                x and op.cast(x, dtypes.get(at, x.dtype)) for at, x in enumerate(patch.inputs)
            ]
            pairs = zip(op.again(patch, *inputs), patch.outputs, strict=False)
            results = [new and old and op.cast(new, old.dtype) for new, old in pairs]
        except MisfitError:
            continue
        op.loosen(grade)
        return results
    return None


def _choices(patch: Patch) -> list[tuple[Grade, dict[int, int]]]:
    """New types by position: the most exact first, and among those the fewest changes."""
    options = [[(EXACT, {}), *_options(patch, group)] for group in _groups(patch)]
    choices = [
        (
            loosest(*(grade for grade, _ in parts)),
            {a: t for _, new in parts for a, t in new.items()},
        )
        for parts in itertools.product(*options)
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
        return EXACT if selects else ROUNDING
    if patch.op in _INDEXING and group == [1]:  # a valid index is below the size of an axis
        return EXACT if _holds(new, patch.fact().shape) else APPROXIMATE
    if not (selects or patch.op in _WRAPPING) or not _keeps_meaning(patch, old, new):
        return None
    if new in INTEGERS and _RANGES[new][1] >= _RANGES[old][1]:
        return EXACT
    values = [patch.inputs[at] for at in group] + ([] if selects else patch.outputs)
    is_proven = all(_holds(new, _bounds(value)) for value in values if value)
    return EXACT if is_proven else APPROXIMATE


def _keeps_meaning(patch: Patch, old: int, new: int) -> bool:
    if patch.op in ("ReduceMax", "ReduceMin"):  # of no elements they give the type's limit
        return 0 not in (patch.fact().shape or ())
    if old == T.BOOL:
        return patch.op in _SELECTING or patch.op == "Cast"
    return new in INTEGERS or patch.op not in ("Div", "Mod", "Cast")


def _bounds(value: Value) -> tuple[Dim, ...] | None:
    """Its elements, or else the limits of its type."""
    if value.fact.value is not None and None not in value.fact.value:
        return value.fact.value
    return (0, 1) if value.dtype == T.BOOL else INTEGERS.get(value.dtype)


def _holds(dtype: int, numbers: tuple[Dim, ...] | None) -> bool:
    low, high = _RANGES[dtype]
    return numbers is not None and all(low <= lowest(n) and highest(n) <= high for n in numbers)
