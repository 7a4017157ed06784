"""A model with weights, on disk."""

import judges
import numpy as np
import onnx
from onnx import numpy_helper


def weighted_model(seed=0):
    """Needs a repair, and has weights that are large enough to stay in the file."""
    model = judges.build(
        """g (float[-1,64] x) => (float[-1,32] a, float[-1,32] b) {
            h = MatMul(x, w)  k = MatMul(h, v)  a, b = Split<axis=1>(k) }""",
        18,
    )
    rng = np.random.default_rng(seed)
    for name in "wv":
        model.graph.initializer.append(
            numpy_helper.from_array(rng.random((64, 64), np.float32), name)
        )
    return model


def save(path, seed=0, data=None, **options):
    """With `data`, the weights go to a file of that name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    external = {"save_as_external_data": True, "location": data} if data else {}
    onnx.save(weighted_model(seed), path, format="protobuf", **external, **options)
    return path


def assert_repaired(path, seed=0):
    x = judges.data(3, 64)
    w, v = map(numpy_helper.to_array, weighted_model(seed).graph.initializer)
    judges.assert_same(judges.run(path, {"x": x}), np.split(x @ w @ v, 2, axis=1), 1e-3)


def snapshot(folder):
    return {
        p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()
    }
