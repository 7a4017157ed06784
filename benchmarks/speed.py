"""Time and memory of onnxfix and its peers, as whole processes. `speed.py [MODEL...]`."""

import os
import shutil
import sys

from processes import BIN, CACHE, IMPORT, ROOT, TOOLS, header, measure, medians, model, row

MODELS = ["ppocr-cls", "magika", "nudenet", "minilm", "piper", "kokoro", "20000nodes"]
PEERS = ("polygraphy", "onnxslim", "symbolic_shape_infer")
# The inputs that are pinned for folding.
PINS = {
    "minilm": dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), "1,128"),
    "distilgpt2": dict.fromkeys(("input_ids", "attention_mask"), "1,128"),
    "piper": {"input": "1,64", "input_lengths": "1"},
}
LARGE = {
    "repair": [],
    "`--target tract`": ["--target", "tract"],
    "`--lower Split`": ["--lower", "Split"],
}
ROUNDS, PEER_ROUNDS, LONG = 9, 3, 8  # a peer that takes LONG seconds runs once
FOLDER = CACHE / "out"
OUTPUT = FOLDER / "out.onnx"


def race(lines, rounds=ROUNDS):
    runs = {tool: [] for tool in lines}
    for number in range(rounds):  # in turns, so that the machine's drift hits all alike
        for tool, line in lines.items():
            is_peer, seen = tool in TOOLS and tool != "onnxfix", runs[tool]
            if is_peer and seen and (number >= PEER_ROUNDS or not seen[0] or seen[0][0] > LONG):
                continue
            shutil.rmtree(FOLDER, ignore_errors=True)
            FOLDER.mkdir(parents=True)
            os.sync()  # so that no run pays for the writes of the one before
            seen.append(measure(line))
    shutil.rmtree(FOLDER)
    return {tool: medians(seen) for tool, seen in runs.items()}


def cell(pair):
    return f"{pair[0]:.2f} s, {pair[1]:.0f} MB" if pair else "fails"


def against_peers(name, lines):
    """Prints a row. Returns our seconds, and those of the fastest peer."""
    found = race(lines)
    ours, *peers = (pair[0] for pair in found.values() if pair)
    row(name, *map(cell, found.values()), f"{min(peers) / ours:.1f}")
    return ours, min(peers)


def repairing(name):
    source = model(name)
    return against_peers(name, {tool: TOOLS[tool](source, OUTPUT) for tool in ("onnxfix", *PEERS)})


def folding(name):
    source, pins = model(name), [f"{key}:{shape}" for key, shape in PINS[name].items()]
    options = {
        "onnxfix": ["--fold", *(word for pin in pins for word in ("--input-shape", pin))],
        "onnxslim": ["--input-shapes", *pins],
        "onnxsim": ["--overwrite-input-shape", *pins],
    }
    against_peers(
        name, {tool: TOOLS[tool](source, OUTPUT) + more for tool, more in options.items()}
    )


def copying(name):
    source = model(name)
    lines = {"import": IMPORT, "cp": ["cp", *source.parent.glob(f"{name}.*"), FOLDER]}
    lines |= {how: [BIN / "onnxfix", source, OUTPUT, *more] for how, more in LARGE.items()}
    found = race(lines, rounds=5)
    worst = max(found[how][0] for how in LARGE) - found["import"][0]
    row(name, *map(cell, found.values()), f"{worst / found['cp'][0]:.1f}")


def chart(results):
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "onnxfix", "font.size": 9})
    figure, axes = plt.subplots(figsize=(7, 3.2), layout="constrained")
    for side, (label, color) in enumerate((("onnxfix", "#1b7837"), ("fastest peer", "#999999"))):
        places = [number + 0.38 * side - 0.19 for number in range(len(results))]
        bars = axes.barh(
            places, [pair[side] for pair in results.values()], 0.38, label=label, color=color
        )
        axes.bar_label(bars, fmt="%.2f", padding=2)
    axes.set_yticks(range(len(results)), list(results))
    axes.set(xscale="log", xlabel="seconds for the whole process (log scale)")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(ROOT / "docs" / "speed.svg", metadata={"Date": None, "Creator": None})


def main():
    header("Model", "onnxfix", *PEERS, "Ratio")
    results = {name: repairing(name) for name in sys.argv[1:] or MODELS}
    if sys.argv[1:]:
        return
    header("Model", "onnxfix", "onnxslim", "onnxsim", "Ratio")
    for name in PINS:
        folding(name)
    header("Model", "`import onnx`", "`cp`", *LARGE, "Slowest beyond the import, over `cp`")
    for name in ("1500mb", "4000mb-external"):
        copying(name)
    print(
        "200000nodes:",
        cell(race({"onnxfix": TOOLS["onnxfix"](model("200000nodes"), OUTPUT)}, 1)["onnxfix"]),
    )
    chart(results)  # last, since matplotlib would add to the memory of each later child


if __name__ == "__main__":
    main()
