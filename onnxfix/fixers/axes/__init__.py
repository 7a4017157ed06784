"""Freeing axes of a model that was exported for fixed sizes."""

from onnxfix.fixers.axes import hard_coded, rules

RULES = (rules.free_axis, rules.dynamic_batch, hard_coded.hard_coded_batch)
