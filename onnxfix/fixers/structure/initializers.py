"""Initializers and other stored tensors."""

from collections import defaultdict
from functools import partial

from onnx import TensorProto

from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.editor import Editor
from onnxfix.graph.index import Scope
from onnxfix.graph.roles import SETTINGS
from onnxfix.graph.tensors import is_large


@rule("duplicate-initializer", "error")
def duplicate_initializer(context: Context) -> Faults:
    """Several initializers have the same name.

    Identical ones are merged. Where they differ, only the exporter knows which is meant, and
    `--unsafe-fixes` keeps the last, as onnxruntime does.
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
                message = "it is stored more than once, with different contents; keep the last"
                earlier = [first, *others[:-1]]
                yield Fault(location, message, partial(_drop_copies, scope, earlier), unsafe=True)
            elif others:
                message = f"it is stored {len(others) + 1} times, all equal; keep one"
                yield Fault(location, message, partial(_drop_copies, scope, others))


def _drop_copies(scope: Scope, copies: list[TensorProto], editor: Editor) -> None:
    for tensor in copies:
        editor.drop(scope, "initializer", tensor)


@rule("initializer-input", "warning")
def initializer_input(context: Context) -> Faults:
    """An initializer is also listed as an input.

    From IR 4 a caller may override it, so runtimes cannot treat it as a constant, and onnxruntime
    warns. `--unsafe-fixes` takes it out of the inputs, which ends the option to override it.
    """
    main = context.index.main
    for entry in context.model.graph.input:
        is_overridable = entry.name in main.initializers and context.model.ir_version >= 4
        if is_overridable and entry.name not in context.options.input_values:
            message = "it is an initializer too, so it is no constant; take it out of the inputs"
            yield Fault(
                f"input '{entry.name}'",
                message,
                partial(Editor.drop, scope=main, field="input", item=entry),
                unsafe=True,
            )


@rule("unused-initializer", "note")
def unused_initializer(context: Context) -> Faults:
    """Nothing reads an initializer.

    onnxruntime drops it with a warning. `--unsafe-fixes` removes it; by default it stays, since
    some tools store settings this way.
    """
    for scope in context.index.scopes:
        unread = {*scope.initializers, *scope.sparse} - scope.input_names
        unread.difference_update(name for node in scope.nodes for name in node.inputs)
        for name in sorted(unread):
            if not context.index.uses[scope, name]:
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
    if not weights.has_data_files:
        return
    for node in context.index.nodes(*SETTINGS):
        for name in filter(None, map(node.input, SETTINGS[node.op])):
            home = node.scope.home(name)
            tensor = home.initializers.get(name, home.constant(name)) if home else None
            if (home, name) in seen or not (tensor and weights.is_outside(tensor)):
                continue
            seen.add((home, name))
            if not is_large(tensor.data_type, tensor.dims) and (whole := weights.load(tensor)):
                message = (
                    f"{node.label} needs its value, but it is external; move it into the model"
                )
                yield Fault(f"constant '{name}'", message, partial(_inline, tensor, whole.raw_data))


def _inline(tensor: TensorProto, data: bytes, editor: Editor) -> None:
    editor.open(tensor).ClearField("external_data")
    tensor.ClearField("data_location")
    tensor.raw_data = data
