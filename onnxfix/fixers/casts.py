"""Casts that a conversion to float16 left behind."""

from __future__ import annotations

from collections import defaultdict

from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.dtypes import FLOATS, dtype_text
from onnxfix.graph.index import Node, Scope
from onnxfix.graph.patch import Patch

Value = tuple[Scope | None, str]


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
                    inheriting.update([value] * (names is node.outputs))
    return ties, inheriting


def _cast_of(value: Value) -> Node | None:
    node = value[0].producers.get(value[1]) if value[0] else None
    return node if node and node.op == "Cast" and node.get("to") else None


@rule("float16-cast", "error", "facts")
def float16_cast(context: Context) -> Faults:
    """A Cast gives one float type where its readers demand another.

    Converters to float16 change the weights and annotations and can miss a Cast. `--unsafe-fixes`
    changes the Cast, if all else that meets its result, however far downstream, has one other
    float type.
    """
    if not context.facts.mixed_types:
        return
    ties, inheriting = _ties(context)
    seen: set[Value] = set()
    for start in context.index.nodes("Cast"):
        group: list[Value] = [(start.scope, name) for name in start.outputs]
        if not seen.isdisjoint(group):
            continue
        seen.update(group)
        for value in group:
            group += [tied for tied in dict.fromkeys(ties[value]) if tied not in seen]
            seen.update(ties[value])
        sources = [value for value in group if value not in inheriting]
        casts = list(filter(None, map(_cast_of, sources)))
        demanded = {
            context.facts.get(s, name).dtype for s, name in sources if s and not _cast_of((s, name))
        }
        if len(demanded := demanded - {0}) != 1 or not demanded <= FLOATS:
            continue
        (dtype,) = demanded
        for cast in casts:
            if cast.get("to") in FLOATS - demanded:
                if not context.options.unsafe_fixes:
                    context.disputed.update(name for _, name in group)
                patch = Patch(cast)
                patch.attributes["to"] = dtype
                old, new = dtype_text(cast.get("to")), dtype_text(dtype)
                yield Fault(
                    cast,
                    f"it gives {old} where its readers need {new}; cast to {new}",
                    patch,
                    unsafe=True,
                )
