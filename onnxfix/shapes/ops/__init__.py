"""Shape rules by family of operators. Importing a family registers its rules."""

from onnxfix.shapes.ops import (  # noqa: F401
    attention,
    contrib,
    elementwise,
    generators,
    indexing,
    layers,
    layout,
    ml,
    products,
    reshaping,
    sequences,
    slicing,
    windows,
)
