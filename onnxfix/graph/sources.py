"""Which of the model's inputs a value comes from, for advice on what would make it a constant."""

import shlex

from onnxfix.graph.index import Scope


def feeding_inputs(scope: Scope, name: str) -> list[str]:
    """The inputs whose contents, and not just their shapes, go into the value."""
    pending, seen = [(scope.home(name), name)], set()
    while pending:
        home, name = place = pending.pop()
        if home is None or place in seen:
            continue
        seen.add(place)
        node = home.producers.get(name)
        if node and node.op not in ("Shape", "Size"):
            pending += [(home.home(read), read) for read in node.reads()]
    index = scope.index
    return [name for name in index.feeds if (index.main, name) in seen]


def way_to_fix(scope: Scope, name: str) -> str:
    """The options that would make a condition or a count a constant."""
    inputs = feeding_inputs(scope, name)
    if not inputs:
        return "pin the sizes that it follows with --dim"
    options = " ".join(f"--input-value {shlex.quote(f'{name}=...')}" for name in inputs[:3])
    return f"fix it with {options}"
