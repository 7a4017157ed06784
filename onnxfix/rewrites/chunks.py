"""The legal form of a Split in each opset."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from onnxfix.graph.index import Node
from onnxfix.graph.patch import MisfitError, Patch, Value
from onnxfix.shapes.algebra import exact_quotient
from onnxfix.shapes.ops.layout import chunk_sizes


@dataclass(slots=True)
class Split:
    """A Split as a patch has it."""

    patch: Patch
    count: int
    axis: int | None  # None where a function's attribute gives it
    length: int | None  # of the axis, where that is a proven number
    divides: bool  # evenly, in every run
    has_sizes: bool
    sizes: list[int] | None

    @classmethod
    def of(cls, patch: Patch) -> Split:
        axis, x, count = patch.get("axis", 0), patch.fact(), len(patch.outputs)
        axis = axis if type(axis) is int else None
        dim = x.dim(axis)
        if dim is not None and axis is not None:
            axis %= len(x.shape or ())
        sizes = patch.numbers(1) if patch.input(1) else patch.get("split")
        is_list = isinstance(sizes, list) and all(type(size) is int for size in sizes)
        length = dim if isinstance(dim, int) else None
        if length is not None:
            divides = count > 0 and length % count == 0
        else:
            divides = count == 1 or (dim is not None and exact_quotient(dim, count) is not None)
        has_sizes = bool(patch.input(1)) or "split" in patch.attributes
        return cls(patch, count, axis, length, divides, has_sizes, sizes if is_list else None)

    @property
    def node(self) -> Node:
        assert self.patch.node is not None
        return self.patch.node

    @property
    def where(self) -> str:
        return f"axis {self.axis}" + ("" if self.length is None else f" of length {self.length}")

    def by_rule(self, length: int) -> list[int]:
        return chunk_sizes(length, self.count)  # type: ignore[return-value]

    def set_sizes(self, sizes: list[int]) -> None:
        self.sizes, self.has_sizes = sizes, True
        self._put(self.patch.builder.const(sizes))

    def compute_sizes(self, known: list[int] | None = None) -> None:
        """In the graph: by the rule of `num_outputs`, or as `known` with the rest for its -1."""
        if self.patch.version < 13 or self.axis is None:
            cause = "set by the caller" if self.axis is None else "dynamic; pin it with --dim"
            raise MisfitError(f"the sizes cannot be listed, as its axis is {cause}")
        op, count = self.patch.builder, self.count
        length = op.size(self.patch.required(), self.axis)
        if known:
            sizes = [length - (sum(known) + 1) if size == -1 else size for size in known]
        else:
            chunk = (length + (count - 1)) // count
            sizes = [chunk] * (count - 1) + [length - chunk * (count - 1)]
        self.sizes, self.has_sizes = None, True
        self._put(op.vector(*sizes))

    def use_num_outputs(self) -> None:
        self._clear()
        self.patch.attributes["num_outputs"] = self.count

    def _put(self, sizes: Value) -> None:
        self._clear()
        if self.patch.version >= 13:
            self.patch.set_input(1, sizes)
        else:
            self.patch.attributes["split"] = self.sizes

    def _clear(self) -> None:
        del self.patch.inputs[1:]
        for name in ("split", "num_outputs"):
            self.patch.attributes.pop(name, None)

    def details(self) -> dict[str, Any]:
        sizes = self.sizes
        if not self.has_sizes and self.length is not None and self.count:
            sizes = self.by_rule(self.length)
        if sizes is None:
            return {"axis": self.axis}
        return {"axis": self.axis, "sizes": sizes, "boundaries": list(accumulate(sizes[:-1]))}


def split_form(patch: Patch) -> list[str]:
    """What is particular to Split; the sizes move between attribute and input like any value."""
    steps = []
    while len(patch.inputs) > 1 and not patch.inputs[-1]:
        patch.inputs.pop()
        steps.append("drop the blank input")
    if patch.get("split") == []:
        del patch.attributes["split"]
        steps.append("drop the empty list of sizes")
    split = Split.of(patch)
    if not split.count or not patch.input(0):
        raise MisfitError("it has no input or no output")
    asked = patch.get("num_outputs", split.count)
    if asked is not None and asked != split.count:
        raise MisfitError(f"num_outputs is {asked}, but it has {split.count} outputs")
    return steps + (_with_sizes(split) if split.has_sizes else _without_sizes(split))


def _with_sizes(split: Split) -> list[str]:
    sizes, patch = split.sizes, split.patch
    is_counted = "num_outputs" in patch.attributes
    if sizes is None:
        if is_counted:
            raise MisfitError("it has both num_outputs and sizes, which may disagree")
        return []
    if patch.get("split", sizes) != sizes:
        raise MisfitError(f"the attribute has the sizes {patch.get('split')} and the input {sizes}")
    if len(sizes) != split.count:
        raise MisfitError(f"it has {split.count} outputs, but the sizes {sizes}")
    is_open = [size for size in sizes if size < 0] == [-1]
    if is_open and split.length is None and not is_counted:
        split.compute_sizes(sizes)
        return [f"compute the -1 of {sizes} from {split.where}"]
    steps = []
    if is_open and split.length is not None and (rest := split.length - sum(sizes) - 1) >= 0:
        sizes = [rest if size == -1 else size for size in sizes]
        split.set_sizes(sizes)
        steps.append(f"fill in the -1, which gives the sizes {sizes}")
    if min(sizes) < 0 or split.length not in (None, sum(sizes)):
        raise MisfitError(
            f"the sizes {sizes} add up to {sum(sizes)} and do not cover {split.where}"
        )
    return steps + (_drop_count(split, sizes) if is_counted else [])


def _drop_count(split: Split, sizes: list[int]) -> list[str]:
    if sizes != (implied := split.by_rule(sum(sizes))):
        raise MisfitError(
            f"on {split.where}, num_outputs={split.count} means {implied}, not {sizes}"
        )
    split.patch.attributes.pop("num_outputs", None)
    return [f"drop num_outputs, which agrees with the sizes {sizes}"]


def _without_sizes(split: Split) -> list[str]:
    patch, count = split.patch, split.count
    counted = "num_outputs" in patch.attributes
    sizes = None if split.length is None else split.by_rule(split.length)
    if sizes and sizes[-1] < 0:
        raise MisfitError(
            f"{split.where} does not split in {count}: chunks of {sizes[0]} leave {sizes[-1]} for"
            " the last; give explicit sizes"
        )
    if patch.version >= 18:
        if counted:
            return []
        split.use_num_outputs()
        return [f"add num_outputs={count}"]
    if not counted:
        if sizes and not split.divides:
            raise MisfitError(f"{split.where} does not divide into {count} equal parts; give sizes")
        return []
    if sizes:
        split.set_sizes(sizes)
        return [f"replace num_outputs={count} by the sizes {sizes}"]
    if split.divides:
        del patch.attributes["num_outputs"]
        return [f"drop num_outputs={count}, as {split.where} divides evenly"]
    split.compute_sizes()
    return [f"replace num_outputs={count} by sizes computed from {split.where}"]
