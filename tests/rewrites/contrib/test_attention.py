"""The attention operators and RotaryEmbedding."""

import numpy as np
import pytest
from contrib_nodes import Fed, Node, assert_lowered_rightly, floats, ints, s8, scales, u8
from lowered import RefusedError


def steps(*shape, dtype="f4"):
    return Fed(floats(*shape, dtype=dtype), (0, 1))


def cache(*shape, dtype="f4"):
    return Fed(floats(*shape, dtype=dtype), (0, 2))


def mask(rows, open_axes=(0,)):
    return Fed(np.array(rows, "i4"), open_axes)


def attention(*optional, **settings):
    return Node(
        "Attention", steps(2, 3, 6), floats(6, 24), floats(24), *optional, num_heads=2, **settings
    )


def multi_head(*optional, keys=4, **settings):
    inputs = steps(2, 3, 8), steps(2, keys, 8), steps(2, keys, 8)
    return Node("MultiHeadAttention", *inputs, *optional, num_heads=2, **settings)


def grouped(new, held, lengths, *optional, is_packed=False, dtype="f4", **settings):
    """`held` is the length of the cache that comes in, and `lengths` are those after the step."""
    batch = len(lengths)
    widths = [128, None, None] if is_packed else [64, 32, 32]
    inputs = [width and steps(batch, new, width, dtype=dtype) for width in widths]
    inputs += [None if held is None else cache(batch, 2, held, 16, dtype=dtype) for _ in "kv"]
    inputs += [Fed(np.array(lengths, "i4") - 1), Fed(np.array([max(lengths)], "i4"), ())]
    settings = {"num_heads": 4, "kv_num_heads": 2, "outputs": "111", **settings}
    return Node("GroupQueryAttention", *inputs, *optional, **settings)


def turns(half):
    return floats(12, half), floats(12, half)


def rotary(x, ids, half, **settings):
    return Node("RotaryEmbedding", x, ids, *turns(half), **settings)


def linear(heads, *optional, **settings):
    inputs = (Fed(floats(2, 3, 4 * count) / 2) for count in (heads, 2, 2))
    settings |= {"q_num_heads": heads, "kv_num_heads": 2, "outputs": "11"}
    return Node("LinearAttention", *inputs, *optional, **settings)


def stacked(has_query):
    """Only onnxruntime's GPU kernels take these, so the same numbers apart are the judge."""
    heads = floats(2, 3, 2, 3, 4)
    apart = [Fed(heads[:, :, :, at].reshape(2, 3, 8)) for at in range(3)]
    inputs = [Fed(heads)] if has_query else [apart[0], Fed(heads[:, :, :, 1:].copy())]
    twin = Node("MultiHeadAttention", *apart, num_heads=2)
    return Node("MultiHeadAttention", *inputs, num_heads=2, twin=twin)


def normalized():
    """Only the GPU kernels normalize the heads, so the judge gets them normalized."""
    gains = floats(2, 16)
    node, twin = grouped(2, 3, [5], *[None] * 7, *gains), grouped(2, 3, [5])
    twin.feeds = dict(node.feeds)
    for name, gain in zip(("x0", "x1"), gains, strict=True):
        heads = node.feeds[name].reshape(1, 2, -1, 16)
        heads = heads / np.sqrt((heads**2).mean(-1, keepdims=True) + 1e-6) * gain
        twin.feeds[name] = heads.reshape(1, 2, -1)
    node.twin = twin
    return node


IDS = Fed(ints(0, 12, 2, 3, dtype="i8"), (0, 1))
PAST = Fed(floats(2, 2, 2, 2, 4), (1, 3))
NODES = [
    attention(),
    attention(mask([3, 1]), scale=0.3),
    attention(mask([3, 0]), mask_filter_value=-3.4028235e38),
    attention(mask([3, 2, 1, 0])),
    attention(mask([3, 2, 0, 3, 6, 0, 3, 6])),
    attention(mask([[1, 1, 0], [0, 1, 1]], (0, 1)), mask_filter_value=-2.0),
    attention(mask([[1, 1, 0], [0, 0, 1]], (0, 1)), unidirectional=1),
    attention(mask(ints(0, 2, 2, 3, 3)), mask_filter_value=-2.0),
    attention(mask(ints(0, 2, 2, 3, 3)), mask_filter_value=-2.0, unidirectional=1),
    attention(mask([[0, 1, 1, 1, 1], [1] * 5]), PAST, unidirectional=1, outputs="11"),
    attention(None, None, floats(1, 2, 3, 3), qkv_hidden_sizes=[6, 6, 12]),
    Node(
        "QAttention",
        *(Fed(u8(2, 3, 6), (0, 1)), s8(6, 24), floats(24), scales(), scales(24)),
        *(mask([3, 4]), u8(), s8(24), PAST),
        num_heads=2,
        unidirectional=1,
        outputs="11",
    ),
    multi_head(),
    multi_head(floats(24), mask([4, 2]), floats(2, 1, 3, 4), scale=0.2),
    multi_head(None, mask([[1, 1, 1, 0], [0, 1, 0, 1]]), outputs="111"),
    multi_head(None, mask(ints(0, 2, 2, 3, 4)), mask_filter_value=-1.0),
    multi_head(keys=3, unidirectional=1),
    multi_head(unidirectional=1),
    multi_head(
        *(floats(24), None, None, cache(2, 2, 5, 4), cache(2, 2, 5, 4)),
        keys=3,
        unidirectional=1,
        outputs="111",
    ),
    Node(
        "MultiHeadAttention",
        *(steps(2, 3, 8), cache(2, 2, 5, 4), cache(2, 2, 5, 4), floats(24)),
        num_heads=2,
    ),
    Node("MultiHeadAttention", steps(2, 3, 8), steps(2, 4, 8), steps(2, 4, 12), num_heads=2),
    stacked(has_query=True),
    stacked(has_query=False),
    grouped(3, None, [3, 3]),
    grouped(3, 0, [3, 3], *turns(8), do_rotary=1),
    grouped(4, 0, [4, 2], *turns(8), do_rotary=1),  # a prompt that is padded on the right
    grouped(1, 4, [5, 3], *turns(8), do_rotary=1, rotary_interleaved=1, is_packed=True),
    grouped(1, 8, [5, 3], scale=0.1, softcap=1.5),  # a buffer
    grouped(3, 8, [3], dtype="f2"),
    grouped(3, 4, [7], local_window_size=2),
    grouped(1, 4, [5, 5], *turns(8), Fed(np.array([[7], [2]])), do_rotary=1),
    grouped(3, 0, [3, 3], *turns(8), Fed(np.array([[1, 7, 3], [4, 2, 2]])), do_rotary=1),
    grouped(5, 0, [5, 2], local_window_size=2),
    grouped(3, 2, [5], causal=0),
    normalized(),
    grouped(2, 8, [5], None, None, None, Fed(floats(1, 4, 2, 5), (2, 3)), softcap=1.5),
    grouped(2, 3, [5], None, None, None, None, floats(4)),
    grouped(2, 3, [5], smooth_softmax=1),
    linear(2, None, floats(2, 3, 2) / 4, scales(2, 3, 2)),
    linear(4, floats(2, 2, 4, 4), update_rule="linear", scale=0.3),
    linear(4, None, floats(2, 3, 8) / 4, update_rule="gated"),
    linear(2, None, None, scales(2, 3, 1), update_rule="delta"),
    Node("CausalConvWithState", Fed(floats(2, 3, 5)), floats(3, 1, 4), outputs="11"),
    Node(
        "CausalConvWithState",
        *(Fed(floats(2, 3, 1)), floats(3, 1, 4), floats(3), Fed(floats(2, 3, 3))),
        activation="silu",
        outputs="11",
    ),
    Node("LinearAttentionGate", steps(2, 3, 4), *floats(2, 4), steps(2, 3, 4), outputs="11"),
    Node("GatedRMSNorm", steps(2, 3, 8), floats(4), steps(2, 3, 8)),
    Node("GatedRMSNorm", steps(2, 3, 8), floats(8), steps(2, 3, 8), activation="sigmoid"),
    rotary(steps(2, 3, 16), IDS, 4),
    rotary(steps(2, 3, 16), Fed(np.array([5]), ()), 4, interleaved=1),
    rotary(steps(2, 3, 16), IDS, 2, num_heads=2, rotary_embedding_dim=4),
    rotary(cache(2, 2, 3, 8), IDS, 4),
    rotary(cache(2, 2, 3, 8), np.array([2]), 2, num_heads=2, rotary_embedding_dim=4),
]


@pytest.mark.parametrize("node", NODES, ids=str)
def test_it_gives_what_onnxruntime_gives(node):
    assert_lowered_rightly(node)


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        (attention(do_rotary=1), "do_rotary=1"),
        (attention(past_present_share_buffer=1), "past_present_share_buffer=1"),
        (attention(mask(ints(0, 2, 2, 1, 3, 3))), "mask of rank 4"),
        (attention(unheard_of=1), "unheard_of=1"),
        (multi_head(None, None, None, None, None, np.int32(1)), "not written for this form"),
        (multi_head(None, None, None, cache(2, 2, 5, 4), cache(2, 2, 5, 4)), "no present"),
        (grouped(1, 4, [5], *[None] * 5, scales(1), outputs="1"), "quantized cache"),
        (grouped(1, 4, [5], sliding_window_cache=1, outputs="1"), "sliding_window_cache=1"),
        (grouped(1, 4, [5], do_rotary=1, outputs="1"), "lacks the caches"),
        (grouped(1, 4, [5], num_heads=0, outputs="1"), "num_heads is not positive"),
        (rotary(steps(2, 3, 16), IDS, 4, scale=2.0), "scale=2.0"),
    ],
    ids=str,
)
def test_what_is_not_handled_is_refused(node, cause):
    with pytest.raises(RefusedError, match=cause):
        node.lowered(17, False, [floats(1, 1, 1)])
