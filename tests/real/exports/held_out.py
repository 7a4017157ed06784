"""Architectures that the targets were not developed on, for the rescue benchmark."""

import networks  # noqa: F401  # isort: skip (it seeds PyTorch, and prepares for transformers)
import torch
import transformers as t
from arrays import floats, only, text
from by_position import export
from torch import nn


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.middle, self.up = (self.block(*n) for n in ((3, 8), (8, 16), (16, 8)))
        self.widen, self.head = nn.ConvTranspose2d(16, 8, 2, 2), nn.Conv2d(8, 2, 1)

    @staticmethod
    def block(before, after):
        convolution = nn.Conv2d(before, after, 3, padding=1, padding_mode="reflect")
        return nn.Sequential(convolution, nn.GroupNorm(2, after), nn.SiLU())

    def forward(self, pixel_values):
        skip = self.down(pixel_values)
        low = self.middle(nn.functional.max_pool2d(skip, 2))
        mask = self.head(self.up(torch.cat([skip, self.widen(low)], 1)))
        return nn.functional.interpolate(mask, scale_factor=2, mode="bilinear").softmax(1)


class Spotter(nn.Module):
    """A keyword spotter: a Conv1d, a GRU and attention over time."""

    def __init__(self):
        super().__init__()
        self.front = nn.Sequential(nn.Conv1d(8, 16, 3), nn.PReLU(16), nn.AvgPool1d(2))
        self.gru, self.head = nn.GRU(16, 16, batch_first=True), nn.Linear(16, 5)

    def forward(self, x):
        steps, _ = self.gru(self.front(x).transpose(1, 2))
        weights = torch.einsum("btc,bc->bt", steps, steps[:, -1]).softmax(1)
        return self.head(nn.functional.normalize((steps * weights[..., None]).sum(1)))


def traced(name, model, feeds, field, opset, axes=()):
    dynamic_axes = {key: dict(enumerate(axes)) for key in feeds[0]}
    export(name, model, feeds, field, dynamo=False, opset_version=opset, dynamic_axes=dynamic_axes)


pixels = [{"pixel_values": floats(batch, 3, 32, 32)} for batch in (2, 1)]
texts = only("input_ids attention_mask", [text(2, 7), text(3, 11)])
hidden, wide = "last_hidden_state", {"initializer_range": 0.2}
layers = {"vocab_size": 128, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}

config = t.WhisperConfig(
    num_mel_bins=8, d_model=32, encoder_layers=1, encoder_attention_heads=4, encoder_ffn_dim=64,
    max_source_positions=10, init_std=0.2,
)  # fmt: skip
sounds = [{"input_features": floats(batch, 8, 20)} for batch in (2, 1)]
whisper = t.models.whisper.modeling_whisper.WhisperEncoder(config)
traced("whisper_encoder", whisper, sounds, hidden, 17, ["batch"])

config = t.ConvNextV2Config(num_stages=2, hidden_sizes=[8, 16], depths=[1, 1], **wide)
convnext = t.ConvNextV2ForImageClassification(config)
export("convnext_b1", convnext, [pixels[1]] * 2, "logits", dynamo=True, opset_version=20)

config = t.MobileNetV1Config(image_size=32, depth_multiplier=0.125, initializer_range=0.4)
traced("mobilenet", t.MobileNetV1ForImageClassification(config), pixels, "logits", 13, ["batch"])

config = t.GPT2Config(**layers, **wide, use_cache=False, attn_implementation="eager")
gpt2, both = t.GPT2LMHeadModel(config), ({0: "batch", 1: "seq"},) * 2
export("gpt2", gpt2, texts, "logits", dynamo=True, opset_version=21, dynamic_shapes=(both,))

config = t.DebertaV2Config(
    **layers, **wide, intermediate_size=64, relative_attention=True, position_buckets=8,
    max_position_embeddings=32, pos_att_type=["p2c", "c2p"],
)  # fmt: skip
traced("deberta", t.DebertaV2Model(config), texts, hidden, 14, ["batch", "seq"])

config = t.SegformerConfig(
    num_encoder_blocks=2, depths=[1, 1], sr_ratios=[2, 1], hidden_sizes=[8, 16], mlp_ratios=[2, 2],
    num_attention_heads=[1, 2], decoder_hidden_size=16, **wide,
)  # fmt: skip
traced("segformer", t.SegformerForSemanticSegmentation(config), pixels, "logits", 14, ["batch"])

traced("unet", UNet(), pixels, None, 18, ["batch"])
traced("spotter", Spotter(), [{"x": floats(n, 8, 14)} for n in (2, 1)], None, 17, ["batch"])
