"""Where the exports go: NAME.onnx, with two sets of inputs as NAME.0.npz and NAME.1.npz."""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

FOLDER = Path(sys.argv[1])
MODELS, BROKEN = FOLDER / "models", FOLDER / "broken"


def publish(name, model, feeds):
    """To `models` if onnxruntime runs it on both sets, and else to `broken`."""
    model = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
    names = [entry.name for entry in model.graph.input]
    feeds = [{key: feed[key] for key in names if key in feed} for feed in feeds]
    folder = MODELS
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString())
        for feed in feeds:
            session.run(None, feed)
    except Exception as error:
        print(f"onnxruntime refuses {name}: {error}"[:300])
        folder = BROKEN
    folder.mkdir(parents=True, exist_ok=True)
    for number, feed in enumerate(feeds):
        np.savez(folder / f"{name}.{number}.npz", **feed)
    onnx.save(model, folder / f"{name}.onnx")
    print(f"wrote {name}: {len(model.graph.node)} nodes", flush=True)


def published(name):
    """The path and the feeds."""
    feeds = [dict(np.load(MODELS / f"{name}.{number}.npz")) for number in (0, 1)]
    return MODELS / f"{name}.onnx", feeds
