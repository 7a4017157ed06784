"""Option values as people type them, also in the ways of trtexec, onnxsim and polygraphy."""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from onnxfix.errors import UsageError

Value = TypeVar("Value")
_NUMBER = re.compile(r"-?[0-9]+")
_SHAPE_FORM = "--input-shape x=1,3,H,W"


def parse_dims(texts: Iterable[str]) -> dict[str, str]:
    entries = []
    for text in texts:  # "T=5,B=2" is two, and "Max(1,T)=5" is one
        parts = text.split(",")
        entries += parts if all("=" in part for part in parts) else [text]
    return _by_name("--dim", (_assignment(entry, "--dim NAME=4") for entry in entries), str)


def parse_values(texts: Iterable[str]) -> dict[str, Any]:
    pairs = (_assignment(text, "--input-value x=true") for text in texts)
    return _by_name("--input-value", pairs, _value)


def parse_shapes(texts: Iterable[str]) -> dict[str, list[str] | None]:
    """A shape without a name, which is for a model's only input, comes under the name ""."""
    pairs = (_named_shape(entry) for text in texts for entry in _entries(text))
    return _by_name("--input-shape", pairs, _shape)


def _by_name(
    option: str, pairs: Iterable[tuple[str, str]], parse: Callable[[str], Value]
) -> dict[str, Value]:
    found: dict[str, Value] = {}
    for name, text in pairs:
        value = parse(text)
        if found.setdefault(name, value) != value:
            raise UsageError(f"{option} gives '{name}' twice")
    return found


def _assignment(text: str, form: str, sign: str = "=") -> tuple[str, str]:
    name, _, value = text.rpartition(sign)  # a name may hold the sign itself
    if not name:
        raise UsageError(f"'{text}' does not have the form of {form}")
    return name, value


def _value(text: str) -> Any:
    try:
        value = json.loads(re.sub("(?i)true|false", lambda word: word[0].lower(), text))
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, int | float | list):
        raise UsageError(f"--input-value: '{text}' is no number, boolean or list like [1,2]")
    return value


def _entries(text: str) -> list[str]:
    """One for each input in "a:1x3,b:4" or "a:[1,3] b:[4]". The first name may hold spaces."""
    start = sign.end() if (sign := re.search("[:=]", text)) else len(text)
    rest, *others = re.split(r"[,;\s]+(?=[^,;\s]+[:=])", text[start:])
    return [text[:start] + rest, *others]


def _named_shape(entry: str) -> tuple[str, str]:
    if re.fullmatch(r"[\[(]?-?[0-9][-0-9x, ]*[\])]?", entry):
        return "", entry
    name, shape = _assignment(entry, _SHAPE_FORM, "=" if "=" in entry else ":")
    return _unquoted(name), shape


def _unquoted(text: str) -> str:
    quoted = re.fullmatch(r"(['\"])(.+)\1", text)
    return quoted[2] if quoted else text


def _shape(text: str) -> list[str] | None:
    inner = text.strip()
    if inner == "any":
        return None
    if bracketed := re.fullmatch(r"\[(.*)\]|\((.*)\)", inner):
        inner = (bracketed[1] or bracketed[2] or "").strip()
    if inner in ("", "scalar"):
        return []
    dims = [_unquoted(dim.strip()) for dim in _split_dims(inner)]
    if "" in dims:
        raise UsageError(f"--input-shape: '{text}' has an empty dim")
    if not all(map(_is_dim, dims)):
        raise UsageError(f"--input-shape: '{text}' is no shape; write it as in x=1,3,H,W")
    return dims


def _split_dims(text: str) -> list[str]:
    if "," in text:
        return text.removesuffix(",").split(",")
    words = text.split()
    if len(words) > 1:  # "1 3 H W", but not the names "batch size" and "past + 1"
        is_list = all(re.fullmatch(r"-?\w+|\?", word) for word in words)
        return words if is_list and any(map(_NUMBER.fullmatch, words)) else [text]
    parts = re.split(r"(?<=[0-9A-Z?])x|x(?=-?[0-9])|(?<=[0-9])X(?=[0-9])", text)
    names = [part for part in parts if not _NUMBER.fullmatch(part)]
    # "1xseq", "batchx3x224" and "Nx3", but not the name "idx1"
    has_sizes = _NUMBER.fullmatch(parts[0]) or len(parts) - len(names) > 1
    return parts if has_sizes or all(map(str.isupper, names)) else [text]


def _is_dim(text: str) -> bool:
    """A size, a placeholder, or a name or formula."""
    if _NUMBER.fullmatch(text) or text in ("?", "*"):
        return True
    is_garbled = re.search(r"^[0-9.]+[^\W\d]|[\[\]{};]", text) or text.count("(") != text.count(")")
    return any(map(str.isalpha, text)) and not is_garbled
