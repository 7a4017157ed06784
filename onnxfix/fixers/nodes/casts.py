"""Casts that a conversion to float16 left behind."""

from __future__ import annotations

from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.fixers.ties import stray_casts
from onnxfix.graph.dtypes import dtype_text


@rule("float16-cast", "error")
def float16_cast(context: Context) -> Faults:
    """A Cast gives one float type where its readers demand another.

    Converters to float16 change the weights and annotations and can miss a Cast. `--unsafe-fixes`
    changes the Cast, if all else that meets its result, however far downstream, has one other
    float type.
    """
    for cast, dtype, _ in context.derived(stray_casts):
        patch = context.builder.patch(cast)
        patch.attributes["to"] = dtype
        old, new = dtype_text(cast.get("to")), dtype_text(dtype)
        message = f"it gives {old} where its readers need {new}; cast to {new}"
        yield Fault(cast, message, patch, unsafe=True)
