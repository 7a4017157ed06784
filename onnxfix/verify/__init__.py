"""Compare a repaired model with its original by running both in onnxruntime."""
