"""Initializers and other stored tensors."""

from collections import defaultdict
from functools import partial

from onnx import TensorProto

from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.edits import Editor, remove
from onnxfix.graph.index import Scope
from onnxfix.graph.tensors import is_large

# The inputs, by position, whose values onnx's inference reads.
_READ_BY_INFERENCE = {
    **dict.fromkeys(("ConstantOfShape", "Range", "HannWindow", "HammingWindow"), range(3)),
    **dict.fromkeys(("BlackmanWindow", "MelWeightMatrix"), range(2)),
    **dict.fromkeys(("Slice", "Resize", "Upsample", "DFT", "Col2Im"), range(1, 5)),
    **dict.fromkeys(("Pad", "STFT"), (1, 3)),
    **dict.fromkeys(
        """Reshape Expand Tile Split SplitToSequence Squeeze Unsqueeze TopK OneHot AffineGrid
        CenterCropPad ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
        ReduceProd ReduceSum ReduceSumSquare""".split(),
        (1,),
    ),
}


@rule("duplicate-initializer", "error", "index")
def duplicate_initializer(context: Context) -> Faults:
    """Several initializers have the same name.

    Identical ones are merged. Where they differ, only the exporter knows which is meant.
    """
    for scope in context.index.scopes:
        if scope.graph is None or not scope.ambiguous:
            continue
        groups = defaultdict(list)
        for tensor in scope.graph.initializer:
            groups[tensor.name].append(tensor)
        for name, (first, *others) in groups.items():
            location = f"initializer '{name}'{scope.where}"
            if not all(context.index.weights.equal(first, other) for other in others):
                yield Fault(location, "it is stored more than once, with different contents")
            elif others:
                message = f"it is stored {len(others) + 1} times, all equal; keep one"
                yield Fault(location, message, partial(_drop_copies, scope, others))


def _drop_copies(scope: Scope, copies: list[TensorProto], editor: Editor) -> None:
    assert scope.graph is not None
    unwanted = set(map(id, copies))
    remove(scope.graph.initializer, lambda tensor: id(tensor) in unwanted)


@rule("initializer-input", "warning", "index")
def initializer_input(context: Context) -> Faults:
    """An initializer is also listed as an input.

    From IR 4 a caller may override it, so runtimes cannot treat it as a constant, and onnxruntime
    warns. `--unsafe-fixes` takes it out of the inputs, which ends the option to override it.
    """
    main = context.index.main
    for name in main.inputs if context.model.ir_version >= 4 else ():
        if name in main.initializers:
            message = "it is an initializer too, so it is no constant; take it out of the inputs"
            yield Fault(
                f"input '{name}'", message, partial(Editor.drop_input, name=name), unsafe=True
            )


@rule("unused-initializer", "note", "claims")
def unused_initializer(context: Context) -> Faults:
    """Nothing reads an initializer.

    onnxruntime drops it with a warning. `--unsafe-fixes` removes it; by default it stays, since
    some tools store settings this way.
    """
    for scope in context.index.scopes:
        for name in (*scope.initializers, *scope.sparse):
            if not context.index.uses[scope, name] and name not in scope.input_names:
                yield Fault(
                    f"initializer '{name}'{scope.where}",
                    "nothing reads it; remove it",
                    partial(Editor.release, scope=scope, names=[name]),
                    unsafe=True,
                )


@rule("external-constant", "error")
def external_constant(context: Context) -> Faults:
    """A small constant that gives a shape is stored as external data.

    Saving with `size_threshold=0` does this. Shape inference cannot read it there, so the full
    checker refuses the model. The constant moves into the model file; weights stay outside.
    """
    weights, seen = context.index.weights, set()
    for node in context.index.nodes(*_READ_BY_INFERENCE) if weights.has_data_files else ():
        for name in filter(None, map(node.input, _READ_BY_INFERENCE[node.op])):
            home = node.scope.home(name)
            tensor = home and home.initializers.get(name, node.scope.constant(name))
            if (home, name) in seen or not (tensor and weights.is_outside(tensor)):
                continue
            seen.add((home, name))
            if not is_large(tensor.data_type, tensor.dims) and (whole := weights.load(tensor)):
                message = (
                    f"{node.label} needs its value, but it is external; move it into the model"
                )
                yield Fault(f"constant '{name}'", message, partial(_inline, tensor, whole.raw_data))


def _inline(tensor: TensorProto, data: bytes, editor: Editor) -> None:
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
    tensor.raw_data = data


@rule("tensor-data", "error", requested=True)
def tensor_data(context: Context) -> Faults:
    """A weight holds more or fewer bytes than its shape and type need.

    The model is damaged, and has to be exported again.
    """
    for name, flaw in context.index.weights.flaws.items():
        yield Fault(f"tensor '{name}'", f"{flaw}; export the model again")
