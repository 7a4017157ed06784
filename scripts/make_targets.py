"""Measure runtimes, and write their tables: `make_targets.py [TARGET...]`.

The probes that failed go to standard error, each with the words that set it apart.
"""

import json
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path += [str(ROOT / "tests" / "support"), str(ROOT / "tests" / "real")]

import measure
import registry
import runtimes

DATA = ROOT / "onnxfix" / "targets" / "data"
HEADER = "# Written by scripts/make_targets.py, from {}. Do not edit.\n"
RELEASES = """
    1.32.0 1.31.1 1.30.0 1.29.0 1.28.0 1.27.0 1.26.0 1.25.1 1.24.4 1.23.2 1.22.1 1.21.1 1.20.1
    1.19.2 1.18.1 1.17.3 1.16.3
""".split()


def entry(key, value):
    key = json.dumps(key) if "." in key else key
    line = f"{key} = {json.dumps(value)}"
    if len(line) <= 100:
        return line
    words = " ".join(json.dumps(item).replace(" ", "\0") + "," for item in value)
    lines = "\n    ".join(textwrap.wrap(words, 96, break_on_hyphens=False))
    return f"{key} = [\n    {lines}\n]".replace("\0", " ")


def write(path, source, table):
    lines = [entry(key, v) for key, v in table.items() if v and not isinstance(v, dict)]
    for key, section in table.items():
        if isinstance(section, dict) and any(section.values()):
            lines += ["", f"[{key}]", *(entry(op, v) for op, v in sorted(section.items()) if v)]
    path.write_text(HEADER.format(source) + "\n".join(lines) + "\n")


def release(version):
    return version.rpartition(".")[0]


def differences(old, new):
    """A release's table as changes to that of the next."""
    changes = {"inherits": f"onnxruntime=={release(new['version'])}"}
    changes |= {key: old[key] for key in old if old[key] != new[key] and key != "operators"}
    changes["lacks"] = sorted(set(new["operators"]) - set(old["operators"]))
    for key in ("versions", "types"):
        changes[key] = {op: value for op, value in old[key].items() if value != new[key].get(op)}
    forms = {op: sorted(set(v) - set(new["forms"].get(op, ()))) for op, v in old["forms"].items()}
    return changes | {"forms": forms}


def write_onnxruntime():
    newer = None
    for version in RELEASES:
        table = registry.measure(version, RELEASES[0])
        path = DATA / "onnxruntime" / f"{release(version)}.toml"
        own = differences(table, newer) if newer else {"loader": "onnxruntime"} | table
        write(path, "the registry of CPU kernels", own)
        newer = table


if __name__ == "__main__":
    for target in sys.argv[1:] or ("onnxruntime", *runtimes.TARGETS[1:]):
        if target == "onnxruntime":
            write_onnxruntime()
        else:
            write(DATA / "measured" / f"{target}.toml", "probes", measure.measure(target))
