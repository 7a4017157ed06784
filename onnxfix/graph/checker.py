"""onnx's full checker, on a model without weights."""

from onnx import ModelProto, checker, shape_inference

from onnxfix.graph.types import declared

_REFUSALS = (checker.ValidationError, shape_inference.InferenceError, RuntimeError, ValueError)


def find_refusal(model: ModelProto) -> str | None:
    """Why the checker refuses the model, apart from inputs and outputs that have no shape."""
    shapeless = [
        entry.type.tensor_type
        for entry in (*model.graph.input, *model.graph.output)
        if entry.type.HasField("tensor_type") and declared(entry.type).dims is None
    ]
    serialized = stand_in = model.SerializeToString()
    if shapeless:
        for tensor in shapeless:
            tensor.shape.SetInParent()
        stand_in = model.SerializeToString()
        for tensor in shapeless:
            tensor.ClearField("shape")
    try:
        checker.check_model(stand_in, full_check=not shapeless)
        if shapeless:
            shape_inference.infer_shapes(serialized, check_type=True, strict_mode=True)
    except (*_REFUSALS, IndexError) as error:
        # After the first faulty node, the lines are about what follows from it.
        first, *_ = str(error).strip().split("\n(op_type:")
        return " ".join(first.split())[:500]
    return None
