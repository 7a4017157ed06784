"""The declarations of the model's inputs."""

from onnxfix.fixers.inputs import dims, shapes

RULES = (shapes.input_shape, dims.input_dim, shapes.dim)
