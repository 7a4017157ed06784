"""A model's inputs and outputs, as the user sees them."""

from dataclasses import replace

from onnx import ModelProto

from onnxfix.errors import UsageError
from onnxfix.findings import names_text
from onnxfix.graph.types import declared
from onnxfix.options import Options


def interface(model: ModelProto) -> dict[str, str]:
    sides = {"input": model.graph.input, "output": model.graph.output}
    return {
        f"{side} {entry.name}": str(declared(entry.type))
        for side, entries in sides.items()
        for entry in entries
    }


def interface_changes(before: dict[str, str], model: ModelProto) -> list[tuple[str, str, str]]:
    after = interface(model)
    rows = [(what, before.get(what, "none"), after.get(what, "none")) for what in before | after]
    return [(what, old, new) for what, old, new in rows if old != new]


def with_input_named(options: Options, model: ModelProto) -> Options:
    """A shape that was given without a name is that of the only input."""
    if "" not in options.input_shapes:
        return options
    weights = {tensor.name for tensor in model.graph.initializer}
    names = [entry.name for entry in model.graph.input if entry.name not in weights]
    if len(names) != 1 or len(options.input_shapes) != 1:
        raise UsageError(
            f"--input-shape needs a name, as in x=1,3; the inputs are {names_text(names, 20)}"
        )
    return replace(options, input_shapes={names[0]: options.input_shapes[""]})
