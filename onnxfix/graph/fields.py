"""Changing a repeated field of a proto without copying its items, which may hold weights."""

from collections.abc import Callable
from typing import Any


def arrange(field: Any, wanted: list[Any]) -> None:
    """Keep only these items, in this order."""
    position = {id(item): at for at, item in enumerate(wanted)}
    field.sort(key=lambda item: position.get(id(item), len(wanted)))
    del field[len(wanted) :]


def remove(field: Any, unwanted: Callable[[Any], bool]) -> None:
    kept = [item for item in field if not unwanted(item)]
    if len(kept) < len(field):
        arrange(field, kept)
