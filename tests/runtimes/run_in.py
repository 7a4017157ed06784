"""Run a model in one runtime: `run_in.py RUNTIME MODEL INPUTS.npz OUTPUTS.npz`.

It has a process of its own, since some of them abort on what they refuse.
"""

import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino.tools.ovc"] = None  # its import starts OpenVINO's telemetry

os.environ["RUST_BACKTRACE"] = "0"

import numpy as np


def onnxruntime(model, feeds):
    import onnxruntime

    return onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, feeds)


def openvino(model, feeds):
    import openvino

    compiled = openvino.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return list(compiled(feeds).values())


def tract(model, feeds):
    import tract

    runnable = tract.onnx().load(model).into_model().into_runnable()
    return [value.to_numpy() for value in runnable.run(list(feeds.values()))]


def qnn(model, feeds):
    import onnxruntime
    import onnxruntime_qnn as qnn

    onnxruntime.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == qnn.EP_NAME]
    options = onnxruntime.SessionOptions()
    options.add_provider_for_devices(devices, {"backend_path": qnn.get_qnn_htp_path()})
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    return onnxruntime.InferenceSession(model, options).run(None, feeds)


if __name__ == "__main__":
    runtime, path, inputs, outputs = sys.argv[1:]
    np.savez(outputs, *globals()[runtime](path, dict(np.load(inputs))))
