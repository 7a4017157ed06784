"""How each runtime loads and runs a model.

This file imports nothing of onnxfix, so a bare child process can run it by its path. Use such a
process, in an empty folder: several runtimes crash on what they refuse, and some write files.
No loader uses the network or installs anything.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module, metadata
from typing import Any, NamedTuple, TypeAlias

Feed: TypeAlias = dict[str, Any]  # arrays by name, in the order of the model's inputs
Run: TypeAlias = Callable[[Feed], Sequence[Any]]  # gives the outputs in order


class Loader(NamedTuple):
    compile: Callable[[str, list[str]], Run]
    modules: tuple[str, ...]
    packages: tuple[str, ...]  # any one of them provides the runtime
    tolerance: float = 1e-3  # of an output's largest magnitude, or of 1 if that is smaller

    def version(self) -> str | None:
        """None if it is not installed. Read from the metadata, since importing is slow."""
        for package in self.packages:
            for distribution in metadata.distributions(name=package):
                return distribution.version
        return None

    def prepare(self) -> None:
        """Import the runtime, with everything that would phone home turned off."""
        os.environ.update(ORT_DISABLE_TELEMETRY="1", RUST_BACKTRACE="0")
        # The first starts telemetry when imported. The second runs pip and calls a logging service.
        for module in ("openvino.tools.ovc", "MNN.tools"):
            sys.modules[module] = None  # type: ignore[assignment]
        for module in self.modules:
            import_module(module)

    def load(self, path: str, output_names: list[str]) -> Run:
        """Some runtimes refuse a model here, and others only when it runs."""
        self.prepare()
        return self.compile(path, output_names)


def _onnxruntime(path: str, names: list[str]) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda feed: session.run(names, feed)


def _openvino(path: str, names: list[str]) -> Run:
    import openvino

    config = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    model = openvino.Core().compile_model(path, "CPU", config)
    known = {name for port in model.inputs for name in port.names}
    # An input that is passed straight on can take the name of the output.
    return lambda feed: model(feed if known >= set(feed) else list(feed.values())).to_tuple()


def _tract(path: str, names: list[str]) -> Run:
    import tract

    model = tract.onnx().load(path)
    inputs = [model.input_name(at) for at in range(model.input_count())]
    runnable = model.into_model().into_runnable()
    return lambda feed: [value.to_numpy() for value in runnable.run([feed[n] for n in inputs])]


@cache
def _qnn_devices() -> list[Any]:
    import onnxruntime
    import onnxruntime_qnn as qnn

    onnxruntime.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == qnn.EP_NAME]


def _qnn(path: str, names: list[str]) -> Run:
    import onnxruntime
    import onnxruntime_qnn as qnn

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 2  # its warnings name the nodes
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    # Snapdragon X Elite. With the default chip, plain float networks fail to finalize.
    chip = {"backend_path": qnn.get_qnn_htp_path(), "soc_model": "60"}
    options.add_provider_for_devices(_qnn_devices(), chip)
    session = onnxruntime.InferenceSession(path, options, enable_fallback=0)
    return lambda feed: session.run(names, feed)


def _opencv(path: str, names: list[str]) -> Run:
    import cv2

    cv2.setNumThreads(1)
    net = cv2.dnn.readNetFromONNX(path)

    def run(feed: Feed) -> Sequence[Any]:
        for name, value in feed.items():
            net.setInput(cv2.Mat(value, wrap_channels=False), name)
        return [output.copy() for output in net.forward(names)]

    return run


def _mnn(path: str, names: list[str]) -> Run:
    import _tools
    import MNN
    import numpy as np

    converted, expr = os.path.abspath("model.mnn"), MNN.expr
    if os.path.exists(converted):
        os.remove(converted)
    _tools.mnnconvert(["mnnconvert", "-f", "ONNX", "--modelFile", path, "--MNNModel", converted])
    if not os.path.exists(converted):
        raise RuntimeError("MNN's converter wrote nothing")

    def tensor(value: Any) -> Any:
        if value.dtype.kind == "f":
            dtype, kind = "float32", expr.float
        elif value.dtype == "uint8":
            dtype, kind = "uint8", expr.uint8
        else:
            dtype, kind = "int32", expr.int
        return expr.const(np.ascontiguousarray(value, dtype), list(value.shape), expr.NCHW, kind)

    def run(feed: Feed) -> Sequence[Any]:
        module = MNN.nn.load_module_from_file(converted, list(feed), names)
        outputs = module.forward([tensor(value) for value in feed.values()])
        outputs = [expr.convert(output, expr.NCHW) for output in outputs]
        return [np.array(o.read()) if o.size else np.zeros(o.shape) for o in outputs]

    return run


def _tvm(path: str, names: list[str]) -> Run:
    import onnx
    import tvm
    from tvm.relax.frontend.onnx import from_onnx

    module = tvm.relax.transform.DecomposeOpsForInference()(from_onnx(onnx.load(path)))
    main = tvm.relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())["main"]

    def run(feed: Feed) -> Sequence[Any]:
        result = main(*[tvm.runtime.tensor(value) for value in feed.values()])
        outputs = [result] if len(names) == 1 else result
        # A Shape's output comes as a tuple of numbers.
        return [o.numpy() if hasattr(o, "numpy") else _array(o) for o in outputs]

    return run


def _iree(path: str, names: list[str]) -> Run:
    from iree import runtime
    from iree.compiler import tools
    from iree.compiler.tools.import_onnx import __main__ as importer

    importer.main(importer.parse_arguments([path, "-o", "model.mlir"]))
    flags = [
        "--mlir-disable-threading",
        "--iree-llvmcpu-target-cpu=generic",
        "--mlir-print-op-on-diagnostic=false",
        "--mlir-elide-resource-strings-if-larger=8",
    ]
    tools.compile_file(
        "model.mlir", target_backends=["llvm-cpu"], extra_args=flags, output_file="model.vmfb"
    )
    module = runtime.load_vm_flatbuffer_file("model.vmfb", driver="local-sync")
    entry = next(n for n in module.vm_module.function_names if "$" not in n and n != "__init")

    def run(feed: Feed) -> Sequence[Any]:
        result = module[entry](*feed.values())
        return [_array(output) for output in ([result] if len(names) == 1 else result)]

    return run


def _array(value: Any) -> Any:
    import numpy as np

    return np.array(value)


_ONNXRUNTIME_BUILDS = "gpu directml openvino cann rocm migraphx vitisai webgpu silicon training"
_OPENCV_BUILDS = "python-headless python contrib-python-headless contrib-python"

LOADERS = {
    "onnxruntime": Loader(
        _onnxruntime,
        ("onnxruntime",),
        ("onnxruntime", *(f"onnxruntime-{build}" for build in _ONNXRUNTIME_BUILDS.split())),
    ),
    "openvino": Loader(_openvino, ("openvino",), ("openvino",)),
    "tract": Loader(_tract, ("tract",), ("tract",)),
    # Its HTP backend computes in float16.
    "qnn": Loader(_qnn, ("onnxruntime", "onnxruntime_qnn"), ("onnxruntime-qnn",), 0.05),
    "opencv": Loader(_opencv, ("cv2",), tuple(f"opencv-{b}" for b in _OPENCV_BUILDS.split())),
    "mnn": Loader(_mnn, ("_tools", "MNN"), ("MNN",)),
    "tvm": Loader(_tvm, ("tvm.relax.frontend.onnx",), ("apache-tvm",)),
    "iree": Loader(
        _iree,
        ("iree.runtime", "iree.compiler.tools.import_onnx.__main__"),
        ("iree-base-compiler",),
    ),
}
