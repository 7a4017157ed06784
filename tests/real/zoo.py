"""Every real model by name, with inputs that it runs on. None is ever committed.

    for name in zoo.ZOO:
        path, (first, *others) = zoo.model(name), zoo.feeds(name)

The downloaded ones are fetched into `.cache/models` on first use, or by running this file. The
exported ones are small, have random weights, and are written to `.cache/zoo` by `make zoo`.
"""

import sys
from pathlib import Path

import downloads
import numpy as np

EXPORTS = Path(__file__).parents[2] / ".cache" / "zoo"

DOWNLOADED = list(downloads.SOURCES)
# "b1" marks a static export at batch 1.
EXPORTED = """
    optimum_llama_past optimum_t5_encoder optimum_t5_decoder_past optimum_t5_decoder_merged
    genai_qwen2_int4 ort_bert_fused ort_bert_fused_fp16 block_op23_dyn block_op23_b1
    swin_b1_legacy swin_b1_dynamo clip_text_b1_legacy clip_text_b1_dynamo
    lstm_b1_legacy lstm_b1_dynamo yolo11n_b1 yolo11n_nms_b1 yolo11n_nms_dyn
    qdq_swin_b1 qop_swin_b1 qdyn_lstm_b1 qdyn_t5_merged fp16_swin_b1
    skl_columns_forest skl_tfidf_logreg skl_pca_knn
""".split()
# As their exporters wrote them, onnxruntime refuses these.
BROKEN = ["qwen3_op23_dyn", "fp16_llama_past"]
ZOO = DOWNLOADED + EXPORTED  # all that run in onnxruntime


def model(name):
    if name in DOWNLOADED:
        return downloads.model(name)
    path = EXPORTS / ("broken" if name in BROKEN else "models") / f"{name}.onnx"
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing; `make zoo` exports it")
    return path


def feeds(name):
    """One or two sets of inputs, of different sizes where the model is dynamic."""
    if name in DOWNLOADED:
        return downloads.SOURCES[name][1]
    return [dict(np.load(model(name).with_suffix(f".{number}.npz"))) for number in (0, 1)]


if __name__ == "__main__":
    for each in sys.argv[1:] or DOWNLOADED:
        print(model(each), flush=True)
