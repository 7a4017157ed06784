"""`--dynamic-batch`: each row of a batch equals the original's result on that row."""

import numpy as np
import pytest
import random_rows
from judges import assert_same, assert_valid, build, copy_of, data, declared_dims, false_claims, run
from nesting import nested
from onnx import numpy_helper

import onnxfix


def model_of(nodes, shape="1,4,6", **constants):
    model = build(f"g (float[{shape}] x) => (float[] y) {{ {nodes} }}", 18)
    for name, value in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.array(value), name))
    return model


FOLLOWED = {
    "flatten": model_of("y = Reshape(x, s)", s=[1, -1]),
    "heads are merged": model_of(
        """a = Reshape(x, s)  b = Transpose<perm=[0,2,1,3]>(a)  c = Reshape(b, m)
        t = Transpose<perm=[0,2,1]>(c)  d = MatMul(c, t)  e = Add(d, mask)  f = Softmax(e)  y = Reshape(f, o)""",
        s=[1, 4, 2, 3], m=[2, 4, 3], o=[1, 2, 4, 4], mask=data(2, 4, 4),
    ),
    "moved and merged with the sequence": model_of(
        """a = Transpose<perm=[1,0,2]>(x)  h = Reshape(a, heads)  b = Softmax<axis=0>(h)  c = Reshape(b, s)
        d = Gemm(c, w)  e = Reshape(d, t)  y = Transpose<perm=[1,0,2]>(e)""",
        heads=[4, 2, 3], s=[4, 6], t=[4, 1, 5], w=data(6, 5),
    ),
    "class token": model_of("a = Concat<axis=1>(token, x)  y = Add(a, position)", token=data(1, 1, 6), position=data(1, 5, 6)),
    "resize": model_of('y = Resize(x, "", "", s)', s=[1, 4, 12]),
    "expand": model_of("a = Reshape(x, m)  b = Expand(a, s)  y = Reshape(b, o)", m=[4, 1, 6], s=[4, 3, 6], o=[1, -1]),
    "shared constant": model_of("a = Reshape(x, s)  b = Reshape(w, s)  y = Add(a, b)", s=[1, 24], w=data(24)),
    "recurrent state": model_of(
        'a = Transpose<perm=[1,0,2]>(x)  "", h = GRU<hidden_size=2>(a, w, r, "", "", h0)  y = Reshape(h, s)',
        w=data(1, 6, 6), r=data(1, 6, 2), h0=data(1, 1, 2), s=[1, 2],
    ),
    "dynamic length": model_of(
        "n = Shape<start=1, end=2>(x)  s = Concat<axis=0>(one, n, rest)  a = Reshape(x, s)  y = Reshape(a, t)",
        "1,L,6", one=[1], rest=[2, -1], t=[1, -1, 6],
    ),
    "indices into row 0": model_of("y = GatherND(x, i)", i=[[[0, 3], [0, 1]]]),
    "assignment to row 0": model_of("u = Gather<axis=1>(x, k)  v = Neg(u)  y = ScatterND(x, i, v)", k=[1], i=[[[0, 2]]]),
    "slice of all rows": model_of("y = Slice(x, s, e)", s=[0, 1], e=[1, 3]),
    "bias for each merged row": model_of("a = Reshape(x, s)  y = Gemm(a, w, c)", s=[4, 6], w=data(6, 2), c=data(4, 2)),
    "batch from Shape": model_of("s = Shape(x)  z = ConstantOfShape(s)  a = Concat<axis=1>(x, z)  y = Flatten(a)"),
    "the batch meets another axis": model_of("a = Flatten(x)  s = ReduceSum<keepdims=0>(a, k)  y = Div(a, s)", k=[1]),
    "stacks of two ranks": model_of(
        "a = Reshape(x, s)  b = Reshape(x, t)  y = MatMul(a, b)", s=[1, 4, 2, 3], t=[4, 3, 2]
    ),
    "product of a row with itself": model_of("a = Flatten(x)  t = Transpose(a)  y = MatMul(a, t)"),
    "Einsum": model_of('a = Reshape(x, s)  y = Einsum<equation="ij,kj->ik">(a, a)', s=[4, 6]),
    "Expand of the batch axis": model_of("y = Expand(x, s)", s=[3, 4, 6]),
    "squeezed": model_of("a = Squeeze(x, k)  b = Softmax<axis=0>(a)  y = Unsqueeze(b, k)", k=[0]),
    "squeezed into the output": model_of("y = Squeeze(x)"),
    "end token": model_of(
        """m = ReduceMax<keepdims=0>(x, k)  i = ArgMax<axis=1, keepdims=0>(m)
        a = Flatten<axis=2>(x)  y = Gather(a, i)""", k=[2],
    ),
    "slice assignment": model_of("u = Gather<axis=1>(x, k)  v = Neg(u)  y = ScatterElements<axis=1>(x, i, v)", k=[1], i=[[[2] * 6]]),
    "ReverseSequence": model_of("y = ReverseSequence<batch_axis=0, time_axis=1>(x, n)", n=[3]),
    "only its type is read": model_of("a = CastLike(w, x)  b = CastLike(x, a)  y = Add(a, b)", w=data(6)),
    "declared dynamic, but not so": model_of("y = Reshape(x, s)", "N,4,6", s=[1, 24]),
    "declared as 0": model_of("y = Reshape(x, s)", "0,4,6", s=[-1, 24]),
    "exported at 2": model_of("t = Expand(token, e)  a = Concat<axis=1>(t, x)  y = Reshape(a, s)", "2,4,6", token=data(1, 6), e=[2, 1, 6], s=[2, 30]),
}  # fmt: skip
REFUSED = {
    "ReduceMean": model_of("y = ReduceMean(x, axes)", axes=[0]),
    "Softmax": model_of("y = Softmax<axis=0>(x)"),
    "Gather": model_of("y = Gather(x, i)", i=0),
    "Concat": model_of("y = Concat<axis=0>(x, x)"),
    "Div": model_of("n = Size(x)  f = Cast<to=1>(n)  y = Div(x, f)"),
    "Einsum": model_of('y = Einsum<equation="aij,bij->aij">(x, x)'),
    "Conv": model_of("y = Conv(image, x)", image=data(1, 4, 8)),
    "Slice": model_of("y = Slice(x, a, b)", "N,4,6", a=[0], b=[1]),
    "LogSoftmax": model_of("a = Reshape(x, s)  y = LogSoftmax(a)", "N,4,6", s=[-1]),
    "MatMul": model_of("a = Flatten(x)  t = Transpose(a)  y = MatMul(a, t)", "N,4,6"),
    "ReduceMax": model_of("unknown = NonZero(x)  y = ReduceMax(x)", "N,4,6"),
    "acme.Op": model_of("y = acme.Op(x)"),
}


@pytest.mark.parametrize("name", FOLLOWED)
def test_rows_match(name):
    model, step = FOLLOWED[name], 2 if name == "exported at 2" else 1
    result, original = onnxfix.fix(model, dynamic_batch=True), copy_of(model)
    original.graph.input[0].type.tensor_type.shape.dim[0].dim_value = step
    assert result.ok, result.findings
    assert_valid(result.model)
    for batch in (1, 3, 17):
        x = data(batch * step, 4, 6)
        rows = [run(original, {"x": x[at : at + step]})[0] for at in range(0, len(x), step)]
        assert_same(run(result.model, {"x": x}, optimize=True), [np.concatenate(rows)], 1e-5)
        assert false_claims(result.model, [{"x": x}]) == []
    assert onnxfix.fix(result.model, dynamic_batch=True).status == "clean"


@pytest.mark.parametrize("op", REFUSED)
def test_a_node_that_mixes_rows_is_named(op):
    with pytest.raises(onnxfix.UsageError, match=f"through {op} -> 'y'"):
        onnxfix.fix(REFUSED[op], dynamic_batch=True)


def test_a_scalar_input_does_not_stop_it():
    model = build(
        "g (float[1,3] x, float t) => (float[1,3] y, int64[2] s) { y = Mul(x, t)  s = Shape(y) }"
    )
    freed = onnxfix.fix(model, dynamic_batch=True).model
    assert run(freed, {"x": data(5, 3), "t": data()}, optimize=True)[1].tolist() == [5, 3]


def test_input_shape_says_where_the_batch_is():
    text = """g (float[1,4] x, float[2,1,4] state, float[3] gain) => (float[2,1,4] y) <int64[3] s = {2,1,4}> {
        g = ReduceMax<keepdims=0>(gain)  a = Add(state, x)  b = Mul(a, g)  y = Reshape(b, s) }"""
    with pytest.raises(onnxfix.UsageError, match="--input-shape"):
        onnxfix.fix(build(text), dynamic_batch=True)
    shapes = {"state": [2, "B", 4], "gain": [3]}
    result = onnxfix.fix(build(text), dynamic_batch=True, input_shapes=shapes, verify=True)
    assert result.verification.status == "passed"
    assert run(result.model, {"x": data(5, 4), "state": data(2, 5, 4), "gain": data(3)})[
        0
    ].shape == (2, 5, 4)


@pytest.mark.parametrize(
    ("inputs", "shapes", "declared"),
    [
        ("float[12,1,8] x", {"x": ["T", "batch", 8]}, {"x": ["T", "batch", 8]}),
        ("float[12,1,8] x", {"x": ["T", "rows", 8]}, {"x": ["T", "rows", 8]}),
        ("float[1,12,8] x", {"x": [1, "N", 8]}, {"x": ["batch", "N", 8]}),
        ("float[1,12,8] x, float[12,8] z", {"x": [1, "T", 8], "z": ["T", 8]}, {"x": ["batch", "T", 8], "z": ["T", 8]}),
        ("float[1,8] x, float[K] z", {"z": ["K"]}, {"x": ["batch", 8], "z": ["K"]}),
        ("float[N,8] x, float[2,1,8] z", {"z": [2, "batch", 8]}, {"x": ["N", 8], "z": [2, "batch", 8]}),
    ],
)  # fmt: skip
def test_the_batch_axis_is_told_from_a_length(inputs, shapes, declared):
    node = "Add(x, z)" if " z" in inputs else "Neg(x)"
    model = build(f"g ({inputs}) => (float[] y) {{ y = {node} }}")
    result = onnxfix.fix(model, dynamic_batch=True, input_shapes=shapes)
    assert declared.items() <= declared_dims(result.model).items()


@pytest.mark.parametrize("batch", [4, -1, "B"])
def test_a_state_with_its_batch_on_axis_1(batch):
    model = build("g (float[1,8] x, float[1,1,8] h) => (float[1,1,8] y) { y = Add(x, h) }")
    freed = onnxfix.fix(model, input_shapes={"x": [batch, 8], "h": [1, batch, 8]}).model
    x, h = data(4, 8), data(1, 4, 8)
    assert_same(run(freed, {"x": x, "h": h}), [x + h])


@pytest.mark.parametrize("target", [[-1, 24], [1, 24]])
def test_dim_batch_pins_a_batch_of_another_name(target):
    model = model_of("y = Reshape(x, s)", "B,4,6", s=target)
    pinned = onnxfix.fix(model, dynamic_batch=True, dims={"batch": 4}).model
    assert (declared_dims(pinned)["x"], declared_dims(pinned)["y"]) == ([4, 4, 6], [4, 24])


def test_a_relabelled_resize_follows_the_batch():
    model = build("""g (float[N,4,6] x) => (float[N,4,12] y) <int64[3] s = {1,4,12}> {
        y = Resize(x, "", "", s) }""")
    freed = onnxfix.fix(model, dynamic_batch=True).model
    assert_same(run(freed, {"x": data(3, 4, 6)}), [data(3, 4, 6).repeat(2, axis=2)])


def rows_of(model, x):
    return [np.concatenate([run(model, {"x": row[None]})[0] for row in x])]


@pytest.mark.parametrize("seed", range(40))
def test_a_random_graph_is_refused_or_right(seed):
    random_rows.check(seed)


@pytest.mark.parametrize("name", ["class token", "recurrent state", "end token"])
@pytest.mark.parametrize(
    "options", [{"dynamic_batch": True, "dims": {"batch": 4}}, {"input_shapes": {"x": [4, 4, 6]}}]
)
def test_from_one_batch_size_to_another(name, options):
    pinned = onnxfix.fix(FOLLOWED[name], **options).model
    assert declared_dims(pinned)["y"][0] == 4
    assert_same(run(pinned, {"x": data(4, 4, 6)}), rows_of(FOLLOWED[name], data(4, 4, 6)), 1e-5)


@pytest.mark.parametrize(
    "text",
    [
        "g (float[texts,4] t, float[images,4] i) => (float[images,texts] y) { u = Transpose(t)  y = MatMul(i, u) }",
        "g (float[N,4] x) => (float[1,M] y) <int64[2] s = {1,-1}> { y = Reshape(x, s) }",
        "g (float[N,4] x) => (float[N,4] y) <int64[1] k = {1}> { s = ReduceSum<keepdims=0>(x, k)  y = Div(x, s) }",
    ],
)
def test_a_dynamic_model_stays_as_it_is(text):
    model = build(text)
    assert onnxfix.fix(model, dynamic_batch=True).model == onnxfix.fix(model).model


def test_only_the_batch_that_is_held_is_rewritten():
    model = build("""g (float[texts,2,2] t, float[images,4] i) => (float[images,texts] y) <int64[2] s = {1,4}> {
        r = Reshape(t, s)  u = Transpose(r)  y = MatMul(i, u) }""")
    t, i = data(3, 2, 2), data(5, 4)
    freed = onnxfix.fix(model, dynamic_batch=True).model
    assert_same(run(freed, {"t": t, "i": i}), [i @ t.reshape(3, 4).T], 1e-5)


@pytest.mark.parametrize("place", ["if", "function"])
def test_the_batch_goes_through_a_body_that_takes_it(place):
    model = nested(model_of("y = Softmax(x)"), place)
    freed = onnxfix.fix(model, dynamic_batch=True).model
    assert len(freed.functions) == len(model.functions)
    assert_same(run(freed, {"x": data(3, 4, 6)}), rows_of(model, data(3, 4, 6)))


def test_a_function_that_holds_the_batch_is_inlined():
    model = nested(FOLLOWED["flatten"], "function")
    freed = onnxfix.fix(model, dynamic_batch=True).model
    assert_same(run(freed, {"x": data(3, 4, 6)}), rows_of(model, data(3, 4, 6)))


@pytest.mark.parametrize(
    ("nodes", "is_held"),
    [
        ("a = Transpose<perm=[1,0,2]>(x)  y = Reshape(a, s)", True),
        ("a = Reshape(x, absorbs)  y = MatMul(a, w)", True),
        ("y = Reshape(x, absorbs)", False),
        ("a = Reshape(x, merges)  y = MatMul(a, w)", False),
    ],
)
def test_a_relabelled_export_is_noticed(nodes, is_held):
    model = model_of(nodes, "N,4,6", s=[4, 1, 6], absorbs=[1, 4, -1], merges=[-1, 6], w=data(6, 2))
    assert any(f.rule == "hard-coded-batch" for f in onnxfix.check(model).findings) == is_held
