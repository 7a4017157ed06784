"""A file, a ModelProto and a graphsurgeon Graph get the same repairs, and the same last guard."""

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest
from files import snapshot, weighted_model
from judges import assert_same, assert_valid, build, copy_of, data, run
from nesting import nested
from onnx import helper, numpy_helper

import onnxfix
from onnxfix.fixers import loop
from onnxfix.run import one


def through_file(model, folder, **options):
    onnx.save(model, folder / "in.onnx")
    assert onnxfix.fix_file(folder / "in.onnx", folder / "out.onnx", **options).ok
    return onnx.load(folder / "out.onnx")


def through_proto(model, folder, **options):
    assert onnxfix.fix(model, inplace=True, **options).ok
    return model


def through_graph(model, folder, **options):
    graph = gs.import_onnx(model)
    assert onnxfix.fix(graph, **options).ok
    return gs.export_onnx(graph)


WAYS = [through_file, through_proto, through_graph]


def moving_weights():
    """Folding moves one weight out of its node, copies one, and derives one."""
    model = build(
        """g (float[2,64] x, float k) => (float[2,64] y) {
            t = Transpose(w)  i = Identity(c)  a = MatMul(x, t)  b = MatMul(a, i)  d = MatMul(b, c)
            y = Mul(d, k) }""",
        18,
    )
    w, c = (numpy_helper.from_array(data(64, 64) / n, name) for n, name in ((64, "w"), (99, "")))
    model.graph.node.insert(0, helper.make_node("Constant", [], ["c"], value=c))
    model.graph.initializer.append(w)
    return model


@pytest.mark.parametrize("place", ["graph", "if", "function"])
@pytest.mark.parametrize("way", WAYS)
def test_what_comes_and_goes_is_carried_back(way, place, tmp_path):
    model, x = nested(moving_weights(), place), data(2, 64)
    options = {"fold": True, "lower": ["functions"], "input_values": {"k": 2}}
    repaired = way(copy_of(model), tmp_path, **options)
    assert_valid(repaired)
    assert ([entry.name for entry in repaired.graph.input], len(repaired.functions)) == (["x"], 0)
    assert "Transpose" not in str(repaired.graph.node)
    assert_same(run(repaired, {"x": x}), run(model, {"x": x, "k": np.array(2, "f")}), 1e-5)


@pytest.mark.parametrize("way", [through_proto, through_graph])
def test_a_model_in_memory_is_verified(way, tmp_path):
    assert_valid(way(moving_weights(), tmp_path, fold=True, verify=True))


@pytest.mark.parametrize("way", WAYS)
def test_a_repair_that_does_harm_is_not_kept(way, monkeypatch, tmp_path):
    def harmful(model, weights, options):
        model.graph.node[0].attribute.add(name="unheard_of", type="INT")
        return loop.repair(model, weights, options)

    monkeypatch.setattr(one, "repair", harmful)
    monkeypatch.setattr(loop, "RULES", {n: loop.RULES[n] for n in ("dynamic-dim", "onnx-checker")})
    model = build("g (float[-1] x) => (float[-1] y) { y = Relu(x) }")
    given = copy_of(model)
    with pytest.raises(onnxfix.ModelError, match="bug in onnxfix"):
        way(given, tmp_path)
    assert given == model and "out.onnx" not in snapshot(tmp_path)


def test_references_into_a_proto_stay_valid():
    model = weighted_model()
    x, split = model.graph.input[0], model.graph.node[2]
    model.MergeFromString(b"\xc2\x3e\x03new")  # a field of a later onnx
    onnxfix.fix(model, inplace=True)
    assert (x.type.tensor_type.shape.dim[0].dim_param, len(split.input)) == ("x_dim0", 2)
    assert model.SerializeToString().endswith(b"new")


def test_a_graph_has_the_opset_that_graphsurgeon_exports():
    x, y = (gs.Variable(name, np.float32, [-1, 3, 4]) for name in "xy")
    node = gs.Node("Softmax", attrs={"axis": 1}, inputs=[x], outputs=[y])
    graph = gs.Graph([node], [x], [y], import_domains=[helper.make_opsetid("", 17)], ir_version=9)
    onnxfix.fix(graph)
    assert gs.export_onnx(graph).opset_import[0].version == 17
