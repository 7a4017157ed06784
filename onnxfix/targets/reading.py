"""Finding a target's file, and laying it over those that it inherits."""

from __future__ import annotations

import re
import tomllib
from dataclasses import replace
from functools import cache, reduce
from pathlib import Path
from typing import Any

from onnxfix.errors import UsageError
from onnxfix.targets import TARGETS, Target
from onnxfix.targets.checking import check_table, nearest

DATA = Path(__file__).with_name("data")
_SHORT_NAMES = {"ort": "onnxruntime", "ov": "openvino", "trt": "tensorrt", "cv2": "opencv"}
Table = dict[str, Any]


def read_target(name: str) -> Target:
    if name.endswith(".toml"):
        return _layer(Target(), Path(name), ())
    return _built_in(name)


@cache
def _built_in(name: str) -> Target:
    return _inherit(Target(), name, ())


def _inherit(base: Target, name: str, heirs: tuple[Path, ...]) -> Target:
    """`base` with the limits of a built-in target."""
    if name in TARGETS:
        return _layer(base, DATA / f"{name}.toml", heirs)
    match = re.fullmatch(r"onnxruntime(?:==(\d+)\.(\d+)(?:\..*)?)?", name)
    if not match:
        known = ", ".join(["onnxruntime", "onnxruntime==X.Y", *TARGETS])
        hint = f"{near} The" if (near := _suggestion(name)) else "the"
        raise UsageError(
            f"unknown target '{name}'; {hint} targets are {known}, or a .toml file of your own"
        )
    files = {_numbers(path.stem): path for path in DATA.glob("onnxruntime/*.toml")}
    wanted = (int(match[1]), int(match[2])) if match[1] else _installed_release() or max(files)
    if wanted < min(files):
        raise UsageError("onnxruntime before 1.0 is not known; describe it in a .toml file")
    target = _layer(base, files[max(known for known in files if known <= wanted)], heirs)
    release = ".".join(map(str, wanted))
    return replace(target, name=f"onnxruntime {release}", release=release)


def _suggestion(name: str) -> str:
    if release := re.match(r"(?:onnxruntime|ort)\W*(\d+\.\d+)", name, re.IGNORECASE):
        return f"did you mean 'onnxruntime=={release[1]}'?"
    return nearest(_SHORT_NAMES.get(name.lower(), name), ["onnxruntime", *TARGETS])


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def _installed_release() -> tuple[int, ...]:
    from onnxfix.targets.loaders import LOADERS

    return _numbers(LOADERS["onnxruntime"].version() or "")


def _read(path: Path) -> Table:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read the target {path}: {error.strerror}") from error
    except ValueError as error:
        raise UsageError(f"the target {path} is not TOML: {error}") from error
    if DATA not in path.parents:
        check_table(table, path)
    return table


def _layer(base: Target, path: Path, heirs: tuple[Path, ...]) -> Target:
    """`base` with the limits of this file, and of those that it inherits."""
    if path.resolve() in heirs:
        raise UsageError(f"the target {path} inherits from itself")
    table, heirs = _read(path), (*heirs, path.resolve())
    parents = table.pop("inherits", [])
    if isinstance(parents, str):
        parents = [parents]
    for parent in parents:
        if parent.endswith(".toml"):
            base = _layer(base, path.parent / parent, heirs)
        else:
            base = _inherit(base, parent, heirs)
    return reduce(_set, table.items(), replace(base, name=path.stem))


def _set(target: Target, entry: tuple[str, Any]) -> Target:
    """Lists of what is refused add up. All else takes the place of what was inherited."""
    key, value = entry
    if key == "adds":
        operators = None if target.operators is None else target.operators.union(value)
        return replace(target, operators=operators, lacks=target.lacks.difference(value))
    if key == "allows":
        forms = {op: words.difference(value.get(op, ())) for op, words in target.forms.items()}
        return replace(target, forms=forms)
    if key == "loader":  # another runtime, even if it has the limits of an onnxruntime release
        release = target.release if value in ("", "onnxruntime") else None
        return replace(target, loader=value or None, release=release)
    old = getattr(target, key)
    if key in ("lacks", "workarounds"):
        value = old.union(value)
    elif key in ("operators", "element_types"):
        value = frozenset(value)
    elif key == "opset":
        value = tuple(value)
    elif key == "versions":
        value = old | {op: tuple(span) for op, span in value.items()}
    elif key == "types":
        value = old | {op: frozenset(names) for op, names in value.items()}
    elif key in ("constants", "forms"):
        value = old | {op: frozenset([*old.get(op, ()), *words]) for op, words in value.items()}
    return replace(target, **{key: value})
