"""How far the inputs reach: their contents, and the open rank of one with an empty shape."""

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
    if not sources:
        return sources
    for node in index.nodes():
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


def from_data(index: Index) -> set[str]:
    """Values that are computed from the contents of the inputs, not just from their shapes."""
    names = set(index.feeds).union(*(scope.inputs for scope in index.functions.values()))
    for node in index.nodes():
        if node.op not in ("Shape", "Size") and not names.isdisjoint(node.reads()):
            names.update(node.outputs, *(body.inputs for body in node.bodies))
    return names
