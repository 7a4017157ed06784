"""An int4 Qwen2 from onnxruntime-genai's model builder."""

import networks  # isort: skip
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path

import arrays
import tokenizers
import transformers
from shelf import publish

networks.decoder("Qwen2").save_pretrained("qwen")
words = tokenizers.models.WordLevel({str(number): number for number in range(128)}, unk_token="0")
tokenizer = tokenizers.Tokenizer(words)
transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="2").save_pretrained(
    "qwen"
)

# By its path, so that the package's native library is never loaded.
builder = Path(find_spec("onnxruntime_genai").origin).parent / "models" / "builder.py"
sys.path.insert(0, str(builder.parent))
sys.argv = "builder -i qwen -o out -c cache -p int4 -e cpu --extra_options hf_token=false".split()
runpy.run_path(str(builder), run_name="__main__")
publish("genai_qwen2_int4", "out/model.onnx", [arrays.decoder(2, 5), arrays.decoder(3, 1, past=9)])
