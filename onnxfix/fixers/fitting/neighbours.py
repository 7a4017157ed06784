"""Bugs that depend on a node's neighbours. The cure for each is the operator's usual lowering."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import TypeAlias

from onnxfix.graph.dtypes import INT32
from onnxfix.graph.index import Index, Node
from onnxfix.graph.patch import Patch, Value

Readers: TypeAlias = Mapping[str, list[Node]]  # of each value
QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
_HAVE_WEIGHTS = {"Conv", "ConvTranspose", "Gather", "Gemm", "MatMul"}
_END_LAYERS = {QUANTIZE, "Clip", "Relu"}


def readers_of(index: Index) -> Readers:
    readers: dict[str, list[Node]] = defaultdict(list)
    for node in index.nodes():
        for name in node.inputs:
            readers[name].append(node)
    return readers


def _goes_only_to(node: Node, ops: set[str], readers: Readers) -> bool:
    return all(reader.op in ops for reader in readers[node.outputs[0]])


def _source(value: Value) -> Patch | None:
    producer = value.builder.scope.producer(value.name)
    return value.builder.patch(producer) if producer else value.source


def _quantizer(patch: Patch) -> Node | None:
    """The node, also where the patch is another form of it, which would be no cure."""
    if patch.op not in (QUANTIZE, DEQUANTIZE):
        return None
    node = patch.node or patch.builder.attempts[0].patch.node
    return node if node and node.op == patch.op else None


def _is_quantized_constant(patch: Patch, readers: Readers) -> bool:
    node = _quantizer(patch)
    if node is None or not patch.required().is_constant:
        return False
    return not _goes_only_to(node, _HAVE_WEIGHTS, readers)


def _is_unpaired(patch: Patch, readers: Readers) -> bool:
    """Whether its integers go to, or come from, anything but its opposite."""
    node = _quantizer(patch)
    if node is None:
        return False
    if node.op == QUANTIZE:
        return not _goes_only_to(node, {DEQUANTIZE}, readers)
    if patch.fact().dtype == INT32:  # a bias, which only a quantized layer takes
        layers = readers[node.outputs[0]]
        return not all(_goes_only_to(layer, _END_LAYERS, readers) for layer in layers)
    producer = node.scope.producer(node.input(0))
    return producer is not None and producer.op not in (QUANTIZE, "Constant")


def _is_lone_erf(patch: Patch, readers: Readers) -> bool:
    """In a Gelu, its input is a float that was not quantized, divided by the root of 2."""
    if patch.op != "Erf":
        return False
    scaling = _source(patch.required())
    factor = scaling.numbers(1) if scaling else None
    if not scaling or not factor or scaling.op not in ("Div", "Mul"):
        return True
    before = _source(scaling.required())
    root = 2 ** (0.5 if scaling.op == "Div" else -0.5)
    is_quantized = before is not None and before.op == DEQUANTIZE
    return is_quantized or not math.isclose(factor[0], root, rel_tol=1e-3)


def _is_padded_twice(patch: Patch, readers: Readers) -> bool:
    if patch.op != "AveragePool" or not any(patch.get("pads", ())):
        return False
    before = _source(patch.required())
    if before and before.op == "Cast":
        before = _source(before.required())
    return before is not None and before.op == "Pad"


BUGS: dict[str, Callable[[Patch, Readers], bool]] = {
    "lone_erf": _is_lone_erf,
    "padded_twice": _is_padded_twice,
    "quantized_constants": _is_quantized_constant,
    "unpaired_quantization": _is_unpaired,
}
