"""onnxruntime's own operators, by family. Where its schemas are silent, its CPU kernels decide."""
