"""The table of an onnxruntime release, from its registry of CPU kernels."""

import json
import os
import pickle
import subprocess
import sys
from collections import defaultdict
from functools import cache
from pathlib import Path

import judges
import onnx
import runtimes

from onnxfix.graph.dtypes import NAMES
from onnxfix.graph.schemas import NEWEST, history

WHEELS = runtimes.ROOT / ".cache" / "onnxruntime"
ML, OPEN_END = "ai.onnx.ml", 2**31 - 1
OLDEST_OPSET = 7  # below it, most kernels are missing


def _limit_models():
    text = "g (float[1] x) => (float[1] y) { y = Identity(x) }"
    models = {("ir", n): judges.build(text, 13, n) for n in range(7, onnx.IR_VERSION + 1)}
    models |= {("", n): judges.build(text, n, 7) for n in range(13, NEWEST[""] + 1)}
    models |= {(ML, n): judges.build(text, 13, 7, {ML: n}) for n in range(1, NEWEST[ML] + 1)}
    return {key: model.SerializeToString() for key, model in models.items()}


@cache
def _ask(version):
    folder = WHEELS / version
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder]
        subprocess.run([*pip, f"onnxruntime=={version}"], check=True)
    needs_old_numpy = int(version.split(".")[1]) < 19
    python = runtimes.python(runtimes.OLD_ONNXRUNTIME if needs_old_numpy else "onnxruntime")
    done = subprocess.run(
        [python, "-P", Path(__file__).with_name("kernels.py")],
        input=pickle.dumps(_limit_models()),
        env=os.environ | {"PYTHONPATH": str(folder)},
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(done.stdout)


def has_body(schema):
    return schema.onnx.has_function or schema.onnx.has_context_dependent_function


def _working_opsets(schemas, kernels, highest):
    """A kernel with an open end serves only the version that it starts at."""
    for schema, after in zip(schemas, [*schemas[1:], None], strict=True):
        since, end = schema.since, min(after.since - 1 if after else highest, highest)
        served = any(low == since or low < since <= high < OPEN_END for low, high, _ in kernels)
        if served or (has_body(schema) and not schema.deprecated):
            yield from range(since, end + 1)


def _kernel_types(kernels, variable):
    """Float kernels serve float16 too, since onnxruntime puts Casts around them."""
    recent = [types for _, high, types in kernels if high >= 13] or [k[2] for k in kernels]
    if not any(variable in types for types in recent):
        return None
    listed = {text for types in recent for text in types.get(variable, ())}
    names = {name for name in NAMES.values() if any(f"tensor({name})" in t for t in listed)}
    return names | ({"float16"} if "float" in names else set())


def _add_types(table, op, schema, kernels):
    choices = [p for p in (*schema.inputs, *schema.outputs) if len(p.types) > 1]
    for formal in {p.variable: p for p in reversed(choices)}.values():
        has, allowed = _kernel_types(kernels, formal.variable), formal.dtypes - {0}
        allowed = {NAMES[dtype] for dtype in allowed} - {"complex64", "complex128"}
        if not kernels and "float" in allowed:  # it runs as its function body
            has = allowed - {"bfloat16"}
        if has is None or allowed <= has:
            continue
        if formal is choices[0] and len(has) < len(allowed - has) + 3:  # the shorter to write
            table["types"][op] = sorted(has & allowed)
        else:
            table["forms"][op] += [f"{formal.name}={name}" for name in sorted(allowed - has)]


def _newer_parts(old, new):
    """What a contrib operator has gained since this release."""
    words = sorted(set(new["attributes"]) - set(old["attributes"]))
    for side in ("input", "output"):
        words += [f"{side}{at}" for at in range(len(old[f"{side}s"]), len(new[f"{side}s"]))]
    return words


def measure(version, newest):
    answer, kernels = _ask(version), defaultdict(list)
    limits = dict(sorted(map(tuple, answer["loaded"])))
    for op, *kernel in answer["kernels"]:
        kernels[op].append(kernel)
    table = {
        "version": version,
        "ir_version": limits["ir"],
        "opset": [OLDEST_OPSET, limits[""]],
        "ml_opset": limits[ML],
        "operators": {"Constant", "functions", *kernels},
        "versions": {},
        "types": {},
        "forms": defaultdict(list),
    }
    for known in onnx.defs.get_all_schemas():
        op = f"{known.domain}.{known.name}".lstrip(".")
        highest = limits.get(known.domain, 0)
        schemas = [s for s in history(known.domain, known.name) if s.since <= highest]
        working = list(_working_opsets(schemas, kernels[op], highest)) if schemas else []
        if working and op != "Constant":
            table["operators"].add(op)
            late = working[0] > max(schemas[0].since, OLDEST_OPSET)
            if not known.domain and (late or working[-1] < highest):
                table["versions"][op] = [working[0], working[-1]]
            _add_types(table, op, schemas[-1], kernels[op])
    for op in ("GRU", "LSTM", "RNN"):  # their kernels refuse this when they are created
        table["forms"][op].append("layout=1")
    if int(version.split(".")[1]) <= 28:  # it counts the part of a window that overhangs
        table["forms"]["AveragePool"].append("ceil_mode=1 count_include_pad=1")
    for op, schema in answer["schemas"].items():
        if kernels[op] and (words := _newer_parts(schema, _ask(newest)["schemas"].get(op, schema))):
            table["forms"][op] = words
    return table | {"operators": sorted(table["operators"])}
