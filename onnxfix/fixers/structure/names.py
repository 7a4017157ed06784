"""Names and order."""

from collections import Counter, defaultdict
from functools import partial

from onnxfix.findings import count_text
from onnxfix.fixers.rule import Context, Fault, Faults, Repair, rule
from onnxfix.graph.editor import Editor
from onnxfix.graph.fields import arrange
from onnxfix.graph.index import Node, Scope
from onnxfix.graph.names import Names
from onnxfix.graph.order import sorted_nodes


@rule("invalid-text", "error")
def invalid_text(context: Context) -> Faults:
    r"""A name or other text is not UTF-8.

    onnx's checker refuses such a model. Each invalid byte is spelled as `\xNN` wherever the text
    occurs. The names of the model's inputs and outputs change only with `--unsafe-fixes`.
    """
    main = context.index.main
    for text in list(context.invalid_text):
        yield Fault(
            f"'{text[:60]}'",
            "this text is not UTF-8; escape the invalid bytes",
            lambda _, text=text: context.invalid_text.pop(text),  # type: ignore[misc]
            unsafe=text in main.inputs or text in main.outputs,
        )


@rule("shadowed-name", "error", repeats=True)
def shadowed_name(context: Context) -> Faults:
    """A subgraph defines a value under a name that an enclosing graph uses.

    The checker or onnxruntime reports that the graph is not in single static assignment form. The
    inner value is renamed. Nodes that stand before its definition go on reading the outer one.
    """
    found_at = None
    for scope in sorted(context.index.scopes[1:], key=lambda scope: -scope.depth):
        if found_at not in (None, scope.depth):
            return  # the next round sees the outer graphs with the inner names settled
        counts = _definitions(scope)
        for name in sorted(name for name in scope.defined if _shadows(scope, name)):
            if _is_bound_by_name(scope, name):
                continue
            found_at = scope.depth
            yield Fault(
                f"'{name}'{scope.where}",
                "an enclosing graph has a value of this name; rename the inner one",
                partial(Editor.rename, scope=scope, name=name, definitions=counts[name]),
                severity=None if name in scope.producers else "warning",
            )


def _is_bound_by_name(scope: Scope, name: str) -> bool:
    """An operator that is not ONNX's, such as BeamSearch, may find its subgraph's ends by name."""
    is_end = name in scope.input_names or name in scope.outputs
    return is_end and scope.owner is not None and scope.owner.schema is None


def _shadows(scope: Scope, name: str) -> bool:
    while scope.owner and scope.parent:
        # A subgraph may use the name of its own node's output, which does not exist yet.
        if name in scope.parent.defined and name not in scope.owner.outputs:
            return True
        scope = scope.parent
    return False


def _definitions(scope: Scope) -> Counter[str]:
    given = scope.input_names.union(scope.initializers, scope.sparse)
    return Counter([*given, *(name for node in scope.nodes for name in node.outputs)])


@rule("duplicate-value", "error")
def duplicate_value(context: Context) -> Faults:
    """Several nodes of one graph produce the same name.

    Nothing says which one a reader means. `--unsafe-fixes` does as onnxruntime does for constants,
    where the last one holds for all readers. Other nodes, which it refuses, are taken as a program:
    each reader gets the latest definition above it, and the last definition keeps the name.
    """
    for scope in context.index.scopes:
        for name, producers in sorted(_rivals(scope).items()):
            is_given = name in scope.input_names or name in scope.sparse
            is_stored = name in scope.initializers
            sources = ["the graph's input or initializer"] if is_given or is_stored else []
            what = " and ".join(sources + [node.label for node in producers[:3]])
            repair: Repair | None = None
            cure = "number the definitions"
            if not is_given and all(node.op == "Constant" for node in producers):
                repair, cure = partial(_keep_last, name, producers), "keep the last"
            elif not sources and all(node.outputs.count(name) == 1 for node in producers):
                count = len(producers) - 1
                repair = partial(Editor.rename, scope=scope, name=name, definitions=count)
            message = f"it is defined more than once, by {what}; {cure if repair else 'rename one'}"
            yield Fault(f"'{name}'{scope.where}", message, repair, unsafe=True)


def _keep_last(name: str, constants: list[Node], editor: Editor) -> None:
    scope = constants[0].scope
    for node in constants[:-1]:
        editor.drop(scope, "node", node.proto)
    if name in scope.initializers:
        editor.drop(scope, "initializer", scope.initializers[name])


def _rivals(scope: Scope) -> dict[str, list[Node]]:
    """The producers of each name that is defined more than once."""
    producers = defaultdict(list)
    if scope.ambiguous:
        for node in scope.nodes:
            for name in scope.ambiguous.intersection(node.outputs):
                producers[name].append(node)
    return producers


@rule("outer-value-output", "error")
def outer_value_output(context: Context) -> Faults:
    """A subgraph returns a value of an enclosing graph directly.

    The checker and onnxruntime want a node in between, so an Identity is added.
    """
    for scope in (scope for scope in context.index.scopes if scope.parent):
        for position, name in enumerate(scope.outputs):
            if name and name not in scope.defined and not _is_bound_by_name(scope, name):
                yield Fault(
                    f"output '{name}'{scope.where}",
                    "it belongs to an enclosing graph; pass it through an Identity",
                    partial(Editor.pass_output, scope=scope, position=position, op="Identity"),
                )


@rule("node-order", "error")
def node_order(context: Context) -> Faults:
    """A node stands before one whose output it reads.

    The checker wants nodes in topological order. Each producer moves up before its first reader,
    counting what subgraphs read. All else keeps its order.
    """
    for scope in context.index.scopes:
        if (nodes := sorted_nodes(scope)) != scope.nodes:
            first = next(old for old, new in zip(scope.nodes, nodes, strict=True) if old is not new)
            yield Fault(
                scope.label,
                f"{first.label} stands before a node that it reads from; sort the nodes",
                partial(_reorder, scope, nodes),
            )


def _reorder(scope: Scope, nodes: list[Node], editor: Editor) -> None:
    arrange(editor.open(scope.proto).node, [node.proto for node in nodes])


@rule("graph-name", "error")
def graph_name(context: Context) -> Faults:
    """A graph has no name.

    The checker demands one. A subgraph is named after its attribute, and the main graph `main`.
    """
    for scope in context.index.scopes:
        if scope.graph is not None and not scope.graph.name:
            name = scope.attribute or "main"
            yield Fault(
                scope.label,
                f"it has no name; call it '{name}'",
                partial(Editor.set_label, bearer=scope, name=name),
            )


@rule("node-name", "error")
def node_name(context: Context) -> Faults:
    """Several nodes of one graph have the same name.

    onnxruntime refuses the model, unless they are Constant nodes or stand in a function; that is a
    note. The first node keeps the name, and the others get a number.
    """
    names = None
    for scope in context.index.scopes:
        counts = Counter([node.proto.name for node in scope.nodes])
        if not any(name and count > 1 for name, count in counts.items()):
            continue
        names = names or Names(node.proto.name for node in context.index.nodes())
        seen = set()
        real = Counter(node.proto.name for node in scope.nodes if node.op != "Constant")
        for node in scope.nodes:
            if (name := node.proto.name) and name in seen:
                new = names.fresh(name)
                message = (
                    f"{count_text(counts[name], 'node')} have this name; call this one '{new}'"
                )
                is_refused = real[name] > 1 and scope.root.graph is not None
                repair = partial(Editor.set_label, bearer=node, name=new)
                yield Fault(node, message, repair, None if is_refused else "note")
            seen.add(name)
