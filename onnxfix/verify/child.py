"""The process that runs a model, which can crash its runtime. It is started as a script.

It reads a job from standard input, and then sets of inputs one by one. It answers each: with
None once the model has loaded, with a list of outputs, or with the text of an error.
"""

import os
import pickle
import runpy
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

# Ways to run a model, beside the loaders of the targets.
PLAIN, OPTIMIZED, REFERENCE = "plain", "optimized", "reference"
_LOADERS = Path(__file__).parents[1] / "targets" / "loaders.py"

Run = Callable[[dict[str, Any]], Sequence[Any]]


def _onnxruntime(path: str, names: list[str], optimize: bool) -> Run:
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    onnxruntime.set_seed(0)
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Its default turns a float MatMul after DequantizeLinear into one on 8-bit activations.
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # Kernels sum in another order over a weight that they know to be constant.
        options.add_session_config_entry("session.disable_prepacking", "1")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda feeds: session.run(names, feeds)


def _reference(path: str, names: list[str]) -> Run:
    import onnx.reference

    evaluator = onnx.reference.ReferenceEvaluator(onnx.load(path))
    return lambda feeds: list(evaluator.run(names, feeds))


def _load(path: str, runtime: str, names: list[str]) -> Run:
    if runtime in (PLAIN, OPTIMIZED):
        return _onnxruntime(path, names, runtime == OPTIMIZED)
    if runtime == REFERENCE:
        return _reference(path, names)
    run: Run = runpy.run_path(str(_LOADERS))["LOADERS"][runtime].load(path, names)
    return run


def main() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # runtimes print

    def answer(value: object) -> None:
        message = pickle.dumps(value)
        sys.stdout.flush()
        answers.write(message)
        answers.flush()

    try:
        run = _load(*pickle.load(sys.stdin.buffer))
    except (Exception, SystemExit) as error:
        answer(str(error) or repr(error))
        return
    answer(None)
    while True:  # until the parent stops this process, or has gone
        feeds = pickle.load(sys.stdin.buffer)
        try:
            answer(list(run(feeds)))
        except Exception as error:
            answer(str(error) or repr(error))


if __name__ == "__main__":
    main()
