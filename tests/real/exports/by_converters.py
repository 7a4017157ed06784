"""Other exports after onnxruntime's quantizers and the float16 converter."""

import logging

import onnx
from onnxconverter_common import float16
from onnxruntime import quantization
from shelf import publish, published

logging.disable(logging.WARNING)  # one for each integer tensor


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.feeds = iter(feeds)

    def get_next(self):
        return next(self.feeds, None)


for name, form in (("qdq_swin_b1", "QDQ"), ("qop_swin_b1", "QOperator")):
    path, feeds = published("swin_b1_legacy")
    quantization.quantize_static(
        path,
        "static.onnx",
        Calibration(feeds[:1]),
        quant_format=quantization.QuantFormat[form],
        per_channel=form == "QDQ",
        activation_type=quantization.QuantType.QUInt8,
    )
    publish(name, "static.onnx", feeds)

for name, source in (
    ("qdyn_lstm_b1", "lstm_b1_legacy"),
    ("qdyn_t5_merged", "optimum_t5_decoder_merged"),
):
    path, feeds = published(source)
    quantization.quantize_dynamic(path, "dynamic.onnx", extra_options={"EnableSubgraph": True})
    publish(name, "dynamic.onnx", feeds)

for name, source in (("fp16_swin_b1", "swin_b1_dynamo"), ("fp16_llama_past", "optimum_llama_past")):
    path, feeds = published(source)
    publish(name, float16.convert_float_to_float16(onnx.load(path), keep_io_types=True), feeds)
