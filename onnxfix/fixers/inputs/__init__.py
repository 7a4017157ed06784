"""The declarations of the model's inputs."""

from onnxfix.fixers.inputs import dims, entries, pools, shapes

RULES = (
    entries.duplicate_input,
    entries.initializer_shape,
    shapes.input_shape,
    dims.input_dim,
    shapes.dim,
    pools.pool_size,
)
