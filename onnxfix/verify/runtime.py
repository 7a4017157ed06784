"""Run a model file in a child process."""

from __future__ import annotations

import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from onnxfix.verify import child
from onnxfix.verify.feeds import Feeds

Outputs = dict[str, Any]


class RuntimeFailure(Exception):
    """onnxruntime did not load the model, or crashed."""


def run(model: Path, runs: list[Feeds], optimize: bool) -> list[Outputs | str]:
    """For each set of inputs, the outputs or the runtime's error."""
    with tempfile.TemporaryDirectory(dir=model.parent) as folder:
        job = pickle.dumps((str(model), optimize, runs, folder))
        done = subprocess.run(
            [sys.executable, "-P", child.__file__], input=job, capture_output=True
        )
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        last_words = last_words.replace(str(model), "the model")[:400]
        if done.returncode == child.CANNOT_LOAD:
            raise RuntimeFailure(f"does not load in onnxruntime: {last_words}")
        if done.returncode:
            how = f"signal {-done.returncode}" if done.returncode < 0 else f"exit {done.returncode}"
            raise RuntimeFailure(f"crashed onnxruntime ({how}) {last_words}".strip())
        results = [pickle.loads(Path(folder, str(n)).read_bytes()) for n in range(len(runs))]
    return [result[:400] if isinstance(result, str) else result for result in results]
