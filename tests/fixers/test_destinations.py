"""`--dim`, `--input-shape`, `--opset` and `--target`. tests/runtimes runs the real runtimes."""

import examples
import onnx
import pytest
from judges import assert_same, assert_valid, build, data, declared_dims, run
from nesting import PLACES, nested

import onnxfix

HALVES = "g (float[N,L] x) => (float[N,first] a, float[N,rest] b) <float[N,L] r> { r = Relu(x)  a, b = Split<axis=1, num_outputs=2>(r) }"


def remaining(model, **options):
    return [
        f.message
        for f in onnxfix.fix(model, **options).findings
        if f.severity == "error" and not f.fixed
    ]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("options", [{"dims": {"N": 2, "L": 7}}, {"input_shapes": {"x": (2, 7)}}])
def test_pinning_reaches_everything(place, options):
    computed = onnxfix.fix(build(HALVES, 18), split="sizes").model
    for model in (build(HALVES, 18), computed):
        pinned = onnxfix.fix(nested(model, place), **options).model
        assert_valid(pinned)
        assert all(isinstance(dim, int) for dims in declared_dims(pinned).values() for dim in dims)
        assert (
            b"num_outputs" not in pinned.SerializeToString()
            and b"Shape" not in pinned.SerializeToString()
        )
        assert_same(run(pinned, {"x": data(2, 7)}), run(model, {"x": data(2, 7)}))


def test_renaming_reaches_formulas_over_the_old_name():
    model = build('g (float[N,L] x) => (float[N,"2*L"] y) { y = Concat<axis=1>(x, x) }')
    assert declared_dims(onnxfix.fix(model, dims={"N": "batch", "L": "T"}).model) == {
        "x": ["batch", "T"],
        "y": ["batch", "2*T"],
    }


@pytest.mark.parametrize("node", ["Resize(x, , s)", "acme.Op(x)"])
def test_sizes_that_rest_on_the_old_inputs_go(node):
    text = f"g (float[1,1,9] x) => (float[1,1,3] y) <float[3] s = {{1,1,0.34}}> {{ y = {node} }}"
    model = build(text, domains={"acme": 1})
    assert declared_dims(onnxfix.fix(model, input_shapes={"x": [1, 1, "W"]}).model)["y"][2] is None


def test_a_dynamic_dim_in_input_shape_settles():
    options = {"input_shapes": {"x": [-1, "?"]}}
    once = onnxfix.fix(build("g (float[1,4] x) => (float[1,4] y) { y = Relu(x) }"), **options).model
    assert declared_dims(once)["y"] == ["x_dim0", "x_dim1"]
    assert onnxfix.fix(once, **options).model == once


@pytest.mark.parametrize(
    "node",
    [
        "Reshape(x, target)",
        "InstanceNormalization(x, w, w)",
        "PRelu(x, w)",
        "DepthToSpace<blocksize=2>(x)",
        "MaxPool<kernel_shape=[7,7]>(x)",
        'Einsum<equation="nchw,c->n">(x, w)',
    ],
)
def test_sizes_that_onnxruntime_would_refuse_are_refused(node):
    text = "g (float[N,C,H,W] x) => (float[] y) <int64[2] target = {0,8}, float[4] w = {1,1,1,1}>"
    model = build(f"{text} {{ y = {node} }}")
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run(model, {"x": data(2, 3, 2, 2)})
    with pytest.raises(onnxfix.UsageError, match="cannot take these shapes"):
        onnxfix.fix(model, dims={"C": 3, "H": 2, "W": 2})


def test_no_shape_node_is_put_below_an_input_of_any_rank():
    model = build("g (float x) => (float a, float b) { a, b = Split<num_outputs=2>(x) }", 18)
    with pytest.raises(onnxfix.UsageError, match="--input-shape x=any"):
        onnxfix.fix(model, opset=17)
    assert onnxfix.fix(model, split="sizes").model == model


def test_an_attribute_that_a_caller_leaves_out_is_settled_by_inlining():
    text = """g (float[2,3] x) => (float[1,1] y) { y = local.f(x) }
        <domain: "local", opset_import: ["": 17]> f <k> (a) => (b) { b = ReduceMean<axes: ints = @k>(a) }"""
    model, feeds = build(text, domains={"local": 1}), {"x": data(2, 3)}
    assert_same(run(onnxfix.fix(model, opset=18).model, feeds), run(model, feeds))


def test_input_names_may_hold_anything(onnxfix_command, tmp_path):
    onnx.save(
        build('g (float[N] "a/b:0=c") => (float[N] y) { y = Relu("a/b:0=c") }'),
        tmp_path / "in.onnx",
    )
    for text, dims in (("2,H", [2, "H"]), ("", []), ("any", None)):
        assert onnxfix_command("in.onnx", "out.onnx", "--input-shape", f"a/b:0=c={text}")[0] == 0
        assert declared_dims(onnx.load(tmp_path / "out.onnx"))["a/b:0=c"] == dims


def test_a_shape_that_the_graph_cannot_take_is_refused():
    model = build("g (float[N,K] x, float[8,2] w) => (float[N,out] y) { [fc] y = MatMul(x, w) }")
    with pytest.raises(onnxfix.UsageError, match=r"MatMul 'fc'.*axis 1 of 'x' .* is 9 .* is 8"):
        onnxfix.fix(model, dims={"K": 9})
    with pytest.raises(onnxfix.UsageError, match="axis 1 of 'y' is 2"):
        onnxfix.fix(model, dims={"out": 3})


def test_pinning_removes_a_branch_that_can_no_longer_pass_the_checker():
    model = examples.model("constant-if")
    model.graph.output[0].type.tensor_type.ClearField("shape")
    pinned = onnxfix.fix(model, input_shapes={"x": [2, 3, 4]}).model
    assert_valid(pinned)
    assert run(pinned, {"x": data(2, 3, 4)})[0].shape == (2, 3, 4)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(("source", "opset"), [(11, 13), (11, 21), (13, 11), (18, 12), (7, 13)])
@pytest.mark.parametrize("attributes", ["", "<axis=0>", "<axis=1>", "<axis=2>"])
def test_softmax_keeps_its_meaning(place, source, opset, attributes):
    model = build(
        f"g (float[N,3,4] x) => (float[N,3,4] y) {{ y = Softmax{attributes}(x) }}", source
    )
    converted = onnxfix.fix(nested(model, place if source > 7 else "graph"), opset=opset).model
    assert_valid(converted)
    assert converted.opset_import[0].version == opset
    assert_same(run(converted, {"x": data(2, 3, 4)}), run(model, {"x": data(2, 3, 4)}), 1e-6)


def test_an_old_opset_goes_through_onnxs_converter():
    model = build(
        "g (float[2,4] x, float[2,4] z) => (float[2,4] y) { y = Add<broadcast=0>(x, z) }", 6, ir=3
    )
    assert_same(
        run(onnxfix.fix(model, opset=13).model, {"x": data(2, 4), "z": data(2, 4)}),
        [data(2, 4) * 2],
    )


def test_num_outputs_on_a_dynamic_axis_goes_to_opset_17():
    converted = onnxfix.fix(model := build(HALVES, 18), opset=17).model
    assert_valid(converted)
    for length in (4, 7):
        assert_same(run(converted, {"x": data(2, length)}), run(model, {"x": data(2, length)}))


def test_what_blocks_is_counted_by_operator_and_nothing_changes():
    text = """g (string[N] x) => (string[N] y) {
        [one] a = StringConcat(x, x)  [two] y = StringConcat(a, x) }"""
    model = build(text, 21)
    with pytest.raises(onnxfix.UsageError, match=r"StringConcat 'one' and 1 more.*opset 20"):
        onnxfix.fix(model, opset=17)
    assert "StringConcat 'one'" in remaining(model, target="onnxruntime==1.16")[0]
    assert onnxfix.fix(model, target="onnxruntime==1.16").model.opset_import == model.opset_import


def test_an_operator_from_a_later_opset_names_the_cure():
    model = build("g (float[N] x) => (float[N] y) { y = Gelu(x) }", 17)
    assert "--opset 20" in remaining(model)[0]
    assert_valid(onnxfix.fix(model, opset=20).model)


def test_the_installed_onnxruntime_loads_the_newest_of_onnx():
    model = build(
        "g (float[N] x) => (float[N] y) { y = Relu(x) }",
        onnx.defs.onnx_opset_version(),
        onnx.IR_VERSION,
    )
    assert run(onnxfix.fix(model, target="onnxruntime").model, {"x": data(2)})[0].shape == (2,)


def test_an_ir_version_that_the_content_needs_stays():
    model = build("g (int4[N] x) => (int4[N] y) { y = Identity(x) }", 21, 10)
    assert any("int4 needs" in message for message in remaining(model, target="onnxruntime==1.17"))


def test_targets_name_what_is_still_dynamic():
    model = build(HALVES, 18)
    assert ["--dim N=" in m or "--dim L=" in m for m in remaining(model, target="qnn")] == [
        True,
        True,
    ]
    assert "--dim L=" in remaining(model, target="tract")[0]
    for target in ("qnn", "tract", "cann"):
        assert remaining(model, target=target, dims={"N": 1, "L": 6}) == []
    found = build("g (float[4] x) => (int64[1,?] y) { [find] k = NonZero(x)  y = Neg(k) }")
    assert "depends on the data from NonZero 'find'" in remaining(found, target="cann")[0]


def test_an_empty_chunk_that_is_read_remains_for_qnn():
    model = examples.model("empty-chunk")
    model.graph.output.add(name="unused")
    assert "'unused'" in remaining(model, target="qnn")[0]


@pytest.mark.parametrize(
    ("node", "imports", "sure"),
    [
        ("Softmax(x)", [], False),
        ("Softmax<axis=-1>(x)", [], True),
        ("Softmax(x)", [11, 13], False),
        ("acme.Op(x)", [17], False),
    ],
)
def test_an_import_that_does_not_follow_from_the_nodes_is_opt_in(node, imports, sure):
    model = build(f"g (float[2,3,4] x) => (float[2,3,4] y) {{ y = {node} }}")
    del model.opset_import[:]
    model.opset_import.extend(onnx.helper.make_opsetid("", version) for version in imports)
    assert ["--unsafe-fixes" in message for message in remaining(model)] == [True] * (not sure)
    assert_valid(onnxfix.fix(model, unsafe_fixes=True).model)


def test_initializers_that_differ_are_not_merged():
    model = build("g (float[N] x) => (float[N] y) <float w = {2}, float w = {3}> { y = Mul(x, w) }")
    assert "different contents" in remaining(model)[0]
