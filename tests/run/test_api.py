"""The library."""

import inspect
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import examples
import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest
from cases import CASES, FLAGS
from files import assert_repaired, save, weighted_model
from judges import assert_same, assert_valid, build, copy_of, data, run, without_annotations
from nesting import nested
from onnx import numpy_helper

import onnxfix
from onnxfix.options import Keywords, Options


def test_public_names():
    assert sorted(onnxfix.__all__) == [
        *(
            "Finding",
            "ModelError",
            "OnnxFixError",
            "Result",
            "UsageError",
            "Verification",
            "WriteError",
        ),
        *("check", "check_inputs", "fix", "fix_file", "fix_many"),
    ]


def test_every_option_is_a_keyword():
    assert {*Keywords.__annotations__, "share_data"} == set(inspect.signature(Options).parameters)
    with pytest.raises(TypeError, match="'opsets'"):
        onnxfix.fix(weighted_model(), opsets=17)


def test_the_argument_changes_only_in_place(capfd):
    model = weighted_model()
    copied = onnxfix.fix(model)
    assert not onnxfix.check(model).ok
    assert model == weighted_model() != copied.model
    assert onnxfix.fix(model, inplace=True).model is model
    assert model == copied.model
    assert capfd.readouterr() == ("", "")


def test_a_refusal_leaves_the_model_as_it_was():
    model = weighted_model()
    with pytest.raises(onnxfix.UsageError, match="MatMul"):
        onnxfix.fix(model, inplace=True, input_shapes={"x": [1, 63]})
    assert model == weighted_model()


def test_in_place_does_not_touch_the_weights():
    model = weighted_model()
    onnxfix.fix(model)
    model.graph.initializer.append(numpy_helper.from_array(np.zeros(4 << 20, np.float32), "big"))
    weight = model.graph.initializer[0]
    tracemalloc.start()
    onnxfix.fix(model, inplace=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20
    assert model.graph.initializer[0] is weight


def test_external_data_need_not_be_loaded(tmp_path):
    model = onnx.load(save(tmp_path / "in.onnx", data="w.bin"), load_external_data=False)
    result = onnxfix.fix(model)
    assert result.ok
    onnx.save(result.model, tmp_path / "out.onnx")
    assert_repaired(tmp_path / "out.onnx")


@pytest.mark.parametrize("model", ["in.onnx", None, onnx.ModelProto()])
def test_what_is_no_model(model):
    with pytest.raises(onnxfix.OnnxFixError):
        onnxfix.fix(model)


def test_threads_get_the_same_results():
    models = [case()[0] for case in CASES.values()] * 2

    def repair(model):
        return onnxfix.fix(model, annotate=True).model.SerializeToString()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(repair, models)) == list(map(repair, models))


def check_fix_many(folder, executor):
    for seed in range(3):
        save(folder / "in" / f"{seed}.onnx", seed, f"{seed}.bin")
    (folder / "in" / "bad.onnx").write_bytes(b"")
    results = list(onnxfix.fix_many([folder / "in"], folder / "out", executor, split="sizes"))
    assert sorted(result.status for result in results) == ["failed", *["fixed"] * 3]
    assert all(len(pickle.dumps(result)) < 4000 for result in results)
    for seed in range(3):
        assert_repaired(folder / "out" / f"{seed}.onnx", seed)


def test_fix_many(tmp_path):
    check_fix_many(tmp_path, None)


def test_fix_many_on_dask(tmp_path):
    from distributed import Client, LocalCluster

    settings = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with LocalCluster(n_workers=1, **settings) as cluster, Client(cluster) as client:
        check_fix_many(tmp_path, client.get_executor())


# graphsurgeon's own import drops or refuses what these are about.
LOST_ON_IMPORT = {
    "no_opset_import",
    "opset_imported_twice",
    "initializer_in_inputs",
    "unused_initializer",
}
LOST_ON_IMPORT |= {"any_rank_input", "unsorted_through_a_subgraph"}


@pytest.mark.parametrize("name", sorted(CASES.keys() - LOST_ON_IMPORT))
def test_graphsurgeon_graph_is_repaired(name):
    faulty, healthy, runs = CASES[name]()
    graph = gs.import_onnx(faulty)
    result = onnxfix.fix(graph, **examples.keywords(FLAGS.get(name, "")))
    assert result.ok and result.model is graph
    assert_valid(exported := gs.export_onnx(graph))
    for feeds in runs:
        assert_same(run(exported, feeds), run(without_annotations(healthy), feeds), 1e-6)


@pytest.mark.parametrize(
    ("place", "target"), [("graph", None), ("if", None), ("if", "tensorrt"), ("function", None)]
)
def test_references_into_a_graph_stay_valid(place, target):
    graph = gs.import_onnx(nested(weighted_model(), place))
    body = graph.functions[0] if place == "function" else [graph, *graph.subgraphs()][-1]
    (x,), first = graph.inputs, body.nodes[0]
    assert onnxfix.fix(graph, target=target).ok
    assert graph.inputs[0] is x and x.shape == ["x_dim0", 64]
    assert target or body.nodes[0] is first
    feeds = {"x": data(2, 64)}
    expected = run(onnxfix.fix(weighted_model()).model, feeds)
    assert_same(run(gs.export_onnx(graph.cleanup().toposort()), feeds), expected)


def test_a_graph_built_by_hand():
    x, a, b = (
        gs.Variable(n, np.float32, shape) for n, shape in (("x", [-1, 5]), ("a", None), ("b", None))
    )
    weight = gs.Constant("w", np.ones((5, 100), np.float32))
    graph = gs.Graph(inputs=[x], outputs=[a, b], opset=18, ir_version=8)
    (hidden,) = graph.layer(op="MatMul", inputs=[x, weight], outputs=["hidden"])
    graph.layer(op="Split", inputs=[hidden], outputs=[a, b], attrs={"axis": 1})
    product, split = graph.nodes
    assert onnxfix.fix(graph).ok
    assert (graph.nodes[0], graph.nodes[1]) == (product, split) and product.inputs[1] is weight
    assert (split.inputs[1].values.tolist(), a.shape) == ([50, 50], ["x_dim0", 50])
    assert_valid(gs.export_onnx(graph))


def test_a_healthy_proto_is_returned_equal():
    model = build("g (float[N] x) => (float[N] y) { y = Relu(x) }")
    assert onnxfix.fix(copy_of(model), inplace=True).model == model


def test_tensors_that_share_a_name_are_not_rewired():
    x, a, y = (gs.Variable(name, np.float32, [-1]) for name in "xay")
    one, five = (gs.Constant("c", np.float32([value])) for value in (1, 5))
    nodes = [
        gs.Node("Add", inputs=[x, one], outputs=[a]),
        gs.Node("Mul", inputs=[a, five], outputs=[y]),
    ]
    with pytest.raises(onnxfix.ModelError, match="'c'"):
        onnxfix.fix(gs.Graph(nodes, inputs=[x], outputs=[y]))
    assert nodes[0].inputs[1] is one


@pytest.mark.parametrize("seed", [0, 1])
def test_check_compares_large_duplicates_by_content(seed):
    model = weighted_model()
    model.graph.initializer.append(weighted_model(seed).graph.initializer[0])
    (finding,) = [f for f in onnxfix.check(model).findings if f.rule == "duplicate-initializer"]
    assert finding.details["fixable"] == (seed == 0)
