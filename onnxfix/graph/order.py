"""The order in which nodes can run, and graphs that have none."""

import shlex
from collections.abc import Collection

from onnxfix import limits
from onnxfix.errors import ModelError
from onnxfix.graph.index import Index, Node, Scope


def require_walkable(index: Index, declared: Collection[str]) -> None:
    """`declared` are the values that may be missing, since they are to become inputs."""
    for scope in index.scopes:
        allowed = declared if scope is index.main else ()
        if scope.parent is None and (missing := [n for n in scope.captures if n not in allowed]):
            _refuse_dangling(scope, missing[0])
        sorted_nodes(scope)
    known: dict[Scope, tuple[int, int]] = {}
    roots = index.roots if index.functions else []
    for root in roots:
        if _extent(root, known, ())[0] > limits.INLINED_NODES:
            raise ModelError(f"the function calls expand to over {limits.INLINED_NODES:,} nodes")


def _refuse_dangling(root: Scope, name: str) -> None:
    readers = [
        node
        for scope in root.family()
        for node in scope.nodes
        if name in node.inputs and scope.home(name) is None
    ]
    if not readers:
        raise ModelError(
            f"a graph returns '{name}', which nothing produces; export the model again"
        )
    advice = "export the model again"
    if root.graph is not None:
        advice = f"to make it an input, give --input-shape {shlex.quote(f'{name}=...')}"
    raise ModelError(
        f"{readers[0]} reads '{name}', which no node, input or initializer produces; {advice}"
    )


def _extent(
    scope: Scope, known: dict[Scope, tuple[int, int]], path: tuple[Scope, ...]
) -> tuple[int, int]:
    """The number of nodes and the depth, with all calls inlined."""
    if scope in path:
        raise ModelError(f"function '{scope.proto.name}' calls itself, which ONNX forbids")
    if len(path) + known.get(scope, (0, 0))[1] > limits.NESTING:
        raise ModelError(f"functions and subgraphs are nested more than {limits.NESTING} deep")
    if scope not in known:
        inner = [
            _extent(body, known, (*path, scope))
            for node in scope.nodes
            for body in (*node.bodies, scope.index.callee(node))
            if body
        ]
        deepest = max((depth + 1 for _, depth in inner), default=0)
        known[scope] = len(scope.nodes) + sum(count for count, _ in inner), deepest
    return known[scope]


def sorted_nodes(scope: Scope) -> list[Node]:
    """The nodes as they are listed, except that a producer moves up before its first reader."""
    if scope.is_sorted:
        return scope.nodes
    position = {node: at for at, node in enumerate(scope.nodes)}
    done: dict[Node, None] = {}
    for start in scope.nodes:
        path = {} if start in done else {start: _needs(start, position)}
        while path:
            pending = next(reversed(path.values()))
            if not pending:
                done[path.popitem()[0]] = None
            elif (needed := pending.pop()) in path:
                _refuse_cycle(list(path)[list(path).index(needed) :])
            elif needed not in done:
                path[needed] = _needs(needed, position)
    return list(done)


def _needs(node: Node, position: dict[Node, int]) -> list[Node]:
    """The nodes of its scope that it reads from, the earliest last."""
    scope, found = node.scope, []
    for name in node.reads():
        producer = scope.producers.get(name)
        if producer is None or name in scope.ambiguous:
            continue
        # Ahead of its own definition, a name that shadows another means the outer one.
        is_outer = scope.parent is not None and scope.parent.home(name) is not None
        if position[producer] < position[node] or not is_outer:
            found.append(producer)
    return sorted(found, key=position.__getitem__, reverse=True)


def _refuse_cycle(cycle: list[Node]) -> None:
    labels = ", ".join(node.label for node in cycle[:6]) + (", ..." if len(cycle) > 6 else "")
    raise ModelError(
        f"the graph has a cycle through {labels}{cycle[0].scope.where}; no order can run it"
    )
