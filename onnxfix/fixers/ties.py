"""Values that must share an element type, and the Casts that break such ties."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from onnxfix.fixers.context import Context
from onnxfix.graph.dtypes import FLOATS
from onnxfix.graph.index import Node, Scope

Value = tuple[Scope | None, str]


class StrayCast(NamedTuple):
    node: Node
    dtype: int  # that all else which meets its result has
    tied: list[Value]


def _ties(context: Context) -> tuple[dict[Value, list[Value]], set[Value]]:
    """The values that must share a type with each value, and those that inherit theirs."""
    ties: dict[Value, list[Value]] = defaultdict(list)
    inheriting = set()
    for node in context.index.nodes():
        schema, first = node.schema, dict[str, Value]()
        if schema is None:
            continue
        for names, formal_at in ((node.inputs, schema.input), (node.outputs, schema.output)):
            for position, name in enumerate(names):
                formal, value = formal_at(position), (node.scope.home(name), name)
                if not (name and formal and formal.variable):
                    continue
                anchor = first.setdefault(formal.variable, value)
                if anchor != value:
                    ties[anchor].append(value)
                    ties[value].append(anchor)
                    if names is node.outputs:
                        inheriting.add(value)
    return ties, inheriting


def _cast_of(value: Value) -> Node | None:
    node = value[0].producers.get(value[1]) if value[0] else None
    return node if node and node.op == "Cast" and node.get("to") else None


def stray_casts(context: Context) -> list[StrayCast]:
    if not context.facts.mixed_types:
        return []
    ties, inheriting = _ties(context)
    seen: set[Value] = set()
    found = []
    for start in context.index.nodes("Cast"):
        group: list[Value] = [(start.scope, name) for name in start.outputs]
        if not seen.isdisjoint(group):
            continue
        seen.update(group)
        for value in group:
            group += [tied for tied in dict.fromkeys(ties[value]) if tied not in seen]
            seen.update(ties[value])
        sources = [value for value in group if value not in inheriting]
        casts = filter(None, map(_cast_of, sources))
        demanded = {
            context.facts.get(s, name).dtype for s, name in sources if s and not _cast_of((s, name))
        } - {0}
        if len(demanded) == 1 and demanded <= FLOATS:
            stray = [cast for cast in casts if cast.get("to") in FLOATS - demanded]
            found += [StrayCast(cast, min(demanded), group) for cast in stray]
    return found


def disputed(context: Context) -> set[str]:
    """Values whose declared type may be the intended one."""
    return {name for cast in context.derived(stray_casts) for _, name in cast.tied}
