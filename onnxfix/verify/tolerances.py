"""How far rounding may move each value, going by what it is computed from."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from onnx import TensorProto

from onnxfix.graph.index import Node
from onnxfix.verify.compare import Tolerance
from onnxfix.verify.stage import Staged

SINGLE, HALF, APPROXIMATE = 1e-3, 0.05, 0.3
# Where rounding tips one quantized element by a step, each later quantizer spreads that further.
_PER_QUANTIZER, _QUANTIZED = 0.05, 0.5
_FLOOR = 1e-6  # what is left where numbers near 1 cancel

_QUANTIZES = re.compile(r"(Dynamic)?Quantize.*|QLinear.*|QGemm|QAttention")
_MAKES_INTEGERS = re.compile(r"QuantizeLinear|QLinear.*")
_LARGEST_SCALE = 1 << 16  # elements
_HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
_KEEPS_STEP = (
    "Concat Flatten Identity MaxPool Relu Reshape Slice Squeeze Transpose Unsqueeze".split()
)


class Precision(NamedTuple):
    quantizers: int = 0  # on the longest way to the value
    half: bool = False
    step: float = 0

    def tolerance(self, least: float = 0) -> Tolerance:
        quantized = min(_PER_QUANTIZER * self.quantizers, _QUANTIZED)
        return Tolerance(max(HALF if self.half else SINGLE, quantized, least), _FLOOR, self.step)


def loosest(precisions: Iterable[Precision]) -> Precision:
    listed = [Precision(), *precisions]
    return Precision(
        max(p.quantizers for p in listed), any(p.half for p in listed), max(p.step for p in listed)
    )


def precisions(*models: Staged) -> dict[str, Precision]:
    """Of the main graph's values. A lowered operator shows what it is only in the original."""
    found: dict[str, Precision] = {}
    for model in models:
        main = model.index.main
        own = {name: Precision(half=kind.dtype in _HALVES) for name, kind in model.inputs.items()}
        for node in main.nodes:
            reaching = loosest(own[name] for name in node.reads() if name in own)
            inner = list(_with_nested(node))
            count = reaching.quantizers + sum(
                bool(_QUANTIZES.fullmatch(n.proto.op_type)) for n in inner
            )
            half = reaching.half or any(_meets_half(n) for n in inner)
            precision = Precision(count, half, _step(node, reaching) if count else 0)
            for name in filter(None, node.outputs):
                own[name] = found[name] = loosest([precision, found.get(name, precision)])
    return found


def _with_nested(node: Node) -> Iterator[Node]:
    yield node
    for body in filter(None, [*node.bodies, node.scope.index.callee(node)]):
        for inner in body.nodes:
            yield from _with_nested(inner)


def _meets_half(node: Node) -> bool:
    constants = filter(None, map(node.scope.constant, node.inputs))
    return node.get("to") in _HALVES or any(tensor.data_type in _HALVES for tensor in constants)


def _step(node: Node, reaching: Precision) -> float:
    """The distance between neighbouring values of its output, where that is quantized."""
    if node.proto.op_type == "DequantizeLinear":
        scale = node.scope.constant(node.input(1))
        is_small = scale is not None and math.prod(scale.dims) <= _LARGEST_SCALE
        values = node.scope.index.weights.array(scale) if scale and is_small else None
        return 0 if values is None else float(abs(values).max(initial=0))
    if node.op in _KEEPS_STEP:
        return reaching.step
    return 1 if _MAKES_INTEGERS.fullmatch(node.proto.op_type) else 0
