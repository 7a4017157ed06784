"""The same model, with its nodes moved into a subgraph or a function."""

import onnx
from judges import copy_of
from onnx import helper

PLACES = ("graph", "if", "loop", "function")


def nested(model, place):
    """The inputs and outputs stay, apart from the outputs' names."""
    if place == "graph":
        return model
    model = copy_of(model)
    graph, inner = model.graph, onnx.GraphProto()
    inner.CopyFrom(graph)
    del inner.input[:], graph.node[:], graph.initializer[:], graph.value_info[:]
    for output in graph.output:
        output.name += "_outer"
    outputs = [output.name for output in graph.output]
    if place == "function":
        inputs = [entry.name for entry in graph.input]
        constants = [helper.make_node("Constant", [], [t.name], value=t) for t in inner.initializer]
        names = [output.name for output in inner.output]
        nodes = [*constants, *inner.node]
        function = helper.make_function("nest", "body", inputs, names, nodes, model.opset_import)
        function.value_info.extend(inner.value_info)
        model.functions.append(function)
        model.opset_import.add(domain="nest", version=1)
        model.ir_version = max(model.ir_version, 10)
        graph.node.append(helper.make_node("body", inputs, outputs, domain="nest"))
        return model
    graph.initializer.append(helper.make_tensor("nest_true", onnx.TensorProto.BOOL, [], [True]))
    if place == "if":
        branches = {"then_branch": inner, "else_branch": inner}
        graph.node.append(helper.make_node("If", ["nest_true"], outputs, **branches))
        return model
    value = helper.make_tensor_value_info
    inner.input.extend([value("nest_i", 7, []), value("nest_go", 9, [])])
    inner.node.append(helper.make_node("Identity", ["nest_go"], ["nest_again"]))
    inner.output.insert(0, value("nest_again", 9, []))
    graph.initializer.extend([helper.make_tensor(f"nest_{n}", 7, [], [n]) for n in (0, 1)])
    stacks = [f"{name}_stack" for name in outputs]
    graph.node.append(helper.make_node("Loop", ["nest_1", "nest_true"], stacks, body=inner))
    for stack, name in zip(stacks, outputs, strict=True):
        graph.node.append(helper.make_node("Gather", [stack, "nest_0"], [name]))
    return model
