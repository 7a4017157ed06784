"""What each feature costs, as a multiple of the default run. In one process, without the import."""

import gc
import math
import sys
import tempfile
import time
from pathlib import Path

import onnx
import onnx_graphsurgeon as gs
from processes import BIN, CACHE, IMPORT, header, measure, medians, model, row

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


def seconds(call, prepare):
    argument = prepare()
    gc.collect()
    started = time.perf_counter()
    try:
        call(argument)
    except onnxfix.UsageError:
        return math.nan  # the model cannot take the option
    return time.perf_counter() - started


def costs(source, output):
    """The best of several turns, since writing to disk comes in slow spells."""

    def to_file(options):
        return lambda _: onnxfix.fix_file(source, output, **options), lambda: output.unlink(
            missing_ok=True
        )

    def load():
        return onnx.load(source)

    features = {
        "default": to_file({}),
        **{label: to_file(options) for label, options in OPTIONS.items()},
        "`--check`": (onnxfix.check, lambda: source),
        "`fix(proto, inplace=True)`": (lambda proto: onnxfix.fix(proto, inplace=True), load),
        "`fix(proto)`": (onnxfix.fix, load),
        "`fix(graph)`": (onnxfix.fix, lambda: gs.import_onnx(load())),
    }
    turns = [{label: seconds(*pair) for label, pair in features.items()} for _ in range(5)]
    return {label: min(turn[label] for turn in turns) for label in features}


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
            row(
                label,
                *(
                    f"{column[label] / column['default']:.1f}".replace("nan", "refused")
                    for column in columns
                ),
            )
        small, content = Path(folder, "small"), model("40nodes").read_bytes()
        small.mkdir()
        for number in range(300):
            (small / f"{number}.onnx").write_bytes(content)
        lines = {"import onnx": IMPORT}
        lines["300 models of 40 nodes"] = [BIN / "onnxfix", "--out-dir", small / "out", small]
        for name in ("20000nodes", "200000nodes"):
            lines[name] = [BIN / "onnxfix", model(name), Path(folder, "out.onnx")]
        for label, line in lines.items():
            print(f"{label}: {medians([measure(line) for _ in range(3)])[0]:.2f} s")


if __name__ == "__main__":
    main()
