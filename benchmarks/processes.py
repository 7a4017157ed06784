"""Timing whole processes, and the synthetic models that the benchmarks share."""

import compileall
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
CACHE = ROOT / ".cache" / "bench"
BIN = Path(sys.executable).parent
ENVIRONMENT = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "POLYGRAPHY_AUTOINSTALL_DEPS": "0"}
IMPORT = [sys.executable, "-c", "import onnx"]
TOOLS = {
    "onnxfix": lambda a, b: [BIN / "onnxfix", a, b],
    "polygraphy": lambda a, b: [BIN / "polygraphy", "surgeon", "sanitize", a, "-o", b],
    "onnxslim": lambda a, b: [BIN / "onnxslim", a, b],
    "onnxsim": lambda a, b: [BIN / "onnxsim", a, b],
    "symbolic_shape_infer": lambda a, b: [
        *(sys.executable, "-m", "onnxruntime.tools.symbolic_shape_infer"),
        *("--auto_merge", "--input", a, "--output", b),
    ],
}
compileall.compile_dir(ROOT / "onnxfix", quiet=1)


def measure(line, limit=180):
    """Seconds and peak megabytes, or None if it fails.

    A child's peak starts from its parent's, so the benchmarks' own process imports nothing large.
    """
    started = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(["timeout", str(limit), *map(str, line)], env=ENVIRONMENT, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    return None if status else (time.perf_counter() - started, usage.ru_maxrss / 1024)


def medians(runs):
    return None if None in runs else tuple(map(statistics.median, zip(*runs, strict=True)))


def model(name):
    """A real or synthetic model, made in another process."""
    script = "benchmarks/synthetic.py" if name[0].isdigit() else "tests/real/zoo.py"
    made = subprocess.run(
        [sys.executable, ROOT / script, name], capture_output=True, text=True, check=True
    )
    return Path(made.stdout.splitlines()[-1])


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells):
    row(*cells)
    print("|---" * len(cells) + "|")
