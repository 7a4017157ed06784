"""Export tiny seeded models for `test_axes.py`: static by both of PyTorch's exporters, and dynamic.

    python export_twins.py [NAME...]

It runs in the environment of the zoo's exports, and writes NAME_legacy.onnx, NAME_dynamo.onnx and
NAME_twin.onnx to `.cache/twins`. The twin has the same weights and was exported with dynamic axes.
"""

import os
import sys
import warnings
from pathlib import Path

os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_OFFLINE="1")
sys.modules["torchvision"] = None  # transformers would import it, and fail beside the CPU torch
warnings.filterwarnings("ignore")

import torch
import transformers as hf
from torch import nn
from torch.nn import functional

OUT = Path(__file__).parents[2] / ".cache" / "twins"
SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
}
TRACED_WRONGLY = {"encoder", "gpt2", "llama"}  # with dynamic axes, so that dynamo makes their twins
MODELS = {}


def model(function):
    """It returns the module, its sample inputs by name, and the axes that the twin has dynamic."""
    MODELS[function.__name__] = function
    return function


class Call(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, *inputs):
        return self.function(*inputs)


def first_output(module, *names):
    return Call(lambda *inputs: module(**dict(zip(names, inputs, strict=True)))[0], module)


def tokens(length):
    return torch.randint(3, 90, (1, length))


@model
def lstm():
    cell, head = nn.LSTM(8, 16, 2, batch_first=True, bidirectional=True), nn.Linear(32, 5)
    return Call(lambda x: head(cell(x)[0]), cell, head), {"x": torch.randn(1, 12, 8)}, [1]


@model
def gru():
    cell, head = nn.GRU(8, 12, batch_first=True), nn.Linear(12, 5)
    return Call(lambda x: head(cell(x)[0][:, -1]), cell, head), {"x": torch.randn(1, 12, 8)}, [1]


@model
def wav2vec2():
    config = hf.Wav2Vec2Config(
        **SMALL, conv_dim=(16, 16, 16), conv_stride=(5, 2, 2), conv_kernel=(10, 3, 2),
        num_conv_pos_embeddings=16, num_conv_pos_embedding_groups=4, initializer_range=0.2,
    )  # fmt: skip
    return first_output(hf.Wav2Vec2ForCTC(config), "input_values"), {"x": torch.randn(1, 800)}, [1]


@model
def decoder():
    """As in nanoGPT: its position table and its mask are cut to the length."""
    embed, place, norm = nn.Embedding(90, 32), nn.Embedding(64, 32), nn.LayerNorm(32)
    qkv, out, allowed = nn.Linear(32, 96), nn.Linear(32, 32), torch.ones(1, 1, 64, 64).tril()

    def forward(ids):
        batch, length = ids.shape
        x = embed(ids) + place(torch.arange(length))
        q, k, v = (y.view(batch, length, 4, 8).transpose(1, 2) for y in qkv(norm(x)).split(32, 2))
        scores = (q @ k.transpose(2, 3)).masked_fill(allowed[:, :, :length, :length] == 0, -1e9)
        return x + out((scores.softmax(-1) @ v).transpose(1, 2).reshape(batch, length, 32))

    return Call(forward, embed, place, norm, qkv, out), {"x": tokens(12)}, [1]


@model
def causal():
    """Its length equals the size of a head."""
    qkv, out = nn.Linear(32, 96), nn.Linear(32, 32)

    def forward(x):
        q, k, v = (y.unflatten(-1, (4, 8)).transpose(1, 2) for y in qkv(x).chunk(3, -1))
        y = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return x + out(y.transpose(1, 2).flatten(2))

    return Call(forward, qkv, out), {"x": torch.randn(1, 8, 32)}, [1]


@model
def encoder():
    layer = nn.TransformerEncoderLayer(32, 4, 48, batch_first=True).requires_grad_()
    return Call(lambda x: layer(x).mean(1), layer), {"x": torch.randn(1, 10, 32)}, [1]


@model
def bert():
    module = hf.BertModel(hf.BertConfig(**SMALL, vocab_size=90, initializer_range=0.2))
    inputs = {"x": tokens(12), "mask": torch.ones(1, 12, dtype=torch.int64)}
    return first_output(module, "input_ids", "attention_mask"), inputs, [1]


@model
def llama():
    config = hf.LlamaConfig(**SMALL, vocab_size=90, num_key_value_heads=2, use_cache=False, initializer_range=0.2)  # fmt: skip
    inputs = {"x": tokens(12), "mask": torch.ones(1, 12, dtype=torch.int64)}
    return first_output(hf.LlamaForCausalLM(config), "input_ids", "attention_mask"), inputs, [1]


@model
def gpt2():
    config = hf.GPT2Config(
        n_embd=32,
        n_layer=2,
        n_head=4,
        vocab_size=90,
        n_positions=2048,
        use_cache=False,
        initializer_range=0.2,
    )
    return first_output(hf.GPT2LMHeadModel(config), "input_ids"), {"x": tokens(12)}, [1]


@model
def t5():
    config = hf.T5Config(vocab_size=90, d_model=32, d_kv=8, d_ff=48, num_layers=2, num_heads=4)
    return first_output(hf.T5EncoderModel(config), "input_ids"), {"x": tokens(12)}, [1]


@model
def roberta():
    module = hf.RobertaForSequenceClassification(
        hf.RobertaConfig(**SMALL, vocab_size=90, initializer_range=0.2)
    )
    inputs = {"x": tokens(12), "mask": torch.ones(1, 12, dtype=torch.int64)}
    return first_output(module, "input_ids", "attention_mask"), inputs, [1]


@model
def conformer():
    config = hf.Wav2Vec2ConformerConfig(
        **SMALL, conv_dim=(16, 16), conv_stride=(5, 4), conv_kernel=(10, 4), conv_depthwise_kernel_size=5,
        num_conv_pos_embeddings=16, num_conv_pos_embedding_groups=4, initializer_range=0.2, max_source_positions=200,
    )  # fmt: skip
    return (
        first_output(hf.Wav2Vec2ConformerModel(config), "input_values"),
        {"x": torch.randn(1, 400)},
        [1],
    )


@model
def convnext():
    config = hf.ConvNextV2Config(
        num_stages=2, hidden_sizes=[8, 16], depths=[1, 1], initializer_range=0.2
    )
    module = first_output(hf.ConvNextV2ForImageClassification(config), "pixel_values")
    return module, {"x": torch.randn(1, 3, 32, 32)}, [2, 3]


@model
def mobilevit():
    config = hf.MobileViTConfig(
        hidden_sizes=[8, 8, 8],
        neck_hidden_sizes=[8] * 7,
        expand_ratio=1,
        num_attention_heads=2,
        initializer_range=0.5,
    )
    module = first_output(hf.MobileViTForSemanticSegmentation(config), "pixel_values")
    return module, {"x": torch.randn(1, 3, 128, 128)}, [2, 3]


@model
def unet():
    down, up = nn.Conv2d(3, 8, 3, 2, 1), nn.Conv2d(11, 2, 3, 1, 1)

    def forward(x):
        small = functional.max_pool2d(down(x).relu(), 2)
        return up(torch.cat([x, functional.interpolate(small, x.shape[2:], mode="bilinear")], 1))

    return Call(forward, down, up), {"x": torch.randn(1, 3, 32, 48)}, [2, 3]


@model
def resnet():
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], num_labels=5)
    module = first_output(hf.ResNetForImageClassification(config), "pixel_values")
    return module, {"x": torch.randn(1, 3, 32, 32)}, [2, 3]


@model
def segformer():
    config = hf.SegformerConfig(
        num_encoder_blocks=2, depths=[1, 1], sr_ratios=[2, 1], hidden_sizes=[8, 24], patch_sizes=[7, 3],
        strides=[4, 2], num_attention_heads=[1, 2], decoder_hidden_size=10, initializer_range=0.2,
    )  # fmt: skip
    module = first_output(hf.SegformerForSemanticSegmentation(config), "pixel_values")
    return module, {"x": torch.randn(1, 3, 64, 64)}, [2, 3]


@model
def vit():
    config = hf.ViTConfig(**SMALL, image_size=32, patch_size=8, initializer_range=0.2)
    return first_output(hf.ViTModel(config), "pixel_values"), {"x": torch.randn(1, 3, 32, 32)}, []


@model
def detr():
    backbone = hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    config = hf.DetrConfig(
        use_timm_backbone=False, use_pretrained_backbone=False, backbone=None, backbone_config=backbone,
        d_model=32, encoder_layers=1, decoder_layers=2, encoder_ffn_dim=48, decoder_ffn_dim=48,
        encoder_attention_heads=4, decoder_attention_heads=4, num_queries=6, init_std=0.2,
    )  # fmt: skip
    module = first_output(hf.DetrForObjectDetection(config), "pixel_values")
    return module, {"x": torch.randn(1, 3, 32, 32)}, []


@model
def assignment():
    def forward(x):
        y = x.clone()
        y[:, :, :2] = x[:, :, 2:4].sigmoid()
        y[:, 0] = 1.0
        y[..., 4] *= 2
        return y

    return Call(forward), {"x": torch.randn(1, 5, 6)}, [1]


@model
def squeezed():
    mix, head = nn.Linear(6, 6), nn.Linear(6, 3)

    def forward(x):
        y = mix(x.squeeze(0))
        return head((y @ y.T).softmax(-1) @ y).unsqueeze(0)

    return Call(forward, mix, head), {"x": torch.randn(1, 5, 6)}, []


def export(name):
    torch.manual_seed(0)
    module, inputs, axes = MODELS[name]()
    dynamic = {key: {axis: f"size{axis}" for axis in axes} for key in inputs}
    ways = {
        "legacy": {"dynamo": False, "opset_version": 17},
        "dynamo": {"dynamo": True, "opset_version": 18, "external_data": False},
    }
    if name in TRACED_WRONGLY:
        shapes = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for _ in inputs)
        ways["twin"] = ways["dynamo"] | {"dynamic_shapes": (shapes,)}
    elif axes:
        ways["twin"] = ways["legacy"] | {"dynamic_axes": dynamic}
    if name in ("gpt2", "llama"):
        del ways["legacy"]  # the tracer fails on its mask
    for way, options in ways.items():
        path, samples = OUT / f"{name}_{way}.onnx", tuple(inputs.values())
        torch.onnx.export(module.eval(), samples, path, input_names=list(inputs), verbose=False, **options)  # fmt: skip
        print(path, flush=True)


if __name__ == "__main__":
    OUT.mkdir(parents=True, exist_ok=True)
    for each in sys.argv[1:] or MODELS:
        export(each)
