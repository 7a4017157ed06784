"""The commands of docs/recipes.md, as written, on exports of the kinds that they are for."""

import re
import shlex
from pathlib import Path

import pytest
import zoo
from judges import command, session

PAGE = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text().replace("\\\n", "")
MODELS = {
    "decoder.onnx": "optimum_llama_past",
    "merged.onnx": "optimum_t5_decoder_merged",
    "fused.onnx": "ort_bert_fused",
    "int4.onnx": "genai_qwen2_int4",
    "new.onnx": "block_op23_dyn",
    "half.onnx": "fp16_llama_past",
    "static.onnx": "lstm_b1_legacy",
}


@pytest.mark.parametrize("line", re.findall(r"^onnxfix (\w+\.onnx .*)", PAGE, re.MULTILINE))
def test_it_gives_a_model_that_loads(line, tmp_path):
    source, output, *options = shlex.split(line, comments=True)
    done = command(zoo.model(MODELS[source]), tmp_path / output, *options)
    assert done.returncode == 0, done.stdout + done.stderr
    assert session(tmp_path / output, optimize=True).get_outputs()
