"""`--input-shape` on a static export: it becomes what an export for each other size is."""

import re

import numpy as np
import pytest
import random_lengths
from judges import assert_same, assert_valid, build, data, false_claims, run
from onnx import numpy_helper

import onnxfix

EXPORTED = 12
WEIGHTS = {"table": data(40, 8), "w": data(1, 12, 8), "r": data(1, 12, 4), "token": data(1, 1, 8)}
SCORES = "k = Transpose<perm=[0,2,1]>(x)  scores = MatMul(x, k) "


def exporter(nodes, constants=lambda n: {}, shape="1,{n},8"):
    """Gives the static export for a length."""

    def export(n):
        model = build(f"g (float[{shape.format(n=n)}] x) => (float[] y) {{ {nodes} }}", 18)
        used = {name: WEIGHTS[name] for name in re.findall(r"\w+", nodes) if name in WEIGHTS}
        for name, value in (used | constants(n)).items():
            array = np.array(value)
            array = array.astype(np.float32) if array.dtype == np.float64 else array
            model.graph.initializer.append(numpy_helper.from_array(array, name))
        return model

    return export


def causal(n):
    return np.triu(np.full((n, n), -np.inf), 1)


FOLLOWED = {
    "heads": exporter("y = Reshape(x, s)", lambda n: {"s": [1, n, 2, 4]}),
    "a -1 that is not the length": exporter("y = Reshape(x, s)", lambda n: {"s": [1, n, -1, 4]}),
    "merged and split again": exporter(
        "a = Reshape(x, s)  b = Relu(a)  y = Reshape(b, t)", lambda n: {"s": [2 * n, 4], "t": [n, 1, 8]}
    ),
    "scores": exporter(SCORES + "y = Reshape(scores, s)", lambda n: {"s": [n, 1, n]}),
    "causal mask": exporter(SCORES + "a = Add(scores, m)  y = Softmax(a)", lambda n: {"m": causal(n)}),
    "mask by Trilu": exporter(
        SCORES + "z = ConstantOfShape<value=float[1] {1}>(s)  m = Trilu<upper=0>(z)  y = Mul(scores, m)",
        lambda n: {"s": [n, n]},
    ),
    "padding mask and causal mask": exporter(
        SCORES + "p = ReduceMax(k, one)  e = Expand(p, s)  both = Add(e, m)  a = Add(scores, both)  y = Softmax(a)",
        lambda n: {"one": [1], "s": [1, n, n], "m": causal(n)},
    ),
    "position ids": exporter("p = Gather(table, i)  y = Add(x, p)", lambda n: {"i": [np.arange(n)]}),
    "positions by Range": exporter(
        "i = Range(a, b, c)  p = Gather(table, i)  y = Add(x, p)", lambda n: {"a": 2, "b": n + 2, "c": 1}
    ),
    "start of a table": exporter("p = Slice(table, a, b)  y = Add(x, p)", lambda n: {"a": [0], "b": [n]}),
    "mean spread over the length": exporter(
        "m = ReduceMean(x, one)  e = Expand(m, s)  y = Concat<axis=2>(x, e)", lambda n: {"one": [1], "s": [1, n, 8]}
    ),
    "Tile": exporter("e = Tile(token, s)  y = Concat<axis=2>(x, e)", lambda n: {"s": [1, n, 1]}),
    "Expand of the input": exporter("y = Expand(x, s)", lambda n: {"s": [3, n, 8]}),
    "Slice to the end": exporter("y = Slice(x, a, b, one)", lambda n: {"a": [1], "b": [n], "one": [1]}),
    "Split of a class token": exporter(
        "a = Concat<axis=1>(token, x)  t, y = Split<axis=1>(a, s)", lambda n: {"s": [1, n]}
    ),
    "last step": exporter("y = Gather<axis=1>(x, i)", lambda n: {"i": -1}),
    "Squeeze without axes": exporter("y = Squeeze(x)"),
    "sequence lengths": exporter(
        'a = Transpose<perm=[1,0,2]>(x)  y = GRU<hidden_size=4>(a, w, r, "", n)', lambda n: {"n": np.int32([n])}
    ),
    "a square of tokens": exporter(
        "a = Reshape(x, s)  b = Softmax(a)  y = Reshape(b, t)", lambda n: {"s": [1, n * n], "t": [n, n, 1]}, "1,{n},{n}"
    ),
}  # fmt: skip
# By the node that still needs the old size.
REFUSED = {
    "windows": ("Reshape", exporter("y = Reshape(x, s)", lambda n: {"s": [n // 4, 4, 8]})),
    "folded positions": ("Add", exporter("y = Add(x, p)", lambda n: {"p": data(n, 8)})),
    "linspace": ("Add", exporter("y = Add(x, p)", lambda n: {"p": np.linspace(0, 1, n)[:, None]})),
    "a mean's divisor": ("Div", exporter("s = ReduceSum(x, one)  y = Div(s, n)", lambda n: {"one": [1], "n": float(n)})),
    "its inverse": ("Mul", exporter("y = Mul(x, n)", lambda n: {"n": 1 / n})),
    "its root": ("Div", exporter("s = ReduceSum(x, one)  y = Div(s, n)", lambda n: {"one": [1], "n": n**0.5})),
    "averaging weights": ("MatMul", exporter("y = MatMul(m, x)", lambda n: {"m": np.full((1, n), 1 / n)})),
    "all but the last": ("Slice", exporter("y = Slice(x, a, b, one)", lambda n: {"a": [0], "b": [n - 1], "one": [1]})),
    "last step by number": ("Gather", exporter("y = Gather<axis=1>(x, i)", lambda n: {"i": n - 1})),
    "halves": ("Split", exporter("y, z = Split<axis=1>(x, s)", lambda n: {"s": [n // 2, n // 2]})),
    "dense layer": ("MatMul", exporter("a = Flatten(x)  y = MatMul(a, m)", lambda n: {"m": data(8 * n, 2)})),
    "adaptive pool": ("AveragePool", exporter("y = AveragePool<kernel_shape=[12]>(x)", shape="1,8,{n}")),
    "padded to 16": ("Pad", exporter("y = Pad(x, p)", lambda n: {"p": [0, 0, 0, 0, 16 - n, 0]})),
    "doubled": ("Resize", exporter('y = Resize(x, "", "", s)', lambda n: {"s": [1, 2 * n, 8]})),
    "channels": ("Conv", exporter("y = Conv(x, m)", lambda n: {"m": data(2, n, 1)})),
    "a target that is only partly computed": ("Reshape", exporter(
        SCORES + "a = Shape<start=2>(scores)  s = Concat<axis=0>(parts, a)  y = Reshape(scores, s)", lambda n: {"parts": [n // 4, 4]},
    )),
    "positions as fractions": ("Add", exporter("f = Div(p, n)  y = Add(x, f)", lambda n: {"p": np.arange(n * 1.0)[:, None], "n": float(n)})),
    "centred positions": ("Add", exporter("m = ReduceMean(p)  f = Sub(p, m)  y = Add(x, f)", lambda n: {"p": np.arange(n * 1.0)[:, None]})),
    "sorted": ("TopK", exporter("y, i = TopK<axis=1>(x, n)", lambda n: {"n": [n]})),
    "spread into an output": ("Expand", exporter("m = ReduceMean(x, one)  y = Expand(m, s)", lambda n: {"one": [1], "s": [1, n, 8]})),
    "padded by nothing": ("Pad", exporter("y = Pad(x, p)", lambda n: {"p": [0, 0, 0, 0, -n % 4, 0]})),
    "filled up to 16": ("Concat", exporter("y = Concat<axis=1>(x, z)", lambda n: {"z": np.zeros((1, 16 - n, 8))})),
    "scaled to 16": ("Resize", exporter('y = Resize(x, "", s)', lambda n: {"s": [1, 16 / n, 1]})),
    "adaptive maximum": ("MaxPool", exporter("y = MaxPool<kernel_shape=[4], strides=[4]>(x)", shape="1,8,{n}")),
    "backwards from the end": ("Slice", exporter("y = Slice(x, a, b, one, back)", lambda n: {"a": [0], "b": [n], "one": [1], "back": [-1]})),
    "flipped": ("Slice", exporter("y = Slice(x, a, b, one, a)", lambda n: {"a": [-1], "b": [-n - 1], "one": [1]})),
    "a float16 divisor": ("Div", exporter("h = Cast<to=10>(x)  y = Div(h, n)", lambda n: {"n": np.float16(n)})),
    "a root that is not folded": ("Div", exporter("r = Sqrt(n)  y = Div(x, r)", lambda n: {"n": float(n)})),
    "cast like the data": ("Div", exporter("c = CastLike(n, x)  y = Div(x, c)", lambda n: {"n": n})),
    "the centre": ("Div", exporter("a = Concat<axis=1>(x, x)  y = Div(a, n)", lambda n: {"n": n - 0.5})),
    "a Gram matrix": ("Div", exporter("k = Transpose<perm=[0,2,1]>(x)  g = MatMul(k, x)  y = Div(g, n)", lambda n: {"n": 8.0 * n})),
    "a covariance": ("Gemm", exporter("y = Gemm<transB=1, alpha=0.083333>(x, x)", shape="8,{n}")),
    "a decoded index": ("Mod", exporter(
        "p = MaxPool<kernel_shape=[2], strides=[2]>(x)  f = Flatten(p)  v, i = TopK(f, k)  y = Mod(i, n)", lambda n: {"k": [2], "n": n // 2}, "1,8,{n}",
    )),
    "spread before a Conv": ("Tile", exporter(
        "a = GlobalAveragePool(x)  y0 = Tile(a, s)  y = Conv(y0, m)", lambda n: {"s": [1, 1, n], "m": data(2, 8, 3)}, "1,8,{n}",
    )),
    "a decoder's steps": ("GRU", exporter(
        'm = ReduceMean(x, one)  h = MatMul(m, k)  "", y = GRU<hidden_size=4>(z, w, r, "", "", h)',
        lambda n: {"one": [1], "k": data(8, 4), "z": np.zeros((n, 1, 8))},
    )),
    "the length as an output": ("Identity", exporter("a = Relu(x)  y = Identity(n)", lambda n: {"n": [n]})),
    "behind a custom operator": ("Reshape", exporter("a = acme.Op(x)  y = Reshape(a, s)", lambda n: {"s": [n, 8]})),
}  # fmt: skip


def shape_at(export, length):
    (entry,) = export(EXPORTED).graph.input
    dims = [dim.dim_value for dim in entry.type.tensor_type.shape.dim]
    return [length if dim == EXPORTED else dim for dim in dims]


@pytest.mark.parametrize("name", FOLLOWED)
def test_it_gives_what_an_export_for_that_length_gives(name):
    export = FOLLOWED[name]
    freed = onnxfix.fix(export(EXPORTED), input_shapes={"x": shape_at(export, "T")})
    assert freed.ok, freed.findings
    assert_valid(freed.model)
    for length in (2, 8, EXPORTED, 25):
        feeds = {"x": data(*shape_at(export, length))}
        assert_same(run(freed.model, feeds, optimize=True), run(export(length), feeds), 1e-5)
    assert false_claims(freed.model, [feeds]) == []
    pinned = onnxfix.fix(export(EXPORTED), input_shapes={"x": shape_at(export, 25)})
    assert_same(run(pinned.model, feeds, optimize=True), run(export(25), feeds), 1e-5)


@pytest.mark.parametrize("length", ["T", 24])
@pytest.mark.parametrize("name", REFUSED)
def test_the_node_that_needs_the_old_size_is_named(name, length):
    op, export = REFUSED[name]
    with pytest.raises(onnxfix.UsageError, match=f"At {op} -> 'y0?', "):
        onnxfix.fix(export(EXPORTED), input_shapes={"x": shape_at(export, length)})


@pytest.mark.parametrize("batch", [{"dynamic_batch": True}, {}])
def test_a_length_and_the_batch_in_one_run(batch):
    export = FOLLOWED["padding mask and causal mask"]
    freed = onnxfix.fix(export(EXPORTED), input_shapes={"x": ["N", "T", 8]}, **batch).model
    x = data(3, 5, 8)
    rows = [run(export(5), {"x": row[None]})[0] for row in x]
    assert_same(run(freed, {"x": x}, optimize=True), [np.concatenate(rows)], 1e-5)


def test_height_and_width_keep_their_order_through_a_list_of_tokens():
    def export(h, w):
        return build(f"""g (float[1,2,{h},{w}] x) => (float[1,{h},{w},2] y)
            <int64[3] s = {{1,2,{h * w}}}, int64[4] t = {{1,{h},{w},2}}> {{
            a = Reshape(x, s)  b = Transpose<perm=[0,2,1]>(a)  y = Reshape(b, t) }}""")

    freed = onnxfix.fix(export(4, 4), input_shapes={"x": [1, 2, "H", "W"]}).model
    feeds = {"x": data(1, 2, 3, 5)}
    assert_same(run(freed, feeds, optimize=True), run(export(3, 5), feeds))


def test_a_custom_operator_is_a_warning():
    export = exporter("a = acme.Op(x)  y = MatMul(a, m)", lambda n: {"m": data(8, 2)})
    findings = onnxfix.fix(export(EXPORTED), input_shapes={"x": [1, "T", 8]}).findings
    assert [f.severity for f in findings if f.rule == "free-axis"] == ["warning"]


def test_a_refusal_can_be_overruled():
    model, shapes = REFUSED["its inverse"][1](EXPORTED), {"x": [1, "T", 8]}
    freed = onnxfix.fix(model, input_shapes=shapes, ignore=["free-axis"]).model
    assert_same(run(freed, {"x": data(1, 5, 8)}), [data(1, 5, 8) / EXPORTED], 1e-6)


def test_an_input_that_stays_fixed_is_named():
    model = build("g (float[1,12] x, float[1,12] mask) => (float[1,12] y) { y = Mul(x, mask) }")
    with pytest.raises(
        onnxfix.UsageError, match="axis 1 of 'mask' is fixed at 12; give that input"
    ):
        onnxfix.fix(model, input_shapes={"x": [1, "T"]})


def test_one_step_cannot_tell_a_position_from_a_bias():
    export = exporter("y = Add(x, p)", lambda n: {"p": data(1, n, 8)})
    with pytest.raises(onnxfix.UsageError, match="exported at 1"):
        onnxfix.fix(export(1), input_shapes={"x": [1, "T", 8]})


def test_a_multiple_of_one_step_goes_where_the_target_is_open():
    export = exporter(
        "a = Tile(x, k)  b = Softmax<axis=1>(a)  y = Reshape(b, s)",
        lambda n: {"k": [1, 3], "s": [-1, 3]},
        "1,{n}",
    )
    freed = onnxfix.fix(export(1), input_shapes={"x": [1, "T"]}).model
    assert_same(run(freed, {"x": data(1, 5)}), run(export(5), {"x": data(1, 5)}))


def test_a_first_axis_that_is_no_batch_is_a_length():
    export = exporter(
        "a = Softmax<axis=0>(x)  y = Reshape(a, s)", lambda n: {"s": [n, 2, 4]}, "{n},8"
    )
    freed = onnxfix.fix(export(EXPORTED), input_shapes={"x": ["T", 8]}).model
    assert_same(run(freed, {"x": data(5, 8)}), run(export(5), {"x": data(5, 8)}))


def test_a_loop_over_the_old_length_is_named():
    model = build("""g (float[12,8] x) => (float[12,8] y) <int64 n = {12}> {
        y = Loop(n, "") <body = b (int64 i, bool c) => (bool d, float[8] row) {
            d = Identity(c)  row = Gather(x, i) }> }""")
    with pytest.raises(onnxfix.UsageError, match="At Loop"):
        onnxfix.fix(model, input_shapes={"x": ["T", 8]})


@pytest.mark.parametrize(
    "nodes",
    ["y = Conv<strides=[2], pads=[0,1]>(x, m)", "a = Pad(x, p)  y = Conv<strides=[2]>(a, m)"],
)
def test_uneven_padding_may_be_what_same_gives(nodes):
    export = exporter(nodes, lambda n: {"m": data(2, 8, 3), "p": [0, 0, 0, 0, 0, 1]}, "1,8,{n}")
    with pytest.raises(onnxfix.UsageError, match=r"At Conv.* SAME"):
        onnxfix.fix(export(EXPORTED), input_shapes={"x": [1, 8, 13]})
    even = onnxfix.fix(export(EXPORTED), input_shapes={"x": [1, 8, 20]})
    feeds = {"x": data(1, 8, 20)}
    assert_same(run(even.model, feeds), run(export(20), feeds))


def test_even_padding_is_doubted_only_from_tensorflow():
    export = exporter("y = MaxPool<kernel_shape=[2], strides=[2], pads=[0,0]>(x)", shape="1,8,{n}")
    model, shapes = export(EXPORTED), {"x": [1, 8, "T"]}
    assert onnxfix.fix(model, input_shapes=shapes).ok
    model.producer_name = "tf2onnx"
    with pytest.raises(onnxfix.UsageError, match="SAME"):
        onnxfix.fix(model, input_shapes=shapes)


@pytest.mark.parametrize(
    ("nodes", "constant"),
    [("y = Reshape(x, c)", [1, -1, 8]), ("y = Gather<axis=1>(x, c)", 0)],
)
def test_at_length_1_the_length_looks_like_any_1(nodes, constant):
    with pytest.raises(onnxfix.UsageError, match="-> 'y'"):
        onnxfix.fix(exporter(nodes, lambda n: {"c": constant})(1), input_shapes={"x": [1, "T", 8]})


def test_a_relabelled_length_is_a_warning():
    model = exporter("y = Reshape(x, s)", lambda n: {"s": [1, n, 2, 4]}, "1,L,8")(EXPORTED)
    findings = onnxfix.fix(model, input_shapes={"x": [1, "T", 8]}).findings
    assert [f.severity for f in findings if f.rule == "free-axis"] == ["warning"]
    pinned = onnxfix.fix(model, dims={"L": EXPORTED}).model
    freed = onnxfix.fix(pinned, input_shapes={"x": [1, "T", 8]}).model
    assert_same(run(freed, {"x": data(1, 5, 8)}), [data(1, 5, 8).reshape(1, 5, 2, 4)])


@pytest.mark.parametrize("seed", range(40))
def test_a_random_graph_is_refused_or_right(seed):
    random_lengths.check(seed)
