"""Tiny faulty ONNX models, each with a healthy twin and valid feeds.

CASES maps a name to a function returning (faulty, healthy, feeds_list).
The healthy twin computes what the faulty model was meant to compute.

Three sets say how a repair tool should treat a case:
  VALID        the "faulty" model is legal ONNX; only some consumer chokes on it
  LEAVE_ALONE  traps: a repair must not narrow or change these (faulty == healthy)
  NEEDS_INTENT the repair changes or guesses behaviour, so it should be opt-in

FLAGS gives the options under which a case must come right; the rest need none.
"""

import numpy as np
from judges import build, data

FLAGS = {
    "split_uneven_dynamic": "--target openvino",
    "dim_name_not_identifier": "--target tract",
    "if_guards_squeeze": "--target tract",
    "ir_version_too_new": "--target onnxruntime",
    "zero_dim_as_dynamic": "--input-shape x=N,L",
    "false_shared_symbol": "--input-shape memory=memory_len,4",
    "reshape_hardcoded_batch": "--dynamic-batch",
    "fp16_cast_not_updated": "--unsafe-fixes",
    "initializer_in_inputs": "--unsafe-fixes",
    "unused_initializer": "--unsafe-fixes",
}
CASES = {}
VALID, LEAVE_ALONE, NEEDS_INTENT = set(), set(), set()


def case(*groups):
    def register(fn):
        CASES[fn.__name__] = fn
        for group in groups:
            group.add(fn.__name__)
        return fn

    return register


def twins(template, bad, good, **options):
    """Build the template twice, with each @ replaced by the bad or the good text."""
    return tuple(build(template.replace("@", part), **options) for part in (bad, good))


def xs(*shapes):
    return [{"x": data(*shape)} for shape in shapes]


def both_branches(*shapes):
    return [{"x": data(*s), "c": np.array(c)} for s in shapes for c in (True, False)]


# ---------------------------------------------------------------- Split


@case()
def split18_no_sizes():
    """Opset 18 Split with neither sizes nor num_outputs."""
    text = "g (float[N,6] x) => (float[N,3] a, float[N,3] b) { a, b = Split<axis=1@>(x) }"
    return *twins(text, "", ", num_outputs=2", opset=18), xs((1, 6), (3, 6))


@case()
def split_attr_in_opset13():
    """Sizes still in the attribute although opset 13 wants an input."""
    head = "g (float[N,6] x) => (float[N,2] a, float[N,4] b)"
    bad = build(head + "{ a, b = Split<axis=1, split=[2,4]>(x) }", 13)
    good = build(head + "<int64[2] s = {2,4}> { a, b = Split<axis=1>(x, s) }", 13)
    return bad, good, xs((1, 6), (3, 6))


@case(VALID)
def split_uneven_static():
    """10 in 3 parts is 4, 4, 2 (numpy's array_split would give 4, 3, 3)."""
    head = "g (float[N,10] x) => (float[N,4] a, float[N,4] b, float[N,2] c)"
    bad = build(head + "{ a, b, c = Split<axis=-1, num_outputs=3>(x) }", 18)
    good = build(head + "<int64[3] s = {4,4,2}> { a, b, c = Split<axis=-1>(x, s) }", 18)
    return bad, good, xs((1, 10), (2, 10))


@case(VALID)
def split_uneven_dynamic():
    """num_outputs on a dynamic axis: the sizes have to be computed in the graph."""
    head = "g (float[2,L] x) => (float[2,?] a, float[2,?] b)"
    bad = build(head + "{ a, b = Split<axis=1, num_outputs=2>(x) }", 18)
    good = build(
        head
        + """<int64[1] two = {2}> {
        n = Shape<start=1>(x)
        tail = Div(n, two)
        first = Sub(n, tail)
        s = Concat<axis=0>(first, tail)
        a, b = Split<axis=1>(x, s) }""",
        18,
    )
    return bad, good, xs((2, 6), (2, 7))


# ---------------------------------------------------------------- other node/opset mismatches


@case()
def reduce_axes_attr_in_opset18():
    """ReduceMean keeps its axes attribute under an opset 18 label."""
    head = "g (float[N,4] x) => (float[N,1] y)"
    bad = build(head + "{ y = ReduceMean<axes=[1]>(x) }", 18)
    good = build(head + "<int64[1] ax = {1}> { y = ReduceMean(x, ax) }", 18)
    return bad, good, xs((2, 4), (3, 4))


# ---------------------------------------------------------------- spelling of dynamic dims


@case()
def negative_dims():
    """-1 stands for 'dynamic', and shape inference takes it for a size."""
    text = "g (float[%s,4] x) => (float[%s,4] y) { y = Concat<axis=0>(x, x) }"
    return build(text % ("-1", "-1")), build(text % ("N", "?")), xs((1, 4), (3, 4))


@case(NEEDS_INTENT)
def zero_dim_as_dynamic():
    """0 stands for 'dynamic' here; elsewhere it is a real, empty axis."""
    text = "g (float[N,@] x) => (float[N,@] y) { y = Relu(x) }"
    return *twins(text, "0", "L"), xs((1, 4), (2, 7))


@case()
def false_shared_symbol():
    """Two inputs of different lengths are both called 'seq'."""
    text = """g (float[seq,4] x, float[@,4] memory) => (float[seq,4] y) {
        k = Tanh(memory)
        m = ReduceMean<axes=[0]>(k)
        a = Mul(x, m)
        y = Sigmoid(a) }"""
    feeds = [{"x": data(n, 4), "memory": data(m, 4)} for n, m in ((1, 5), (6, 2))]
    return *twins(text, "seq", "memory_len"), feeds


@case(VALID)
def placeholder_for_known_dim():
    """An invented name stands where the size is provably 4."""
    text = "g (float[N,4] x) => (float[N,@] y) <float[N,@] a> { a = Relu(x)  y = Sigmoid(a) }"
    return *twins(text, "Relu_a_dim_1", "4"), xs((1, 4), (3, 4))


@case()
def dim_name_not_identifier():
    """A dim name that is not an identifier."""
    text = "g (float[@,4] x) => (float[@,4] y) { y = Relu(x) }"
    return *twins(text, '"batch size"', "batch_size"), xs((1, 4), (3, 4))


# ---------------------------------------------------------------- wrong declared shapes


@case()
def stale_value_info_batch():
    """Input and output were made dynamic, value_info still says batch 1."""
    text = """g (float[N,4] x) => (float[N,4] y) <float[@,4] a, float[@,4] b> {
        a = Relu(x)
        b = Neg(a)
        y = Exp(b) }"""
    return *twins(text, "1", "N"), xs((1, 4), (3, 4))


@case()
def stale_value_info_feeds_shape():
    """A stale batch of 1 reaches Shape, so a mean over rows is divided by the wrong count."""
    text = """g (float[N,4] x) => (float[4] y) <float[@,4] a, int64[1] zero = {0}> {
        a = Abs(x)
        s = Shape(a)
        n = Gather(s, zero)
        count = Cast<to=1>(n)
        total = ReduceSum<keepdims=0>(a, zero)
        y = Div(total, count) }"""
    return *twins(text, "1", "N"), xs((1, 4), (3, 4))


@case()
def wrong_output_rank():
    """Output declared with rank 2, computed with rank 3."""
    text = "g (float[1,T,5] x) => (float[@] y) { y = Transpose<perm=[1,0,2]>(x) }"
    return *twins(text, "1,T", "T,1,5"), xs((1, 3, 5), (1, 6, 5))


@case()
def shape_output_not_rank1():
    """value_info calls the result of Shape a scalar."""
    text = """g (float[N,4] x) => (float[N,4] y) <int64@ s> {
        s = Shape(x)
        ones = ConstantOfShape<value=float[1] {1}>(s)
        y = Add(x, ones) }"""
    return *twins(text, "", "[2]"), xs((1, 4), (3, 4))


@case(NEEDS_INTENT)
def reshape_hardcoded_batch():
    """Dynamic batch, but a Reshape target starts with 1 and already holds a -1."""
    text = "g (float[N,2,3] x) => (float[N,6] y) <int64[2] s = {@,-1}> { y = Reshape(x, s) }"
    return *twins(text, "1", "0"), xs((1, 2, 3), (4, 2, 3))


# ---------------------------------------------------------------- empty, missing and zero shapes


@case()
def missing_output_shape():
    """The output has an element type and no shape field."""
    text = "g (float[N,4] x) => (float[@] y) { y = Softmax(x) }"
    return *twins(text, "", "N,4"), xs((1, 4), (3, 4))


@case(LEAVE_ALONE)
def any_rank_input():
    """onnxruntime accepts any rank for an input with an empty shape."""
    text = "g (float x) => (float y) { y = Relu(x) }"
    return build(text), build(text), xs((), (3,), (2, 4))


# ---------------------------------------------------------------- element types


@case()
def wrong_output_type():
    """ArgMax gives int64, the output says float."""
    text = "g (float[N,4] x) => (@[N] y) { y = ArgMax<axis=1, keepdims=0>(x) }"
    return *twins(text, "float", "int64"), xs((1, 4), (3, 4))


@case(NEEDS_INTENT)
def fp16_cast_not_updated():
    """After a float16 conversion the value_info is right and the Cast is wrong."""
    text = """g (int32[N] x, float16[N] w) => (float16[N] y) <float16[N] f> {
        f = Cast<to=@>(x)
        y = Mul(f, w) }"""
    feeds = [{"x": np.arange(n, dtype=np.int32), "w": data(n).astype(np.float16)} for n in (2, 5)]
    return *twins(text, "1", "10"), feeds


# ---------------------------------------------------------------- model header


@case()
def ir_version_too_new():
    """A plain opset 17 graph stamped with a newer IR version than runtimes know."""
    text = "g (float[N,4] x) => (float[N,4] y) { y = Relu(x) }"
    return build(text, ir=20), build(text), xs((1, 4), (3, 4))


@case(VALID)
def unused_opset_too_new():
    """An import that no node uses is newer than the runtime allows."""
    text = "g (float[N,4] x) => (float[N,4] y) { y = Relu(x) }"
    return build(text, domains={"ai.onnx.ml": 9}), build(text), xs((1, 4), (3, 4))


@case()
def missing_opset_import():
    """A com.microsoft node without an import of that domain."""
    text = "g (float[N,4] x) => (float[N,4] y) { y = com.microsoft.Gelu(x) }"
    return build(text), build(text, domains={"com.microsoft": 1}), xs((1, 4), (3, 4))


@case()
def ir3_initializer_not_input():
    """IR 3 requires every initializer to be listed as an input."""
    text = "g (float[N,2] x) => (float[N,2] y) <float[2] w = {2,3}> { y = Mul(x, w) }"
    return build(text, 8, ir=3), build(text, 8, ir=4), xs((1, 2), (3, 2))


# ---------------------------------------------------------------- graph structure


@case()
def duplicate_node_names():
    """Two nodes share a name."""
    text = "g (float[N,4] x) => (float[N,4] y) { [fc] a = Exp(x)  [@] y = Neg(a) }"
    return *twins(text, "fc", "fc_1"), xs((1, 4), (3, 4))


@case()
def subgraph_returns_outer_value():
    """A branch returns a value of the outer graph without an Identity."""
    text = """g (float[N,4] x, bool c) => (float[N,4] y) {
        a = Exp(x)
        y = If(c) <then_branch = t () => (float[N,4] p) { p = Neg(a) },
                   else_branch = e () => @> }"""
    models = twins(text, "(float[N,4] a) {}", "(float[N,4] q) { q = Identity(a) }")
    return *models, both_branches((1, 4), (3, 4))


@case(VALID)
def if_guards_squeeze():
    """A squeeze-if-1 guard: the branches differ in rank, but the shapes settle the condition."""
    text = "g (float[N,1,4] x) => (float[N,4] y) <int64[1] one = {1}> { @ }"
    guarded = """s = Shape(x)  d = Gather(s, one)  c = Equal(d, one)
        y = If(c) <then_branch = t () => (float[N,4] p) { p = Squeeze(x, one) },
                   else_branch = e () => (float[N,1,4] q) { q = Identity(x) }>"""
    return *twins(text, guarded, "y = Squeeze(x, one)"), xs((1, 1, 4), (3, 1, 4))


@case(VALID, NEEDS_INTENT)
def initializer_in_inputs():
    """A weight is also listed as an input; removing it ends the option to override it."""
    text = "g (float[N,2] x@) => (float[N,2] y) <float[2] w = {2,3}> { y = Mul(x, w) }"
    return *twins(text, ", float[2] w", ""), xs((1, 2), (3, 2))


@case(VALID)
def unused_initializer():
    """A weight that nothing reads."""
    text = "g (float[N,2] x) => (float[N,2] y) <float[2] w = {2,3}@> { y = Mul(x, w) }"
    return *twins(text, ", int64 steps = {7}", ""), xs((1, 2), (3, 2))


# ---------------------------------------------------------------- more of each kind

X4 = "g (float[N,4] x) => "
ROWS = ((1, 4), (3, 4))
IMAGES = ((1, 1, 4, 4), (2, 1, 4, 4))


def variant(name, head, bad, good, opset, shapes=ROWS, good_opset=None, flags=None):
    """A faulty body and a healthy one under the same signature."""
    CASES[name] = lambda: (
        build(head + bad, opset),
        build(head + good, good_opset or opset),
        xs(*shapes),
    )
    FLAGS.update({name: flags} if flags else {})


def relabelled(name, text, written, declared, shapes=ROWS):
    """A healthy model whose opset number was edited."""
    variant(name, text, "", "", declared, shapes, written)


def splits(name, bad, opset, sizes="1,3", head="g (float[N,4] x) => (float[N,?] a, float[N,?] b)"):
    good = f"<int64[2] s = {{{sizes}}}> {{ a, b = Split<axis=1>(x, s) }}"
    variant(name, head, bad, good, opset, good_opset=13)


splits(
    "split_both_forms",
    "<int64[2] s = {2,2}> { a, b = Split<axis=1, num_outputs=2>(x, s) }",
    18,
    "2,2",
)
splits("split_input_in_opset11", "<int64[2] s = {1,3}> { a, b = Split<axis=1>(x, s) }", 11)
splits("split_num_outputs_in_opset13", "{ a, b = Split<axis=1, num_outputs=2>(x) }", 13, "2,2")
splits("split_num_outputs_in_opset11", "{ a, b = Split<axis=1, num_outputs=2>(x) }", 11, "2,2")
splits("split_int32_sizes", "<int32[2] s = {1,3}> { a, b = Split<axis=1>(x, s) }", 13)
splits("split_minus_one", "<int64[2] s = {1,-1}> { a, b = Split<axis=1>(x, s) }", 13)
splits("split_minus_one_attribute", "{ a, b = Split<axis=1, split=[-1,3]>(x) }", 11)
splits(
    "split_attribute_and_input",
    "<int64[2] s = {1,3}> { a, b = Split<axis=1, split=[1,3]>(x, s) }",
    13,
)
splits("split_blank_input", '{ a, b = Split<axis=1, num_outputs=2>(x, "") }', 18, "2,2")
variant(
    "split_minus_one_dynamic",
    "g (float[N,4] x) => (float[1,4] a, float[?,4] b)",
    "<int64[2] s = {1,-1}> { a, b = Split(x, s) }",
    """<int64[1] z = {0}, int64[1] o = {1}, int64[1] e = {99}>
    { a = Slice(x, z, o)  b = Slice(x, o, e) }""",
    13,
)
variant(
    "split_blank_output",
    X4 + "(float[N,2] a)",
    '{ a, "" = Split<axis=1, num_outputs=2>(x) }',
    "{ a, b = Split<axis=1, num_outputs=2>(x) }",
    18,
)
for name, text, written, declared in [
    ("unsqueeze_axes_attribute", "(float[N,1,4] y) { y = Unsqueeze<axes=[1]>(x) }", 11, 13),
    ("unsqueeze_axes_input", "(float[N,1,4] y) <int64[1] a = {1}> { y = Unsqueeze(x, a) }", 13, 11),
    ("reduce_sum_axes_attribute", "(float[N,1] y) { y = ReduceSum<axes=[-1]>(x) }", 11, 13),
    (
        "reduce_axes_input",
        "(float[N,1] y) <int64[1] a = {1}> { y = ReduceMax<noop_with_empty_axes=0>(x, a) }",
        18,
        17,
    ),
    ("clip_attributes", "(float[N,4] y) { y = Clip<min=-0.5, max=0.5>(x) }", 10, 13),
    ("clip_max_attribute", "(float[N,4] y) { y = Clip<max=0.5>(x) }", 10, 11),
    ("clip_inputs", '(float[N,4] y) <float m = {0.5}> { y = Clip(x, "", m) }', 11, 10),
    ("pad_attributes", "(float[N,7] y) { y = Pad<pads=[0,1,0,2], value=1.5>(x) }", 10, 13),
    ("pad_inputs", "(float[N,7] y) <int64[4] p = {0,1,0,2}> { y = Pad(x, p) }", 11, 10),
    (
        "pad_axes",
        '(float[N,7] y) <int64[2] p = {1,2}, int64[1] a = {-1}> { y = Pad(x, p, "", a) }',
        18,
        17,
    ),
    ("slice_attributes", "(float[N,2] y) { y = Slice<starts=[1], ends=[3], axes=[1]>(x) }", 9, 13),
    (
        "slice_inputs",
        "(float[N,2] y) <int64[1] s = {1}, int64[1] e = {3}> { y = Slice(x, s, e, s, s) }",
        10,
        9,
    ),
    ("topk_attribute", "(float[N,2] y, int64[N,2] i) { y, i = TopK<k=2>(x) }", 9, 11),
    ("dropout_attribute", "(float[N,4] y) { y = Dropout<ratio=0.3>(x) }", 10, 13),
    (
        "reshape_allowzero",
        "(float[N,2,2] y) <int64[3] s = {-1,2,2}> { y = Reshape<allowzero=0>(x, s) }",
        14,
        13,
    ),
    ("shape_start", "(int64[1] y) { y = Shape<start=1>(x) }", 15, 13),
    ("cast_saturate", "(int32[N,4] y) { y = Cast<to=6, saturate=1>(x) }", 19, 17),
    (
        "constant_value_float",
        "(float[N,4] y) { c = Constant<value_float=2.0>()  y = Mul(x, c) }",
        12,
        11,
    ),
    (
        "scatter_deprecated",
        "(float[N,4] y) <int64[1,1] i = {2}, float[1,1] u = {9}> { y = Scatter<axis=1>(x, i, u) }",
        10,
        13,
    ),
]:
    relabelled(name, X4 + text, written, declared)
UP = "g (float[N,1,4,4] x) => (float[N,1,8,8] y) <float[4] s = {1,1,2,2}> "
relabelled("resize_blank_roi", UP + '{ y = Resize(x, "", s) }', 13, 11, IMAGES)
relabelled("resize_two_inputs", UP + '{ y = Resize<mode="linear">(x, s) }', 10, 13, IMAGES)
relabelled("upsample_deprecated", UP + "{ y = Upsample(x, s) }", 9, 11, IMAGES)
relabelled(
    "dft_axis_attribute",
    "g (float[N,1,4,1] x) => (float[N,1,4,2] y) { y = DFT<axis=2>(x) }",
    17,
    20,
    ((1, 1, 4, 1), (2, 1, 4, 1)),
)
for name, text, bad, good in [
    ("attribute_int_for_float", "(float[N,4] y) { y = LeakyRelu<alpha=@>(x) }", "2", "2.0"),
    (
        "slice_mixed_index_types",
        "(float[N,2] y) <@[1] s = {1}, int64[1] e = {3}> { y = Slice(x, s, e, s) }",
        "int32",
        "int64",
    ),
    (
        "gather_uint8_index",
        "(float[N] y) <@ i = {1}> { y = Gather<axis=1>(x, i) }",
        "uint8",
        "int64",
    ),
    (
        "int32_in_shape_arithmetic",
        "(float[N,4,1] y) <@[1] o = {1}> { s = Shape(x)  t = Concat<axis=0>(s, o)  y = Reshape(x, t) }",
        "int32",
        "int64",
    ),
    (
        "computed_int32_target",
        "(float[N,4] y) { s = Shape(x)  t = Cast<to=@>(s)  y = Reshape(x, t) }",
        "6",
        "7",
    ),
    (
        "topk_scalar_k",
        "(float[N,2] y, int64[N,2] i) <int64@ k = {2}> { y, i = TopK(x, k) }",
        "",
        "[1]",
    ),
    (
        "range_of_vectors",
        "(float[N,4] y) <float@ a = {0}, float@ b = {4}, float@ c = {1}> { r = Range(a, b, c)  y = Add(x, r) }",
        "[1]",
        "",
    ),
    ("stale_nonzero_count", "(int64[2,@] y) { r = Relu(x)  y = NonZero(r) }", "3", "?"),
    ("one_name_for_two_sizes", "(float[@,4] y) { y = Concat<axis=0>(x, x) }", "N", "?"),
    ("empty_output_shape", "(float@ y) { y = Relu(x) }", "", "[N,4]"),
    (
        "stale_value_info_type",
        "(float[N,4] y) <@[N,4] a> { a = Relu(x)  y = Neg(a) }",
        "double",
        "float",
    ),
    ("wrong_output_size", "(float[N,@] y) { y = Relu(x) }", "5", "4"),
    ("unsorted_nodes", "(float[N,4] y) { @ }", "y = Neg(a)  a = Exp(x)", "a = Exp(x)  y = Neg(a)"),
    (
        "slice_past_a_dynamic_axis",
        "(float[@,4] y) <int64[1] z = {0}, int64[1] e = {2}> { y = Slice(x, z, e) }",
        "2",
        "?",
    ),
]:
    variant(name, X4, text.replace("@", bad), text.replace("@", good), 17)


@case()
def unsorted_through_a_subgraph():
    """Only the branch reads the value that comes too late."""
    branch = """y = If(c) <then_branch = t () => (float[N,4] p) { p = Neg(a) },
                           else_branch = e () => (float[N,4] q) { q = Neg(x) }>"""
    text = "g (float[N,4] x, bool c) => (float[N,4] y) { @ }"
    return *twins(text, branch + " a = Exp(x)", "a = Exp(x) " + branch), both_branches(*ROWS)


@case()
def loop_state_grows():
    """The state is declared with the size that it starts with."""
    text = """g (float[1,4] x, int64[1] n) => (float[@,4] y) {
        y = Loop(n, "", x) <body = b (int64 i, bool go, float[@,4] s) => (bool on, float[?,4] t) {
            on = Identity(go)  t = Concat<axis=0>(s, x) }> }"""
    return *twins(text, "1", "?"), [{"x": data(1, 4), "n": np.array([n])} for n in (1, 3)]


@case()
def function_attribute_in_the_wrong_form():
    """The axes come from the caller, as an attribute that opset 13 wants as an input."""
    text = """g (float[N,4] x) => (float[N,1,4] y) { y = local.f<where=[1]>(x) }
        <domain: "local", opset_import: ["": %d]>
        f <where> (v) => (w) { w = Unsqueeze<axes: ints = @where>(v) }"""
    return *(build(text % n, n, domains={"local": 1}) for n in (13, 11)), xs(*ROWS)


@case()
def no_opset_import():
    """The default domain is not imported; the attribute shows that it is below 13."""
    bad, good = twins(X4 + "(float[N,1,4] y) { y = Unsqueeze<axes=[1]>(x) }", "", "", opset=11)
    del bad.opset_import[:]
    return bad, good, xs(*ROWS)


@case()
def opset_imported_twice():
    """Only one of the two versions fits the nodes."""
    bad, good = twins(X4 + "(float[N,1,4] y) { y = Unsqueeze<axes=[1]>(x) }", "", "", opset=11)
    bad.opset_import.add(domain="", version=17)
    return bad, good, xs(*ROWS)
