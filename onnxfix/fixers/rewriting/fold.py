"""`--fold` and `--input-value`."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper, numpy_helper

from onnxfix.errors import UsageError
from onnxfix.findings import names_text, shape_text
from onnxfix.fixers.folds import leave_ir_3, next_fold
from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.dtypes import INTEGERS, NUMPY, dtype_text
from onnxfix.graph.editor import Editor
from onnxfix.graph.types import Declared, declared


@rule("fold", "note", repeats=True, requested=True)
def fold(context: Context) -> Faults:
    """`--fold` makes a constant of what follows from constants and proven sizes.

    That takes in Shape and Size, masks, position ids, Resize scales, TopK's K and an If that is
    decided. Constant nodes become initializers, and what is then dead goes. Random operators and
    DequantizeLinear stay, and nothing is fused.
    """
    if context.options.fold and (fault := next_fold(context)):
        yield fault


@rule("input-value", "note", requested=True)
def input_value(context: Context) -> Faults:
    """`--input-value` turns an input into a constant.

    The input leaves the model's inputs. One number fills an input whose sizes are all numbers. With
    `--fold`, an If on it gives way to its branch, as in a merged decoder.
    """
    entries = {entry.name: entry for entry in context.model.graph.input}
    for name, value in context.options.input_values.items():
        if name not in entries:
            known = names_text(context.index.feeds, 20)
            raise UsageError(f"--input-value: there is no input '{name}'; the inputs are {known}")
        try:
            tensor = numpy_helper.from_array(_as_array(value, declared(entries[name].type)), name)
        except (ValueError, TypeError, OverflowError) as error:
            raise UsageError(f"--input-value: '{name}' cannot be {value!r:.60}: {error}") from error
        message = f"make it the constant {value!r:.60}"
        yield Fault(f"input '{name}'", message, partial(_freeze, entries[name], tensor))


def _as_array(value: Any, kind: Declared) -> Any:
    given = np.asarray(value)
    if kind.wrap or not kind.dtype or given.dtype.kind not in "biuf":
        raise TypeError(f"it is declared as {kind}")
    if kind.dtype not in NUMPY and kind.dtype != TensorProto.BFLOAT16:
        raise TypeError(f"it is of the type {dtype_text(kind.dtype)}")
    with np.errstate(all="ignore"):
        array = given.astype(helper.tensor_dtype_to_np_dtype(kind.dtype))
    is_whole = kind.dtype in INTEGERS or kind.dtype == TensorProto.BOOL
    is_held = (
        np.array_equal(array, given) if is_whole else np.all(np.isinf(array) == np.isinf(given))
    )
    if not is_held:
        raise ValueError(f"{dtype_text(kind.dtype)} does not hold that")
    if not kind.dims:
        return array
    if array.ndim == 0 and all(isinstance(dim, int) for dim in kind.dims):
        return np.full(kind.dims, array)
    pairs = zip(kind.dims, array.shape, strict=False)
    if array.ndim != len(kind.dims) or any(type(dim) is int and dim != size for dim, size in pairs):
        raise ValueError(f"its shape is {shape_text(kind.dims)}; give a list of that shape")
    return array


def _freeze(entry: ValueInfoProto, tensor: TensorProto, editor: Editor) -> None:
    main = editor.index.main
    editor.drop(main, "input", entry)
    if entry.name in main.initializers:
        editor.drop(main, "initializer", main.initializers[entry.name])
    if editor.index.model.ir_version < 4:
        leave_ir_3(editor)
    editor.open(main.graph).initializer.append(tensor)
