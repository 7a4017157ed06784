"""The mistakes that a user's target file can have, each with the nearest right name."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from onnxfix.errors import UsageError
from onnxfix.targets.loaders import LOADERS
from onnxfix.targets.target import CONTRIB, FUNCTIONS, WORKAROUNDS


def _is_words(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _is_count(value: object) -> bool:
    return type(value) is int and value > 0


def _is_span(value: Any) -> bool:
    is_pair = isinstance(value, list) and len(value) == 2 and all(map(_is_count, value))
    return is_pair and value[0] <= value[1]


Kind = tuple[str, Callable[[Any], bool]]
_TEXT: Kind = "text", lambda value: isinstance(value, str)
_FLAG: Kind = "true or false", lambda value: isinstance(value, bool)
_COUNT: Kind = "a number above 0", _is_count
_SPAN: Kind = "the lowest and the highest opset, as in [11, 17]", _is_span
_WORDS: Kind = 'a list of names, as in ["a", "b"]', _is_words
_KEYS: dict[str, Kind] = {
    **dict.fromkeys(("name", "version", "loader"), _TEXT),
    **dict.fromkeys(("static", "fold"), _FLAG),
    **dict.fromkeys(("ir_version", "ml_opset", "max_rank"), _COUNT),
    **dict.fromkeys(("operators", "adds", "lacks", "element_types", "workarounds"), _WORDS),
    "inherits": ("a target or a list of them", lambda v: isinstance(v, str) or _is_words(v)),
    "opset": _SPAN,
}
_SECTIONS = {"versions": _SPAN} | dict.fromkeys(("types", "constants", "forms", "allows"), _WORDS)
_KNOWN_DOMAINS = ("", "ai.onnx.ml", "com.microsoft")
_SHAPE_WORDS = ("dynamic", "empty", "rank", "varying")


def nearest(name: str, known: Iterable[str]) -> str:
    by_lower_case = {other.lower(): other for other in known}
    near = get_close_matches(name.lower(), by_lower_case, 1)
    return "".join(f"did you mean '{by_lower_case[other]}'?" for other in near)


def check_table(table: dict[str, Any], path: Path) -> None:
    try:
        _require_known(table, [*_KEYS, *_SECTIONS], "key")
        for key, value in table.items():
            if key in _SECTIONS:
                _check_section(key, value)
            else:
                _require_kind(key, value, _KEYS[key])
        _check_operators([*table.get("operators", ()), *table.get("lacks", ())])
        _check_types(table.get("element_types", ()))
        _check_workarounds(table.get("workarounds", ()))
        _require_known(filter(None, [table.get("loader")]), LOADERS, "loader")
    except UsageError as error:
        raise UsageError(f"the target {path}: {error}") from None


def _require_kind(key: str, value: object, kind: Kind) -> None:
    description, fits = kind
    if not fits(value):
        raise UsageError(f"{key} takes {description}, not {value!r}")


def _require_known(names: Iterable[str], known: Collection[str], what: str) -> None:
    for name in names:
        if name not in known:
            listed = f"it may be {', '.join(sorted(known))}" if len(known) < 30 else ""
            hint = nearest(name, known) or listed
            raise UsageError(f"unknown {what} '{name}'; {hint}".removesuffix("; "))


def _check_section(key: str, section: object) -> None:
    if not isinstance(section, dict):
        raise UsageError(f"{key} is a table with a line for each operator, below [{key}]")
    for op, value in section.items():
        if op in _KEYS:
            raise UsageError(f"{op} is below [{key}]; move it above the first table")
        if isinstance(value, dict):
            raise UsageError(f"in [{key}], put quotes around a name with dots, after '{op}'")
        _check_operators([op])
        _require_kind(f"{op} in [{key}]", value, _SECTIONS[key])
        if key == "types":
            _check_types(value)
        elif key != "versions":
            _check_parts(op, key, value)


def _check_operators(names: Iterable[str]) -> None:
    """Those of a vendor's domain are taken as they are."""
    from onnx import defs

    from onnxfix.targets import find_target

    known = {f"{schema.domain}.{schema.name}".lstrip(".") for schema in defs.get_all_schemas()}
    newest = find_target("onnxruntime==99.0")  # a release to come has the newest table
    known.update(newest.operators or (), [CONTRIB, FUNCTIONS])
    standard = [name for name in names if name.rpartition(".")[0] in _KNOWN_DOMAINS]
    _require_known(standard, known, "operator")


def _check_workarounds(names: Iterable[str]) -> None:
    from onnxfix.rewrites.lowering import all_rewrites

    forms = {rewrite.form for rewrites in all_rewrites().values() for rewrite in rewrites}
    _require_known(names, {*WORKAROUNDS, *forms} - {""}, "workaround")


def _check_types(names: Iterable[str]) -> None:
    from onnxfix.graph.dtypes import NAMES

    if "float32" in names or "float64" in names:
        raise UsageError("ONNX calls float32 'float', and float64 'double'")
    _require_known(names, set(NAMES.values()), "element type")


def _check_parts(op: str, key: str, entries: list[str]) -> None:
    """The names of inputs, outputs and attributes."""
    from onnxfix.graph.schemas import history

    domain, _, op_type = op.rpartition(".")
    schemas = history(domain, op_type)
    if not schemas:
        return
    known = {formal.name for schema in schemas for formal in schema.inputs}
    if key == "constants":
        _require_known(entries, known, f"input of {op}")
        return
    known.update(_SHAPE_WORDS, *(schema.attributes for schema in schemas))
    known.update(formal.name for schema in schemas for formal in schema.outputs)
    words = [word for entry in entries for word in entry.split()]
    _require_known(
        [re.split("[=<]", word.lstrip("!"))[0] for word in words], known, f"part of {op}"
    )
