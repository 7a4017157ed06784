"""Find the external data that a model refers to, and refuse what it may not read."""

import os
from pathlib import Path, PureWindowsPath

from onnx import ModelProto, TensorProto

from onnxfix.errors import ModelError
from onnxfix.graph.tensors import all_tensors, byte_size, is_external, payload_flaw
from onnxfix.storage.payloads import FileWeights, Held
from onnxfix.storage.source import Range, Source


def hold_external_data(model: ModelProto, path: Path, weights: FileWeights) -> list[Source]:
    """Turn the external tensors into stubs. Returns the files that they use."""
    files: dict[str, Source] = {}
    for tensor in all_tensors(model):
        if not is_external(tensor) or weights.of(tensor):
            continue
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = os.fsdecode(entries.get("location", ""))
        if location not in files:
            files[location] = _data_file(path, location, tensor.name)
        original = TensorProto(external_data=tensor.external_data, data_location="EXTERNAL")
        data = _range(files[location], tensor, entries)
        weights.hold(tensor, Held([(13, original.SerializeToString())], data, external=True))
        if flaw := payload_flaw(tensor, "raw_data", data.length):
            weights.flaws[str(tensor.name)] = flaw
    weights.has_data_files = bool(files)
    return list(files.values())


def _data_file(model_path: Path, location: str, tensor: str) -> Source:
    if not location or "\0" in location:
        raise ModelError(f"tensor '{tensor}' is external but names no data file; export it again")
    path = model_path.parent / location
    # In the Hugging Face cache the model and its data are both links into one folder of blobs.
    homes = {model_path.parent.resolve(), model_path.resolve().parent}
    written = PureWindowsPath(os.path.normpath(location))  # which takes both kinds of slash
    real = Path(os.path.realpath(path))
    if written.anchor or ".." in written.parts or not any(map(real.is_relative_to, homes)):
        raise ModelError(
            f"the external data '{location}' of tensor '{tensor}' lies outside the model's folder,"
            " so it is not read; save the model with its data beside it"
        )
    if not path.is_file():
        raise ModelError(f"the external data file '{location}' is missing; put it beside the model")
    source = Source(path, path.stat())
    source.open().close()
    return source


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
