"""Static exports by both of PyTorch's exporters, and exports to opset 23."""

import networks  # isort: skip
from arrays import decoder, floats, only, text
from by_position import export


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
