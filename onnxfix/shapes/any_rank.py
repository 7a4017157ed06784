"""How far the open rank of an input with an empty shape reaches."""

from onnxfix.graph.index import Index
from onnxfix.graph.types import declared
from onnxfix.shapes.facts import Facts


def from_any_rank(index: Index, facts: Facts) -> dict[str, str]:
    """The values whose rank is open because an input has an empty shape, each with that input."""
    sources = {
        entry.name: entry.name
        for entry in index.model.graph.input
        if declared(entry.type).is_scalar and facts.get(index.main, entry.name).shape is None
    }
    for node in index.nodes() if sources else ():
        source = next((sources[name] for name in node.inputs if name in sources), None)
        if source is None:
            continue
        if callee := index.callee(node):
            pairs = zip(callee.inputs, node.inputs, strict=False)
            sources.update((formal, sources[name]) for formal, name in pairs if name in sources)
        for name in node.outputs:
            if name and facts.get(node.scope, name).shape is None:
                sources[name] = source
    return sources
