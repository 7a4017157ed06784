"""The process that runs onnxruntime, which a bad model can crash. It is started as a script.

It reads a job from standard input, and leaves in the job's folder one file for each set of inputs:
the outputs, or the text of the error.
"""

import os
import pickle
import sys
from pathlib import Path

CANNOT_LOAD = 3


def main() -> int:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    model, optimize, runs, folder = pickle.load(sys.stdin.buffer)
    onnxruntime.set_default_logger_severity(4)
    onnxruntime.set_seed(0)
    options = onnxruntime.SessionOptions()
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        print(" ".join(str(error).split()), file=sys.stderr)
        return CANNOT_LOAD
    names = [output.name for output in session.get_outputs()]
    for number, feeds in enumerate(runs):
        result: object
        try:
            result = dict(zip(names, session.run(None, feeds), strict=True))
        except Exception as error:
            result = " ".join(str(error).split())
        Path(folder, str(number)).write_bytes(pickle.dumps(result))
    return 0


if __name__ == "__main__":
    sys.exit(main())
