"""What is proven about every value: its type, its shape and, for small tensors, its elements."""

from onnxfix.shapes.facts import UNKNOWN, Conflict, Fact, Facts
from onnxfix.shapes.walk import infer

__all__ = ["UNKNOWN", "Conflict", "Fact", "Facts", "infer"]
