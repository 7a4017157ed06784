"""Optimum's exports, and a BERT after onnxruntime's transformer optimizer."""

import networks  # isort: skip
import arrays
from onnxruntime.transformers import optimizer
from optimum.exporters.onnx import onnx_export_from_model
from shelf import publish


def export(model, folder, task):
    onnx_export_from_model(model.eval(), folder, task=task, do_validation=False)


export(networks.decoder("Llama"), "llama", "text-generation-with-past")
feeds = [arrays.decoder(2, 5, past=3), arrays.decoder(3, 1, past=9)]
publish("optimum_llama_past", "llama/model.onnx", feeds)

texts = [arrays.text(2, 7), arrays.text(3, 11)]
first, second, later = (
    arrays.seq2seq_decoder(*sizes) for sizes in ((2, 5, 0, 7), (2, 1, 3, 7), (3, 1, 6, 11))
)
export(networks.t5(), "t5", "text2text-generation-with-past")
publish("optimum_t5_encoder", "t5/encoder_model.onnx", texts)
publish("optimum_t5_decoder_past", "t5/decoder_with_past_model.onnx", [second, later])
publish("optimum_t5_decoder_merged", "t5/decoder_model_merged.onnx", [first, later])

export(networks.bert(), "bert", "text-classification")
fused = optimizer.optimize_model("bert/model.onnx", "bert", num_heads=4, hidden_size=32)
fused.save_model_to_file("fused.onnx")
publish("ort_bert_fused", "fused.onnx", texts)
fused.convert_float_to_float16(keep_io_types=True)
fused.save_model_to_file("half.onnx")
publish("ort_bert_fused_fp16", "half.onnx", texts)
