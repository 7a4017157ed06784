"""Static exports by both of PyTorch's exporters, and exports to opset 23."""

import networks  # isort: skip
import torch
from arrays import decoder, floats, only, text
from shelf import publish


class ByPosition(torch.nn.Module):
    """The exporters pass arguments by position, and take only tensors back."""

    def __init__(self, model, names, field):
        super().__init__()
        self.model, self.names, self.field = model, names, field

    def forward(self, *arguments):
        result = self.model(**dict(zip(self.names, arguments, strict=True)))
        return getattr(result, self.field) if self.field else result


def export(name, model, feeds, field=None, outputs=("output",), **options):
    names, arguments = list(feeds[0]), tuple(map(torch.from_numpy, feeds[0].values()))
    wrapped, path = ByPosition(model, names, field).eval(), f"{name}.onnx"
    torch.onnx.export(
        wrapped,
        arguments,
        path,
        input_names=names,
        output_names=list(outputs),
        verbose=False,
        **options,
    )
    publish(name, path, feeds)


def export_static(name, model, feeds, **options):
    export(f"{name}_b1_legacy", model, feeds, dynamo=False, opset_version=17, **options)
    export(f"{name}_b1_dynamo", model, feeds, dynamo=True, opset_version=18, **options)


pixels = [{"pixel_values": floats(1, 3, 64, 64)} for _ in range(2)]
export_static("swin", networks.swin(), pixels, field="logits")
prompts = only("input_ids attention_mask", [text(1, 77), text(1, 77)])
export_static("clip_text", networks.clip_text(), prompts, field="text_embeds")
series = [{"x": floats(1, 12, 8)} for _ in range(2)]
export_static("lstm", networks.Tagger(), series, outputs=("tags", "label"))

newest = {"dynamo": True, "opset_version": 23}
dynamic = newest | {"dynamic_shapes": (({0: "batch", 1: "seq"},) * 2,)}
block, varied, fixed = (
    networks.Block(),
    [decoder(2, 7), decoder(3, 11)],
    [decoder(1, 12), decoder(1, 12)],
)
export("block_op23_dyn", block, only("input_ids position_ids", varied), **dynamic)
export("block_op23_b1", block, only("input_ids position_ids", fixed), **newest)
qwen = networks.decoder("Qwen3", head_dim=16, use_cache=False)
export("qwen3_op23_dyn", qwen, only("input_ids attention_mask", varied), "logits", **dynamic)
