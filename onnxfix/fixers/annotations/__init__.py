"""What the model declares about its outputs and inner values."""

from onnxfix.fixers.annotations import (
    annotate,
    dims,
    entries,
    shape_rank,
    stale,
    types,
    unproven,
)

RULES = (
    types.stale_type,
    shape_rank.shape_rank,
    unproven.unproven_size,
    stale.stale_shape,
    dims.dynamic_dim,
    entries.duplicate_annotation,
    entries.missing_shape,
    annotate.annotate,
    shape_rank.any_rank_input,
)
