"""What the model declares about its outputs and inner values."""

from onnxfix.fixers.annotations import dims, entries, shape_rank, stale

RULES = (
    shape_rank.shape_rank,
    stale.stale_type,
    stale.stale_shape,
    dims.dynamic_dim,
    entries.duplicate_annotation,
    entries.missing_shape,
    entries.annotate,
    shape_rank.any_rank_input,
)
