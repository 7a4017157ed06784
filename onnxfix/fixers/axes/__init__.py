"""Following the batch axis through a graph that was exported for one batch size."""

from onnxfix.fixers.axes import dynamic_batch

RULES = (dynamic_batch.dynamic_batch, dynamic_batch.hard_coded_batch)
