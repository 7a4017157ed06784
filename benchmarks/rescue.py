"""How many failing pairs of model and runtime each tool makes run, with the right results.

    python benchmarks/rescue.py [--models A,B] [--targets X,Y] [--tools onnxfix] [--why]

docs/rescue.md describes the method.
"""

import argparse
import os
import subprocess
import sys
import textwrap
from collections import Counter
from functools import cached_property
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path += [str(ROOT / "tests" / "support"), str(ROOT / "tests" / "real")]
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import judges
import onnx
import runtimes
import zoo
from onnx import numpy_helper

import onnxfix
from onnxfix.graph.index import Index
from onnxfix.graph.weights import Weights
from onnxfix.verify.kernels import make_exact

CACHE = ROOT / ".cache" / "rescue"
REAL = "basic-pitch ppocr-cls silero magika ppocr-det nudenet ddddocr-old ppocr-rec minilm-int8"
HELD_OUT = "whisper_encoder convnext_b1 mobilenet gpt2 deberta segformer unet spotter"
SETS = {"development": [*zoo.EXPORTED, *REAL.split()], "held-out": HELD_OUT.split()}
SWITCHES = ("use_cache_branch", "sr")  # inputs that choose a branch
PEERS = {
    "onnxsim": "import onnxsim; onnx.save(onnxsim.simplify(onnx.load(source))[0], target)",
    "onnxslim": "import onnxslim; onnx.save(onnxslim.slim(onnx.load(source)), target)",
}
TOOLS = ("onnxfix", *PEERS)


class Case:
    """A model with one feed, and what onnxruntime computes from it."""

    def __init__(self, name, path, feed):
        self.name, self.model, self.feed = name, onnx.load(path), feed
        self.values = {key: feed[key].tolist() for key in SWITCHES if key in feed}
        self.shapes = {key: list(feed[key].shape) for key in feed if key not in SWITCHES}

    @cached_property
    def references(self):
        """onnxruntime's results. Its quantized kernels differ from their mathematics."""
        plain = judges.without_annotations(self.model)
        exact = judges.copy_of(plain)
        make_exact(Index(exact, Weights()))
        runs = [(exact, False), (plain, False), (plain, True)]
        return [judges.run(model, self.feed, optimize) for model, optimize in runs]

    @cached_property
    def tolerance(self):
        graphs = list(judges.graphs(self.model.graph))
        if any("Quantize" in node.op_type for graph in graphs for node in graph.node):
            return 0.05  # another rounding of a float moves a whole step
        types = {tensor.data_type for graph in graphs for tensor in graph.initializer}
        return 0.01 if onnx.TensorProto.FLOAT16 in types else 0.0

    def problem(self, target, model):
        """None if the runtime agrees with any of the references."""
        result = runtimes.run(target, model, self.feed)
        tolerance = max(self.tolerance, runtimes.loader(target).tolerance)
        problems = [runtimes.difference(result, each, tolerance) for each in self.references]
        return problems[0] if all(problems) else None

    def pinned(self):
        """With the sizes and switches that onnxfix gets as options."""
        model = judges.copy_of(self.model)
        for entry in list(model.graph.input):
            if entry.name in self.values:
                value = numpy_helper.from_array(self.feed[entry.name], entry.name)
                model.graph.initializer.append(value)
                model.graph.input.remove(entry)
            for axis, size in enumerate(self.shapes.get(entry.name, ())):
                entry.type.tensor_type.shape.dim[axis].dim_value = size
        return model

    def by_peer(self, tool):
        """Its result, or None. It has a process of its own, since it may crash."""
        source, target = CACHE / f"{self.name}.onnx", CACHE / f"{self.name}.{tool}.onnx"
        if not target.exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            onnx.save(self.pinned(), source)
            target.touch()
            code = f"import onnx, sys; _, source, target = sys.argv; {PEERS[tool]}"
            line = ["timeout", "900", sys.executable, "-c", code, source, target]
            subprocess.run(line, capture_output=True)
            source.unlink()
        return onnx.load(target) if target.stat().st_size else None

    def by_onnxfix(self, target):
        pins = {"input_shapes": self.shapes, "input_values": self.values}
        return onnxfix.fix(self.model, target=target, **pins)


def judge(case, target, tools):
    """The words that hold for this pair, and what to say of our failure."""
    fails = case.problem(target, case.model)
    words, why = {"pairs", "fail"} if fails else {"pairs"}, ""
    for tool in PEERS.keys() & tools if fails else ():
        model = case.by_peer(tool)
        if model and not case.problem(target, model):
            words.add(tool)
    if "onnxfix" in tools:
        result = case.by_onnxfix(target)
        remains = case.problem(target, result.model)
        errors = [f for f in result.findings if f.severity == "error" and not f.fixed]
        verdicts = {
            "onnxfix": fails and not remains,
            "broken": remains and not fails,
            "false exit 0": remains and not errors,
            "false error": errors and not remains,
        }
        words.update(word for word, holds in verdicts.items() if holds)
        why = "\n".join([*(f"{f.location}: {f.message}" for f in errors[:5]), remains or ""])
    return words, why


def table(title, totals):
    columns = ("pairs", "fail", *TOOLS, "broken", "false exit 0", "false error")
    print(f"\n| {title} | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for name, counts in (*totals.items(), ("all", sum(totals.values(), Counter()))):
        print(f"| {name} | {' | '.join(str(counts[column]) for column in columns)} |")


def measure(names, arguments):
    totals = {target: Counter() for target in arguments.targets.split(",")}
    for name in names:
        case = Case(name, zoo.model(name), zoo.feeds(name)[0])
        for target, counts in totals.items():
            words, why = judge(case, target, arguments.tools.split(","))
            counts.update(words)
            verdict = ", ".join(sorted(words - {"pairs"})) or "runs"
            print(f"{name} in {target}: {verdict}", flush=True)
            if arguments.why and why.strip():
                print(textwrap.indent(why.strip()[:700], "    "))
    return totals


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", help="in place of both sets")
    parser.add_argument("--targets", default=",".join(runtimes.TARGETS))
    parser.add_argument("--tools", default=",".join(TOOLS))
    parser.add_argument("--why", action="store_true", help="print each error that remains")
    arguments = parser.parse_args()
    sets = {"chosen": arguments.models.split(",")} if arguments.models else SETS
    results = {title: measure(names, arguments) for title, names in sets.items()}
    for title, totals in results.items():
        table(title, totals)


if __name__ == "__main__":
    main()
