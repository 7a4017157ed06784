"""Which axes of a node's inputs and outputs belong together, in the manner of an Einsum."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from onnxfix.fixers.axes.step import Step
from onnxfix.graph.roles import REDUCTIONS
from onnxfix.shapes.ops.elementwise import BROADCASTING, UNARY

Label: TypeAlias = int | str
Labels: TypeAlias = tuple[Label | None, ...]  # for each axis; None where it is tied to no other


SUMMED = "summed"  # the inner axis of a product


@dataclass
class Signature:
    """Axes with one label have one size. Along a label that the outputs have and that is not
    `mixed`, the node treats each position on its own."""

    inputs: dict[int, Labels]  # by position; weights and settings are left out
    outputs: list[Labels]
    mixed: Collection[Label] = ()
    broadcasts: bool = False  # an input of size 1 stands for any size

    def is_parallel(self, label: Label | None) -> bool:
        is_kept = all(label in labels for labels in self.outputs)
        return label is not None and is_kept and label not in self.mixed


Signer: TypeAlias = Callable[[Step], Signature | None]
SIGNERS: dict[str, Signer] = {}
BROADCASTS = {*BROADCASTING.split(), "PRelu"}
RECURRENT = {"LSTM", "GRU", "RNN"}
ELEMENTWISE = {
    *UNARY.split(),
    *"Bernoulli Cast CastLike Clip Dropout Identity RandomNormalLike RandomUniformLike".split(),
}


def signature_of(step: Step) -> Signature | None:
    signer = SIGNERS.get(step.node.op)
    return signer(step) if signer else None


def signs(ops: Iterable[str]) -> Callable[[Signer], Signer]:
    def register(signer: Signer) -> Signer:
        SIGNERS.update(dict.fromkeys(ops, signer))
        return signer

    return register


def from_end(rank: int) -> Labels:
    return tuple(range(-rank, 0))


def without(rank: int, axes: Iterable[int]) -> Labels:
    """A label for each axis but these."""
    untied = {axis % rank for axis in axes}
    return tuple(None if axis in untied else axis for axis in range(rank))


def alike(step: Step, labels: Labels, positions: Iterable[int] = (0,)) -> Signature:
    """These inputs and all outputs have the same axes."""
    return Signature(dict.fromkeys(positions, labels), [labels] * len(step.was))


def broadcast(step: Step, positions: Iterable[int]) -> Signature:
    inputs = {at: from_end(step.rank(at)) for at in positions if step.node.input(at)}
    return Signature(inputs, [max(inputs.values(), key=len)] * len(step.was), broadcasts=True)


@signs(ELEMENTWISE)
def elementwise(step: Step) -> Signature:
    return alike(step, without(step.rank(), ()))


@signs(BROADCASTS)
def broadcasting(step: Step) -> Signature | None:
    if "broadcast" in step.node.attributes:  # before opset 7 it was not from the end
        return None
    return broadcast(step, range(len(step.old)))


@signs(["Expand"])
def expand(step: Step) -> Signature:
    return Signature({0: from_end(step.rank())}, [from_end(len(step.result))], broadcasts=True)


@signs(["Softmax", "LogSoftmax", "Hardmax", "LpNormalization", "CumSum", "CumProd", "Trilu"])
def mixing(step: Step) -> Signature:
    node, rank = step.node, step.rank()
    mixed: Sequence[int]
    if node.op == "Trilu":
        mixed = [-2, -1]
    elif node.op.startswith("Cum"):
        mixed = step.setting(1, "axis")
    elif node.op.endswith("max") and node.version < 13:
        mixed = range(node.get("axis", 1) % rank, rank)
    else:
        mixed = [node.get("axis", -1)]
    labels = without(rank, ())
    return Signature({0: labels}, [labels], {axis % rank for axis in mixed})


def reduced_axes(step: Step) -> list[int]:
    node, rank = step.node, step.rank()
    axes = [node.get("axis", 0)] if node.op.startswith("Arg") else step.setting(1, "axes")
    if not axes and not node.get("noop_with_empty_axes"):
        return list(range(rank))
    return [axis % rank for axis in axes]


@signs([*REDUCTIONS, "ArgMax", "ArgMin"])
def reduction(step: Step) -> Signature:
    labels = without(step.rank(), reduced_axes(step))
    kept = tuple(label for label in labels if label is not None)
    return Signature({0: labels}, [labels if step.node.get("keepdims", 1) else kept])


@signs(["Transpose"])
def transpose(step: Step) -> Signature:
    labels = without(step.rank(), ())
    return Signature({0: labels}, [tuple(step.node.get("perm") or labels[::-1])])


@signs(["Squeeze"])
def squeeze(step: Step) -> Signature:
    ones = [axis for axis, dim in enumerate(step.shape()) if dim == 1]
    labels = without(step.rank(), step.setting(1, "axes") or ones)
    return Signature({0: labels}, [tuple(label for label in labels if label is not None)])


@signs(["Unsqueeze", "OneHot"])
def unsqueeze(step: Step) -> Signature:
    added = [step.node.get("axis", -1)] if step.node.op == "OneHot" else step.setting(1, "axes")
    labels = without(len(step.result), added)
    return Signature({0: tuple(label for label in labels if label is not None)}, [labels])


@signs(["Concat", "GatherElements", "ScatterElements", "Scatter"])
def joined(step: Step) -> Signature:
    axis, rank = step.node.get("axis", 0), step.rank()
    signature = alike(step, without(rank, [axis]), range(len(step.old)))
    if step.node.op != "Concat":
        picked = tuple("picked" if label is None else label for label in signature.inputs[0])
        signature.inputs |= dict.fromkeys(range(1, len(step.old)), picked)
        if step.node.op == "GatherElements":
            signature.outputs = [picked]
    return signature


@signs(["Split", "TopK"])
def cut(step: Step) -> Signature:
    axis = step.node.get("axis", -1 if step.node.op == "TopK" else 0)
    return alike(step, without(step.rank(), [axis]))


@signs(["Slice"])
def slice_(step: Step) -> Signature:
    shape = step.shape()
    cuts = step.cuts()
    changed = [c.axis for c in cuts if c.stride != 1 or shape[c.axis] != step.result[c.axis]]
    return alike(step, without(len(shape), changed))


@signs(["Pad"])
def pad(step: Step) -> Signature:
    changed = [axis for axis, pads in step.pads().items() if pads != (0, 0)]
    return alike(step, without(step.rank(), changed))


@signs(["Tile", "Resize", "Upsample"])
def scaled(step: Step) -> Signature | None:
    node, shape = step.node, step.shape()
    if node.get("coordinate_transformation_mode") == b"tf_crop_and_resize":
        return None
    changed = {axis for axis, dim in enumerate(shape) if dim != step.result[axis]}
    axes = node.get("axes") or range(len(shape))
    factors = (step.old[1].value or ()) if node.op == "Tile" else step.scales
    changed.update(axis for axis, factor in zip(axes, factors, strict=False) if factor != 1)
    return alike(step, without(len(shape), changed))


@signs(["Gather"])
def gather(step: Step) -> Signature:
    axis = step.node.get("axis", 0) % step.rank()
    data, indices = without(step.rank(), [axis]), from_end(step.rank(1))
    return Signature({0: data, 1: indices}, [(*data[:axis], *indices, *data[axis + 1 :])])


@signs(["GatherND", "ScatterND"])
def by_coordinates(step: Step) -> Signature | None:
    depth, shared = step.shape(1)[-1], step.node.get("batch_dims", 0)
    if not isinstance(depth, int):
        return None
    data = without(step.rank(), range(shared, shared + depth))
    listed = (*data[:shared], *from_end(step.rank(1) - 1 - shared))
    picked = (*listed, *data[shared + depth :])
    if step.node.op == "GatherND":
        return Signature({0: data, 1: (*listed, None)}, [picked])
    return Signature({0: data, 1: (*listed, None), 2: picked}, [data])


@signs(["ReverseSequence"])
def reverse_sequence(step: Step) -> Signature:
    labels = without(step.rank(), ())
    lengths = (step.node.get("batch_axis", 1),)
    return Signature({0: labels, 1: lengths}, [labels], [step.node.get("time_axis", 0)])
