"""Faults to inject into a healthy model. Each returns whether it found a place."""

import onnx
from judges import graphs
from onnx import helper, numpy_helper

AXES_INPUT_FROM = {"Squeeze": 13, "Unsqueeze": 13, "ReduceSum": 13, "Split": 13}
AXES_INPUT_FROM |= dict.fromkeys(["ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"], 18)


def pick(rng, items):
    items = list(items)
    return rng.choice(items) if items else None


def constants(graph):
    inputs = {entry.name for entry in graph.input}
    found = {t.name: t for t in graph.initializer if t.name not in inputs}
    found |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    return {name: t for name, t in found.items() if t.data_type == 7 and len(t.dims) == 1}


def shuffle_nodes(model, rng):
    graph = pick(rng, [g for g in graphs(model.graph) if len(g.node) > 1])
    if graph is not None:
        graph.node.sort(key=lambda _: rng.random())
    return graph is not None


def repeat_node_names(model, rng):
    for node in model.graph.node[:50]:
        node.name = "node"
    return len(model.graph.node) > 1


def drop_graph_name(model, rng):
    pick(rng, graphs(model.graph)).name = ""
    return True


def repeat_initializer(model, rng):
    if (tensor := pick(rng, model.graph.initializer)) is not None:
        model.graph.initializer.append(tensor)
    return tensor is not None


def repeat_import(model, rng):
    model.opset_import.append(model.opset_import[0])
    return True


def import_too_new(model, rng):
    if unused := all(entry.domain != "ai.onnx.ml" for entry in model.opset_import):
        model.opset_import.add(domain="ai.onnx.ml", version=99)
    return unused


def lower_ir_version(model, rng):
    model.ir_version = rng.choice([0, 3])
    return True


def misspell_dims(model, rng):
    entry = pick(rng, [*model.graph.input, *model.graph.output])
    dims = [dim for dim in entry.type.tensor_type.shape.dim if entry.type.HasField("tensor_type")]
    for dim in dims:
        if not dim.dim_value or entry in model.graph.output:
            dim.CopyFrom(rng.choice([type(dim)(dim_value=-1), type(dim)(dim_param="?")]))
    return bool(dims)


def add_orphan(model, rng):
    model.graph.value_info.append(helper.make_tensor_value_info("no such value", 1, [-1]))
    return True


def stale_annotation(model, rng):
    """On a value whose rank onnx can infer, so that the claim can be refuted."""
    known = onnx.shape_inference.infer_shapes(model).graph
    entry = pick(
        rng, [e for e in (*known.value_info, *known.output) if e.type.tensor_type.shape.dim]
    )
    if entry is not None:
        tensor = entry.type.tensor_type
        dtype = rng.choice([tensor.elem_type, 6 if tensor.elem_type != 6 else 1])
        shape = [7] * (len(tensor.shape.dim) + 1)
        model.graph.value_info.append(helper.make_tensor_value_info(entry.name, dtype, shape))
    return entry is not None


def move_value(model, rng):
    """Between attribute and input, to the form of the other opset."""
    graph, opset = model.graph, next((e.version for e in model.opset_import if not e.domain), 0)
    node = pick(rng, [n for n in graph.node if n.op_type in AXES_INPUT_FROM and not n.domain])
    if node is None:
        return False
    name = "split" if node.op_type == "Split" else "axes"
    attribute = next((a for a in node.attribute if a.name == name), None)
    if opset < AXES_INPUT_FROM[node.op_type] and attribute is not None:
        value = helper.make_tensor(
            f"{node.output[0]}_moved", 7, [len(attribute.ints)], attribute.ints
        )
        graph.initializer.append(value)
        node.input.append(value.name)
        node.attribute.remove(attribute)
        return True
    tensor = constants(graph).get(node.input[-1]) if len(node.input) == 2 else None
    if opset < AXES_INPUT_FROM[node.op_type] or tensor is None or not tensor.dims[0]:
        return False
    node.attribute.append(helper.make_attribute(name, numpy_helper.to_array(tensor).tolist()))
    del node.input[1]
    return True


def narrow_index(model, rng):
    known = constants(model.graph)
    ops = ("Reshape", "Expand", "Tile", "Split", "Unsqueeze", "Squeeze", "Pad", "TopK")
    node = pick(
        rng,
        [n for n in model.graph.node if n.op_type in ops and n.input[1:2] and n.input[1] in known],
    )
    if node is not None:
        values = numpy_helper.to_array(known[node.input[1]]).astype("int32")
        node.input[1] = f"{node.output[0]}_narrow"
        model.graph.initializer.append(numpy_helper.from_array(values, node.input[1]))
    return node is not None


# A stale annotation comes first, while onnx can still infer the model.
FAULTS = [
    stale_annotation,
    move_value,
    narrow_index,
    misspell_dims,
    add_orphan,
    shuffle_nodes,
    repeat_node_names,
    drop_graph_name,
    repeat_initializer,
    repeat_import,
    import_too_new,
    lower_ir_version,
]


def inject(model, rng):
    """One to three faults. Returns their names."""
    while True:
        chosen = sorted(rng.sample(FAULTS, rng.randint(1, 3)), key=FAULTS.index)
        if names := [fault.__name__ for fault in chosen if fault(model, rng)]:
            return names
