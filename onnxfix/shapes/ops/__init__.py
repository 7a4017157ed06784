"""Shape rules by family of operators. Importing a family registers its rules."""

from onnxfix.shapes.ops import (  # noqa: F401
    attention,
    blocked,
    contrib,
    elementwise,
    generators,
    indexing,
    layers,
    layout,
    ml,
    products,
    quantized,
    reshaping,
    sequences,
    slicing,
    windows,
)
