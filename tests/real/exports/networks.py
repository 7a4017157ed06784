"""Small networks with seeded weights. Import this before transformers."""

import sys

sys.modules["torchvision"] = None  # transformers would import it, and fail beside a CPU torch

import torch
import transformers
from torch import nn
from torch.nn import functional

torch.manual_seed(0)


def decoder(family, **more):
    """Llama, Qwen2 or Qwen3."""
    config = getattr(transformers, f"{family}Config")(
        vocab_size=128,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=128,
        initializer_range=0.2,
        bos_token_id=1,
        eos_token_id=2,
        pad_token_id=0,
        **more,
    )
    return getattr(transformers, f"{family}ForCausalLM")(config)


def t5():
    sizes = {"vocab_size": 128, "d_model": 32, "d_kv": 8, "d_ff": 64}
    config = transformers.T5Config(**sizes, num_layers=2, num_heads=4, decoder_start_token_id=0)
    return transformers.T5ForConditionalGeneration(config)


_ENCODER = {
    "vocab_size": 128,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "attn_implementation": "eager",
}


def bert():
    config = transformers.BertConfig(**_ENCODER, initializer_range=0.2)
    return transformers.BertForSequenceClassification(config)


def clip_text():
    config = transformers.CLIPTextConfig(**_ENCODER, projection_dim=16, eos_token_id=2)
    return transformers.CLIPTextModelWithProjection(config)


def swin():
    sizes = {"image_size": 64, "embed_dim": 16, "depths": [2, 2], "num_heads": [2, 4]}
    config = transformers.SwinConfig(**sizes, window_size=4, num_labels=10, initializer_range=0.2)
    return transformers.SwinForImageClassification(config)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(8, 16, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(32, 5)

    def forward(self, x):
        steps, (state, _) = self.lstm(x)
        return self.head(steps), self.head(torch.cat([state[-2], state[-1]], 1))


class Block(nn.Module):
    """A decoder's layer in the operators of opset 23."""

    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(128, 64), nn.RMSNorm(64, eps=1e-6)
        self.qkv, self.up, self.down = (nn.Linear(64, width) for width in (128, 128, 64))
        angles = torch.arange(128)[:, None] * 1e4 ** -(torch.arange(8) / 8)
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())

    def forward(self, input_ids, position_ids):
        x = self.embed(input_ids)
        parts = self.qkv(self.norm(x)).split([64, 32, 32], -1)
        q, k, v = (part.unflatten(-1, (-1, 16)).transpose(1, 2) for part in parts)
        q, k = (
            torch.onnx.ops.rotary_embedding(y, self.cos, self.sin, position_ids) for y in (q, k)
        )
        y = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        gate, up = self.up(self.norm(x + y.transpose(1, 2).flatten(2))).chunk(2, -1)
        return self.down(functional.gelu(gate) * up)
