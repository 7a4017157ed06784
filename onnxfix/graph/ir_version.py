"""The lowest IR version that has everything a model uses."""

from collections.abc import Iterator

from onnx import FunctionProto

from onnxfix.graph.dtypes import dtype_text, first_ir_version
from onnxfix.graph.index import Index
from onnxfix.graph.types import all_entries, declared


def needed_ir_version(index: Index) -> tuple[int | None, str]:
    """The version and what needs it. None where the model has a type that our onnx lacks."""
    return max(_features(index), key=lambda feature: feature[0] or float("inf"))


def _features(index: Index) -> Iterator[tuple[int | None, str]]:
    yield 3, "an opset import"
    dtypes: set[int] = set()
    for scope in index.scopes:
        if isinstance(scope.proto, FunctionProto):
            version = 10 if scope.proto.overload else 9 if scope.proto.attribute_proto else 8
            yield version, f"function '{scope.proto.name}'"
        if not scope.input_names.issuperset(scope.initializers):
            yield 4, "an initializer that is not an input"
        if scope.sparse:
            yield 6, "a sparse initializer"
        dtypes.update(tensor.data_type for tensor in scope.initializers.values())
    for kind in {declared(entry.type) for _, entry in all_entries(index)}:
        dtypes.add(kind.dtype)
        if "optional" in kind.wrap:
            yield 8, "an optional type"
    for node in index.nodes("Constant", "ConstantOfShape"):
        if "value" in node.attributes:
            dtypes.add(node.attributes["value"].t.data_type)
    dtypes.update(
        node.attributes["to"].i for node in index.nodes("Cast") if "to" in node.attributes
    )
    for dtype in sorted(dtypes):
        yield first_ir_version(dtype), f"the type {dtype_text(dtype)}"
