"""How many of the faulty cases in tests/support/cases.py each tool repairs.

A case counts if it is faulty before and, after the tool has run with its defaults, the output
passes the full checker, loads in onnxruntime with optimizations on, gives the healthy twin's
results, and declares no false shape.
"""

import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from processes import ROOT, TOOLS, header, measure, row

sys.path.insert(0, str(ROOT / "tests" / "support"))

import multiprocessing

import judges
import onnx
from cases import CASES, FLAGS


def judge(name, path):
    _, healthy, runs = CASES[name]()
    try:
        model = onnx.load(path)
        judges.assert_valid(model)
        for feeds in runs:
            expected = judges.run(judges.without_annotations(healthy), feeds)
            judges.assert_same(judges.run(model, feeds, optimize=True), expected, 1e-5)
        assert not judges.false_claims(model, runs)
    except Exception:
        sys.exit(1)


def is_healthy(name, path):
    """In a process of its own, since onnxruntime crashes on some."""
    process = multiprocessing.get_context("fork").Process(target=judge, args=(name, path))
    process.start()
    process.join()
    return process.exitcode == 0


def main():
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        sources = {name: Path(folder, f"{name}.onnx") for name in CASES}
        for name, path in sources.items():
            onnx.save(CASES[name]()[0], path)
        faulty = [
            n for n, path in sources.items() if not is_healthy(n, path) and n != "any_rank_input"
        ]
        header("Tool", f"Repaired, of {len(faulty)}")
        for tool, flags in [("onnxfix", FLAGS), *((tool, {}) for tool in TOOLS)]:
            outputs = {name: Path(folder, f"{name}.{tool}{len(flags)}.onnx") for name in faulty}
            lines = [TOOLS[tool](sources[n], outputs[n]) + flags.get(n, "").split() for n in faulty]
            list(pool.map(measure, lines))
            row(
                tool + " with the option that the case needs" * bool(flags),
                sum(is_healthy(n, outputs[n]) for n in faulty),
            )


if __name__ == "__main__":
    main()
