"""Removing what only replaced nodes and inputs needed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from onnxfix.graph.fields import remove
from onnxfix.graph.index import Index, Node, Place, Scope, plain_domain


def sweep(index: Index, released: Iterable[Place]) -> bool:
    """Remove those of the values that have no reader left. Returns whether that took any node."""
    pending, uses = list(released), index.uses.copy()
    gone: dict[Scope, set[str]] = defaultdict(set)
    took_nodes = False
    while pending:
        home, name = pending.pop()
        if not home or uses[home, name] or name in gone[home] or name in home.input_names:
            continue
        node = home.producers.get(name)
        if node is None:
            gone[home].add(name)
        elif not any(uses[home, out] for out in node.outputs if out) and is_pure(node):
            gone[home].update(filter(None, node.outputs))
            took_nodes = True
            reads = list(_reads(node))
            uses.subtract(reads)
            pending += [(scope, read) for scope, read in reads if _encloses(scope, home)]
    for scope, names in gone.items():
        _drop(scope, names)
    return took_nodes


def is_pure(node: Node) -> bool:
    """A custom operator may have effects, and a subgraph may hold one."""
    is_known = node.schema is not None or node.domain == "com.microsoft"
    return is_known and all(is_pure(inner) for body in node.bodies for inner in body.nodes)


def _reads(node: Node) -> Iterator[Place]:
    yield from ((node.scope.home(name), name) for name in node.inputs if name)
    for body in node.bodies:
        for inner in body.nodes:
            yield from _reads(inner)


def _encloses(outer: Scope | None, scope: Scope) -> bool:
    return outer is not None and outer.depth <= scope.depth


def _drop(scope: Scope, names: set[str]) -> None:
    """Remove values, with the nodes that produce them and their annotations."""
    if not names:
        return
    if not names.isdisjoint(scope.producers):
        remove(scope.proto.node, lambda node: not names.isdisjoint(node.output))
    if scope.graph is not None:
        remove(scope.graph.initializer, lambda tensor: tensor.name in names)
        remove(scope.graph.sparse_initializer, lambda tensor: tensor.values.name in names)
    remove(scope.proto.value_info, lambda entry: entry.name in names)
    scope.defined -= names
    for name in names:
        scope.initializers.pop(name, None)


def drop_orphans(before: Index, after: Index) -> bool:
    """Remove the functions and imports that have lost their last user. Returns whether any had."""
    called, called_before = _called(after), _called(before)
    orphans = {id(scope.proto) for scope in called_before} - {id(scope.proto) for scope in called}
    remove(after.model.functions, lambda function: id(function) in orphans)
    kept = [root for root in after.roots if id(root.proto) not in orphans]
    needed = {"", *_domains(kept), *(function.domain for function in after.model.functions)}
    unused = _domains(before.roots) - needed
    if len(after.main.opsets) > len(unused):  # a model has to import something
        remove(after.model.opset_import, lambda entry: plain_domain(entry.domain) in unused)
    return bool(orphans or unused)


def _called(index: Index) -> list[Scope]:
    """The functions that the main graph reaches."""
    if not index.functions:
        return []
    reached = [index.main]
    seen = set(reached)
    for root in reached:
        callees = {index.callee(node) for scope in root.family() for node in scope.nodes}
        reached += [callee for callee in callees - seen if callee]
        seen.update(reached)
    return reached[1:]


def _domains(roots: list[Scope]) -> set[str]:
    return {node.domain for root in roots for scope in root.family() for node in scope.nodes}
