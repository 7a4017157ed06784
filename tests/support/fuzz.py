"""Mutated and cut-off models: the outcome is a result or an OnnxFixError.

`python tests/support/fuzz.py FIRST_SEED COUNT` runs longer than the test does.
"""

import contextlib
import faulthandler
import random
import resource
import sys
import tempfile
import traceback
from pathlib import Path

import examples
import onnx
from cases import CASES
from files import weighted_model
from judges import graphs
from nesting import PLACES, nested

import onnxfix
from onnxfix.fixers import RULES
from onnxfix.shapes import rules

NUMBERS = [-(2**63), -2, -1, 0, 1, 2, 3, 7, 13, 18, 64, 2**31, 2**63 - 1]
OPERATORS = sorted({*rules.RULES, "Constant"})
OPTIONS = [
    {},
    {"annotate": True, "split": "sizes"},
    {"unsafe_fixes": True, "split": "num-outputs"},
    {"dynamic_batch": True},
    {"dims": {"N": 3}, "target": "qnn"},
    {"target": "tract"},
    {"opset": 11},
    {"opset": 21},
    {"fold": True, "weights": "external"},
    {"lower": ["functions", "contrib", "Split"]},
]


def seeds():
    models = [case()[0] for case in CASES.values()] + [weighted_model()] * 5
    return models + [examples.model(rule) for rule in RULES if rule != "invalid-text"]


def messages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for item in value if hasattr(value, "extend") else [value]:
                yield from messages(item)


def mutate_field(model, rng):
    message = rng.choice(list(messages(model)))
    if isinstance(message, onnx.NodeProto) and rng.random() < 0.4:
        message.domain, _, message.op_type = rng.choice(OPERATORS).rpartition(".")
        return
    field, value = rng.choice(message.ListFields() or [(None, None)])
    names = [
        name
        for graph in graphs(model.graph)
        for node in graph.node
        for name in (*node.input, *node.output)
    ]
    if field is None:
        return
    new = rng.choice([*names, ""]) if field.type == field.TYPE_STRING else rng.choice(NUMBERS)
    with contextlib.suppress(TypeError, ValueError, AttributeError):
        if rng.random() < 0.2:
            message.ClearField(field.name)
        elif not hasattr(value, "extend"):
            setattr(message, field.name, new)
        elif rng.random() < 0.3:
            del value[rng.randrange(len(value))]
        elif field.message_type or rng.random() < 0.3:
            value.append(rng.choice(value[:]))
        else:
            value[rng.randrange(len(value))] = new


def mutant(models, rng):
    model = onnx.ModelProto()
    model.CopyFrom(nested(rng.choice(models), rng.choice(["graph", "graph", *PLACES])))
    if rng.random() < 0.75:
        for _ in range(rng.randint(1, 3)):
            mutate_field(model, rng)
        return model.SerializeToString()
    content = bytearray(model.SerializeToString())
    for _ in range(rng.randint(0, 3)):
        content[rng.randrange(min(len(content), 600))] = rng.randrange(256)
    return content[: rng.randrange(len(content))] if rng.random() < 0.3 else content


def main(first, count):
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
    faulthandler.enable()
    models, failures = seeds(), 0
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "in.onnx"), Path(folder, "out.onnx")
        for seed in range(first, first + count):
            rng = random.Random(seed)
            source.write_bytes(mutant(models, rng))
            faulthandler.dump_traceback_later(20, exit=True)
            try:
                result = onnxfix.fix_file(source, output, **rng.choice(OPTIONS))
                left = {finding.rule for finding in result.findings if not finding.fixed}
                if result.ok and not left & {"missing-shape", "needs-onnxruntime"}:
                    onnx.checker.check_model(output, full_check=True)
            except Exception as error:
                # The engine's last resort is our error too, but a rule should not need it.
                if not isinstance(error, onnxfix.OnnxFixError) or "please report" in str(error):
                    failures += 1
                    print(
                        f"seed {seed}:",
                        *traceback.format_exception(error.__cause__ or error, limit=-2),
                    )
    return failures


if __name__ == "__main__":
    sys.exit(min(main(*map(int, sys.argv[1:])), 1))
