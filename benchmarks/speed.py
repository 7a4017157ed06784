"""Time and memory of onnxfix and its peers, as whole processes. `speed.py [MODEL...]`."""

import shutil
import sys

from processes import CACHE, IMPORT, ROOT, TOOLS, header, measure, medians, model, row

MODELS = ["ppocr-cls", "minilm", "piper", "kokoro", "1500mb", "4000mb-external", "20000nodes"]
GOAL_PEERS = ("polygraphy", "onnxslim", "symbolic_shape_infer")
ROUNDS, PEER_ROUNDS, LONG = 15, 3, 15  # a peer that takes LONG seconds runs once
# Without these the tools cannot save more than 2 GB.
EXTERNAL = {
    "polygraphy": ["--save-external-data", "out.data"],
    "onnxslim": ["--save-as-external-data"],
    "onnxsim": ["--save-as-external-data"],
    "symbolic_shape_infer": ["--save_as_external_data", "--all_tensors_to_one_file"],
}


def race(name):
    source, folder = model(name), CACHE / "out"
    lines = {"import": IMPORT, "cp": ["cp", *source.parent.glob(f"{name}.*"), folder]}
    for tool, line in TOOLS.items():
        lines[tool] = line(source, folder / "out.onnx") + EXTERNAL.get(tool, []) * (
            "external" in name
        )
    runs = {tool: [] for tool in lines}
    for number in range(ROUNDS):  # in turns, so that the machine's drift hits all alike
        for tool, line in lines.items():
            is_peer, seen = tool in TOOLS and tool != "onnxfix", runs[tool]
            if is_peer and seen and (number >= PEER_ROUNDS or not seen[0] or seen[0][0] > LONG):
                continue
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            seen.append(measure(line))
    shutil.rmtree(folder)
    return {tool: medians(seen) for tool, seen in runs.items()}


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
    axes.set(xscale="log", xlabel="seconds beyond import onnx (log scale)")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(ROOT / "docs" / "speed.svg", metadata={"Date": None, "Creator": None})


def main():
    header("Model", "`import onnx`", "`cp`", *TOOLS, "Ratio beyond the import")
    beyond = {}
    for name in sys.argv[1:] or MODELS:
        found = race(name)
        peer = min(found[tool][0] for tool in GOAL_PEERS if found[tool])
        beyond[name] = ours, theirs = (
            found["onnxfix"][0] - found["import"][0],
            peer - found["import"][0],
        )
        cells = [
            f"{pair[0]:.2f} s, {pair[1]:.0f} MB" if pair else "fails" for pair in found.values()
        ]
        row(name, *cells, f"{theirs / ours:.1f}")
    if not sys.argv[1:]:
        chart(beyond)


if __name__ == "__main__":
    main()
