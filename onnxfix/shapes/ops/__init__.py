"""Shape rules by family of operators. Importing a family registers its rules."""

from onnxfix.shapes.ops import contrib, elementwise, generators, indexing, layout, nn, sequences

__all__ = ["contrib", "elementwise", "generators", "indexing", "layout", "nn", "sequences"]
