"""Attention and rotary embeddings, in onnx's forms and in onnxruntime's."""

from onnxfix.shapes.algebra import floordiv, maximum
from onnxfix.shapes.call import Call, replaced
from onnxfix.shapes.expr import Dim
from onnxfix.shapes.facts import UNKNOWN, Fact, Shape
from onnxfix.shapes.ops.contrib import ROTARY, contrib
from onnxfix.shapes.rules import infers

_SCORES = "mask_filter_value num_heads scale"
_GROUPED = "do_rotary kv_num_heads num_heads rotary_interleaved scale"


def _by_heads(call: Call, position: int, attribute: str) -> Shape:
    """An input as (batch, heads, steps, size of a head)."""
    shape = call.shape(position, 3, 4)
    if len(shape) == 4:
        return shape
    heads = call.positive(attribute)
    call.need_multiple((position, 2), heads)
    return shape[0], heads, shape[1], floordiv(shape[2], heads)


def _width(call: Call, position: int) -> Dim:
    """Of all heads together."""
    shape = call.shape(position, 3, 4)
    return shape[2] if len(shape) == 3 else shape[1] * shape[3]


@infers("Attention")
def attention(call: Call) -> list[Fact]:
    batch, heads, steps, _ = _by_heads(call, 0, "q_num_heads")
    key, value = _by_heads(call, 1, "kv_num_heads"), _by_heads(call, 2, "kv_num_heads")
    total = key[2] + (call.shape(4, 4)[2] if call.given(4) else 0)
    for position in (1, 2, 4, 5):
        if call.input(position).shape:
            call.same((0, 0), (position, 0))
    call.same((1, -2), (2, -2))
    if call.rank(4) == 4 and call.rank(5) == 4:
        call.same((4, 2), (5, 2))
    scores = batch, heads, steps, total
    _check_mask(call, scores)
    is_packed = len(call.shape()) == 3
    result = (batch, steps, heads * value[3]) if is_packed else (batch, heads, steps, value[3])
    present = [(batch, key[1], total, part[3]) for part in (key, value)]
    return [Fact(shape) for shape in (result, *present, scores)]


def _check_mask(call: Call, scores: Shape) -> None:
    mask = call.input(3).shape or ()
    for axis in range(-min(len(mask), 4), 0):
        dim, size = mask[axis], scores[axis]
        if axis == -1 and call.node.version >= 24:  # a short mask is padded
            if call.at_most(size + 1, dim):
                call.refuse((3, axis), f"but there are only {size} keys")
            call.require(dim, "<=", size)
        elif call.at_most(2, dim):
            call.need((3, axis), size, "the scores have")
        elif dim != 1:
            call.require(dim, "broadcast", size)


@infers("RotaryEmbedding")
def rotary_embedding(call: Call) -> Fact:
    _check_positions(call, 3 if call.given(3) else 1, cache=1)
    return Fact(call.x.shape)


@contrib("RotaryEmbedding", 4, ROTARY)
def contrib_rotary_embedding(call: Call) -> Fact:
    if not call.get("is_packed_batching", 0):
        _check_positions(call, 1, cache=2)
    return Fact(call.x.shape, None, call.x.dtype)


def _check_positions(call: Call, positions: int, cache: int) -> None:
    """`positions` is the input that has an entry for each row and step."""
    if call.rank() not in (3, 4):
        return
    if call.rank(positions) in (2, 3):
        call.same((0, 0), (positions, 0))
        call.same((0, -2), (positions, 1))
    if call.rank(cache) == 2:
        steps, rows = call.shape()[-2], call.shape(cache)[0]
        if call.at_most(rows + 1, steps):
            call.refuse((0, -2), f"but {call.describe(cache)} holds only {rows} positions")
        call.require(steps, "<=", rows)


_FUSED = "do_rotary past_present_share_buffer qkv_hidden_sizes rotary_embedding_dim unidirectional"


@contrib("Attention DecoderMaskedSelfAttention", 9, f"{_SCORES} {_FUSED}")
def fused_attention(call: Call) -> list[Fact]:
    return _projected(call, 4, call.x.dtype)


@contrib("QAttention", 9, f"{_SCORES} {_FUSED}")
def quantized_attention(call: Call) -> list[Fact]:
    return _projected(call, 8, call.input(2).dtype)


def _value_width(call: Call) -> Dim:
    sizes: list[int] = call.get("qkv_hidden_sizes", [])
    return sizes[-1] if sizes else floordiv(call.shape(1, 2)[1], 3)


def _projected(call: Call, past: int, dtype: int) -> list[Fact]:
    batch, steps, _ = call.shape(0, 3)
    output = Fact((batch, steps, _value_width(call)), None, dtype)
    if call.rank(past) != 5:
        return [output, Fact(None, None, dtype)]
    shape = call.shape(past)
    if not call.get("past_present_share_buffer", 0):
        shape = replaced(shape, 3, shape[3] + steps)
    return [output, Fact(shape, None, dtype)]


@contrib("PackedAttention", 6, "num_heads qkv_hidden_sizes scale")
def packed_attention(call: Call) -> Fact:
    return Fact((call.shape(0, 2)[0], _value_width(call)), None, call.x.dtype)


@contrib("PackedMultiHeadAttention", 7, _SCORES)
def packed_multi_head_attention(call: Call) -> Fact:
    query = call.shape(0, 2, 4)
    width = query[1] * query[3] if len(query) == 4 else call.shape(2, 2)[1]
    return Fact((query[0], width), None, call.x.dtype)


@contrib("MultiHeadAttention", 10, f"{_SCORES} unidirectional")
def multi_head_attention(call: Call) -> list[Fact]:
    query, dtype = call.shape(0, 3, 5), call.x.dtype
    if not call.given(2):  # the query, or the key, holds the others too
        width = query[2] * query[4] if len(query) == 5 else query[2]
        return [Fact((*query[:2], width), None, dtype)]
    key, value = _by_heads(call, 1, "num_heads"), _by_heads(call, 2, "num_heads")
    output = Fact((*query[:2], _width(call, 2)), None, dtype)
    # Keys that are already split into heads are a cache, and with input 8 the past is a buffer.
    if call.rank(2) != 3 or call.given(8):
        return [output]
    if call.given(6) and call.rank(6) != 4:
        return [output]
    total = value[2] + (call.shape(6)[2] if call.given(6) else 0)
    return [output, *(Fact(replaced(part, 2, total), None, dtype) for part in (key, value))]


@contrib("DecoderMaskedMultiHeadAttention", 11, f"{_SCORES} output_qk past_present_share_buffer")
def decoder_masked_attention(call: Call) -> list[Fact]:
    output = Fact((*call.shape(0, 3)[:2], _width(call, 2)), None, call.x.dtype)
    shares = call.get("past_present_share_buffer", 0)
    return [output, *(_like(call.input(past)) if shares else UNKNOWN for past in (5, 6))]


def _like(fact: Fact) -> Fact:
    return Fact(fact.shape, None, fact.dtype)


def _grouped_output(call: Call) -> Fact:
    *outer, width = call.shape(0, 2, 3)
    if not call.given(1):  # the query holds the key and the value too
        heads, shared = call.positive("num_heads"), call.positive("kv_num_heads")
        width = floordiv(width, heads + 2 * shared) * heads
    return Fact((*outer, width), None, call.x.dtype)


@contrib(
    "GroupQueryAttention",
    16,
    f"""{_GROUPED} causal k_norm_epsilon k_quant_type kv_cache_bit_width local_window_size
    q_norm_epsilon qk_norm_epsilon qk_output sliding_window_cache smooth_softmax softcap
    v_quant_type""",
)
def group_query_attention(call: Call) -> list[Fact]:
    return [_grouped_output(call), _grown_cache(call, 3), _grown_cache(call, 4)]


def _grown_cache(call: Call, position: int) -> Fact:
    past, total = call.input(position), call.input(6).first
    if call.rank(position) != 4:
        return Fact(None, None, past.dtype)
    if call.get("sliding_window_cache", 0):
        return _like(past)
    shape = call.shape(position)
    if total is None:
        return Fact(replaced(shape, 2, call.fresh()), None, past.dtype)
    # A longer past is a buffer that the caller shares with the result, which no name describes.
    call.require(shape[2], "<=", total)
    return Fact(replaced(shape, 2, maximum(shape[2], total)), None, past.dtype)


@contrib("SparseAttention", 11, f"{_GROUPED} sparse_block_size")
@contrib("PagedAttention", 10, f"{_GROUPED} local_window_size softcap")
def attention_in_place(call: Call) -> list[Fact]:
    return [_grouped_output(call), _like(call.input(3)), _like(call.input(4))]


@contrib("LinearAttention", 6, "chunk_size kv_num_heads q_num_heads scale update_rule")
def linear_attention(call: Call) -> list[Fact]:
    batch, heads, steps, key_size = _by_heads(call, 0, "q_num_heads")
    _, shared, _, value_size = _by_heads(call, 2, "kv_num_heads")
    output = Fact((batch, steps, maximum(heads, shared) * value_size), None, call.x.dtype)
    return [output, Fact((batch, shared, key_size, value_size), None, call.input(3).dtype)]


@contrib("GemmaRotaryEmbedding", 5)
def gemma_rotary_embedding(call: Call) -> list[Fact]:
    return [_like(call.input(1)), _like(call.input(3))]


@contrib("RelativePositionBias", 3, "is_bidirectional max_distance")
def relative_position_bias(call: Call) -> Fact:
    heads = call.shape(0, 2)[1]
    return Fact((1, heads, *call.sizes(1, 1), *call.sizes(2, 1)), None, call.x.dtype)


@contrib("GatedRelativePositionBias", 7, "num_heads")
def gated_relative_position_bias(call: Call) -> Fact:
    batch, steps = call.shape(6, 2) if call.given(6) else call.shape(0, 3)[:2]
    return Fact((batch, call.positive("num_heads"), steps, steps), None, call.x.dtype)


@contrib("RemovePadding", 2)
def remove_padding(call: Call) -> list[Fact]:
    (batch, steps, width), dtype = call.shape(0, 3), call.input(1).dtype
    tokens = Fact((call.data_dependent(1), width), None, call.x.dtype)
    return [tokens, *(Fact(shape, None, dtype) for shape in ((batch, steps), (batch + 1,), (1,)))]


@contrib("RestorePadding", 2)
def restore_padding(call: Call) -> Fact:
    return Fact((*call.shape(1, 2), call.shape(0, 2)[1]), None, call.x.dtype)
