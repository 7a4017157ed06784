"""Find the other files that a model names, and refuse what it may not read."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from onnx import AttributeProto, ModelProto, TensorProto

from onnxfix.errors import ModelError
from onnxfix.graph.tensors import all_bodies, all_tensors, byte_size, is_external, payload_flaw
from onnxfix.graph.weights import Weights
from onnxfix.storage.payloads import EXTERNAL_DATA, InFile
from onnxfix.storage.source import Range, Source

CONTEXT_KEY = "ep_cache_context"


class Companions:
    """The files that belong to one model file."""

    def __init__(self, model_path: Path) -> None:
        self.model_path = model_path
        self.data: dict[str, Source] = {}  # external data, by location
        self.contexts: dict[str, Source] = {}  # what EPContext nodes name, by location
        self.respelled: dict[str, str] = {}  # locations that had Windows' backslashes

    @property
    def files(self) -> list[Source]:
        return [*self.data.values(), *self.contexts.values()]

    def hold_data(self, model: ModelProto, weights: Weights) -> None:
        """Turn the external tensors into stubs."""
        for tensor in all_tensors(model):
            if is_external(tensor) and not weights.payload(tensor):
                self._hold(tensor, weights)
        weights.has_data_files = bool(self.data)

    def _hold(self, tensor: TensorProto, weights: Weights) -> None:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        written = os.fsdecode(entries.get("location", ""))
        location = self._spelling(written)
        if location not in self.data:
            self.data[location] = self._find(location, f"the data of tensor '{tensor.name}'")
        original = TensorProto(external_data=tensor.external_data, data_location="EXTERNAL")
        for entry in original.external_data:
            if entry.key == "location" and location != written:
                entry.value = location
        data = _range(self.data[location], tensor, entries)
        fields = [(EXTERNAL_DATA, original.SerializeToString())]
        weights.hold(tensor, InFile([*fields], data, is_outside=True))
        if flaw := payload_flaw(tensor, "raw_data", data.length):
            weights.flaws[str(tensor.name)] = flaw

    def find_contexts(self, model: ModelProto) -> None:
        for attribute in context_attributes(model):
            location = self._spelling(os.fsdecode(attribute.s))
            attribute.s = os.fsencode(location)
            self.contexts[location] = self._find(location, "the code of an EPContext node")

    def _spelling(self, location: str) -> str:
        """Slashes work everywhere. But outside Windows, a backslash may be part of a name."""
        if "\\" not in location or os.path.exists(self.model_path.parent / location):
            return location
        return self.respelled.setdefault(location, location.replace("\\", "/"))

    def _find(self, location: str, what: str) -> Source:
        if not location or "\0" in location:
            raise ModelError(f"{what} is external but names no data file; export it again")
        path = self.model_path.parent / location
        # In the Hugging Face cache the model and its data are both links into one folder of blobs.
        homes = {self.model_path.parent.resolve(), self.model_path.resolve().parent}
        written = PureWindowsPath(os.path.normpath(location))  # which takes both kinds of slash
        real = Path(os.path.realpath(path))
        if written.anchor or ".." in written.parts or not any(map(real.is_relative_to, homes)):
            raise ModelError(
                f"'{location}', with {what}, lies outside the model's folder, so it is not read;"
                " save the model with its data beside it"
            )
        if not path.is_file():
            raise ModelError(
                f"the file '{location}', with {what}, is missing; put it beside the model"
            )
        source = Source(path, path.stat())
        source.open().close()
        return source


def context_attributes(model: ModelProto) -> Iterator[AttributeProto]:
    """Those that name a file: onnxruntime keeps a compiled graph there unless it is embedded."""
    nodes = (node for body in all_bodies(model) for node in body.node)
    for node in nodes:
        if (node.op_type, node.domain) == ("EPContext", "com.microsoft"):
            flags = {"embed_mode": 1, "main_context": 1} | {a.name: a.i for a in node.attribute}
            if flags["main_context"] and not flags["embed_mode"]:
                yield from (a for a in node.attribute if a.name == CONTEXT_KEY and a.s)


def _range(file: Source, tensor: TensorProto, entries: dict[str, str]) -> Range:
    for key in ("offset", "length"):
        text = entries.get(key, "0")
        if not (text.isascii() and text.isdigit() and len(text) < 20):
            raise ModelError(f"tensor '{tensor.name}' has the external data {key} '{text}'")
    offset, needed = int(entries.get("offset", 0)), byte_size(tensor)
    # Like onnxruntime, take a length that is missing or 0 from the shape.
    length = int(entries.get("length", 0)) or (file.size - offset if needed is None else needed)
    if offset + max(length, 0) > file.size:
        raise ModelError(
            f"the external data file '{file.path.name}' is too short (cut off): tensor"
            f" '{tensor.name}' ends at byte {offset + length:,} of {file.size:,};"
            " download or copy it again"
        )
    return Range(file, offset, length)
