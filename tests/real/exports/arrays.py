"""Inputs for the exports."""

import numpy as np

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def text(batch, steps):
    return {
        "input_ids": rng.integers(3, 90, (batch, steps)),
        "attention_mask": np.ones((batch, steps), np.int64),
        "token_type_ids": np.zeros((batch, steps), np.int64),
    }


def decoder(batch, steps, past=0):
    cache = {
        f"past_key_values.{layer}.{part}": floats(batch, 2, past, 16)
        for layer in range(2)
        for part in ("key", "value")
    }
    return {
        "input_ids": text(batch, steps)["input_ids"],
        "attention_mask": np.ones((batch, past + steps), np.int64),
        "position_ids": np.tile(np.arange(past, past + steps), (batch, 1)),
        **cache,
    }


def seq2seq_decoder(batch, steps, past, frames):
    cache = {
        f"past_key_values.{layer}.{side}.{part}": floats(batch, 4, length, 8)
        for layer in range(2)
        for side, length in (("decoder", past), ("encoder", frames))
        for part in ("key", "value")
    }
    return {
        "input_ids": text(batch, steps)["input_ids"],
        "encoder_hidden_states": floats(batch, frames, 32),
        "encoder_attention_mask": np.ones((batch, frames), np.int64),
        "use_cache_branch": np.array([past > 0]),
        "cache_position": np.arange(past, past + steps),
        **cache,
    }


def only(names, feeds):
    return [{name: feed[name] for name in names.split()} for feed in feeds]
