"""What each feature costs, as a multiple of the default run. In one process, without the import."""

import gc
import sys
import tempfile
import time
from pathlib import Path

import onnx
import onnx_graphsurgeon as gs
from processes import BIN, CACHE, IMPORT, header, measure, model, row

import onnxfix

MODELS = ["ppocr-rec", "vit-b1", "distilgpt2", "piper", "20000nodes"]
OPTIONS = {
    **{f"`--split {mode}`": {"split": mode} for mode in ("sizes", "num-outputs", "keep")},
    "`--annotate`": {"annotate": True},
    "`--dynamic-batch`": {"dynamic_batch": True},
    "`--opset 21`": {"opset": 21},
    **{
        f"`--target {name}`": {"target": name}
        for name in ("onnxruntime==1.17", "openvino", "tract", "qnn", "cann", "tensorrt")
    },
}


def seconds(call, prepare=lambda: None):
    times = []
    for _ in range(5):
        argument = prepare()
        gc.collect()
        started = time.perf_counter()
        call(argument)
        times.append(time.perf_counter() - started)
    return sorted(times)[2]


def costs(source, output):
    def to_file(**options):
        return seconds(
            lambda _: onnxfix.fix_file(source, output, **options),
            lambda: output.unlink(missing_ok=True),
        )

    return {
        "default": to_file(),
        **{label: to_file(**options) for label, options in OPTIONS.items()},
        "`--check`": seconds(lambda _: onnxfix.check(source)),
        "`fix(proto, inplace=True)`": seconds(
            lambda m: onnxfix.fix(m, inplace=True), lambda: onnx.load(source)
        ),
        "`fix(proto)`": seconds(onnxfix.fix, lambda: onnx.load(source)),
        "`fix(graph)`": seconds(onnxfix.fix, lambda: gs.import_onnx(onnx.load(source))),
    }


def main():
    names = sys.argv[1:] or MODELS
    with tempfile.TemporaryDirectory(dir=CACHE.parent) as folder:
        columns = []
        for name in names:
            with tempfile.TemporaryDirectory(dir=folder) as own:
                columns.append(costs(model(name), Path(own, "out.onnx")))
        header("", *names)
        row("default, in seconds", *(f"{column['default']:.3f}" for column in columns))
        for label in list(columns[0])[1:]:
            row(label, *(f"{column[label] / column['default']:.1f}" for column in columns))
        small, content = Path(folder, "small"), model("40nodes").read_bytes()
        small.mkdir()
        for number in range(300):
            (small / f"{number}.onnx").write_bytes(content)
        lines = {"import onnx": IMPORT}
        lines["300 models of 40 nodes"] = [BIN / "onnxfix", "--out-dir", small / "out", small]
        for name in ("20000nodes", "200000nodes"):
            lines[name] = [BIN / "onnxfix", model(name), Path(folder, "out.onnx")]
        for label, line in lines.items():
            print(f"{label}: {measure(line)[0]:.2f} s")


if __name__ == "__main__":
    main()
