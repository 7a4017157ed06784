"""The copies of a model that are run."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from onnx import AttributeProto, ModelProto

from onnxfix.graph.index import Index
from onnxfix.storage.read import Stored
from onnxfix.storage.write import write

RANDOM = (
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
)


def stage(stored: Stored, path: Path, as_reference: bool) -> Path:
    """Write a copy with seeded random operators and, for the reference, without annotations."""
    model = ModelProto()
    model.CopyFrom(stored.model)
    index = Index(model, stored.weights)
    for node in index.nodes(*RANDOM):
        if "seed" not in node.attributes:  # one for all, since a repair may move or rename nodes
            node.proto.attribute.add(name="seed", type=AttributeProto.FLOAT, f=1)
    if as_reference:
        _strip_annotations(index)
    write(replace(stored, model=model), path)
    return path


def _strip_annotations(index: Index) -> None:
    for scope in index.scopes:
        del scope.proto.value_info[:]
        if scope.graph is None:
            continue
        for entry in scope.graph.output:
            if scope.producers.get(entry.name) and not scope.producers[entry.name].domain:
                entry.ClearField("type")
            elif entry.type.HasField("tensor_type"):
                entry.type.tensor_type.ClearField("shape")
        # onnxruntime makes a Loop's counter and condition after their declared shapes.
        for entry in scope.graph.input[2 if scope.owner and scope.owner.op == "Loop" else 0 :]:
            if entry.type.HasField("tensor_type") and entry.name not in scope.initializers:
                entry.type.tensor_type.ClearField("shape")
