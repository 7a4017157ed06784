"""Running models in the real runtimes, for the tests, the benchmark and the generator of tables.

Results are kept in `.cache/runtimes` under the runtime's version and the hash of model and inputs.
"""

import atexit
import hashlib
import pickle
import re
import signal
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from onnxfix.targets.loaders import LOADERS

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / ".cache" / "runtimes"
OLD_ONNXRUNTIME = "onnxruntime==1.17"
TARGETS = (OLD_ONNXRUNTIME, "openvino", "tract", "qnn", "opencv", "mnn", "tvm", "iree")


def loader(target):
    return LOADERS[target.partition("==")[0]]


def version(target):
    return target.partition("==")[2] or loader(target).version()


def python(target):
    """`onnxruntime==1.17` lives in `.venv-ort117`."""
    release = target.partition("==")[2].replace(".", "")
    return ROOT / f".venv-ort{release}" / "bin" / "python" if release else sys.executable


@cache
def _worker(target):
    folder = tempfile.TemporaryDirectory()
    script = Path(__file__).with_name("runtime_worker.py")
    line = [python(target), "-P", script, target.partition("==")[0]]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(line, cwd=folder.name, bufsize=0, **pipes)
    atexit.register(folder.cleanup)
    atexit.register(process.communicate)
    return process, Path(folder.name)


def _run(target, content, names, feed):
    process, folder = _worker(target)
    (folder / "model.onnx").unlink(missing_ok=True)  # the last one may still be mapped
    (folder / "model.onnx").write_bytes(content)
    (folder / "job").write_bytes(pickle.dumps((str(folder / "model.onnx"), names, feed)))
    for _ in range(2):  # an earlier model may be to blame for a crash
        process.stdin.write(b"\n")
        status = int(process.stdout.readline())
        if status in (0, -signal.SIGXCPU, -signal.SIGALRM):
            break
    result = f"crash ({status})" if status else pickle.loads((folder / "result").read_bytes())
    if isinstance(result, str):
        log = (folder / "log").read_text(errors="replace")
        return re.sub(
            r"\x1b\[[\d;]*m", "", f"{result[:3000]}\n{log[:3000]}\n{log[3000:][-3000:]}"
        ).strip()
    return result


def run(target, model, feed):
    """The outputs, or the error with what the runtime printed."""
    feed = {entry.name: feed[entry.name] for entry in model.graph.input if entry.name in feed}
    content = model.SerializeToString()
    digest = hashlib.sha256(content)
    for value in feed.values():
        data = str(value.tolist()).encode() if value.dtype == object else value.tobytes()
        digest.update(str(value.shape).encode() + data)
    path = RESULTS / f"{target}-{version(target)}" / digest.hexdigest()[:32]
    if not path.exists():
        result = _run(target, content, [entry.name for entry in model.graph.output], feed)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(result))
    return pickle.loads(path.read_bytes())


def problem(target, model, feed, expected, tolerance=0.0):
    """None if the runtime gives the expected outputs."""
    return difference(run(target, model, feed), expected, max(tolerance, loader(target).tolerance))


def difference(result, expected, tolerance):
    """Element types may differ, as MNN's do."""
    if isinstance(result, str):
        return result
    if len(result) != len(expected):
        return f"wrong results: {len(result)} outputs"
    for at, (got, want) in enumerate(zip(result, expected, strict=True)):
        if found := _difference(got, want, tolerance):
            return f"wrong results: output {at} {found}"
    return None


def _difference(got, want, tolerance):
    if isinstance(want, list):
        if not isinstance(got, list) or len(got) != len(want):
            return "is another sequence"
        pairs = zip(got, want, strict=True)
        return next(filter(None, (_difference(a, b, tolerance) for a, b in pairs)), None)
    if isinstance(want, dict):
        got, want = list(got.values()), list(want.values())
    got, want = np.asarray(got), np.asarray(want)
    # Some runtimes have no scalars, and some no shape for what is empty.
    if got.size != want.size or (want.size > 1 and got.shape != want.shape):
        return f"has shape {got.shape}, not {want.shape}"
    got, want = got.ravel(), want.ravel()
    if want.dtype.kind != "f" or got.dtype.kind not in "fiub":
        return None if np.array_equal(got, want) else "differs"
    got, want = got.astype(float), want.astype(float)
    scale = np.abs(want[np.isfinite(want)]).max(initial=1)
    if np.allclose(got, want, rtol=0, atol=tolerance * scale, equal_nan=True):
        return None
    with np.errstate(invalid="ignore"):
        return f"differs by {np.abs(got - want).max() / scale:.2g} of its magnitude"
