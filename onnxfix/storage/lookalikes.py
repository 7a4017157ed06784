"""Why a file did not parse. Protobuf gives one error for all of these."""

import re

from onnxfix.storage.wire import CutOffError

_EXPORT = "export the model to ONNX first"
_LOOKALIKES = (
    (rb"version https://git-lfs", "a Git LFS pointer", "fetch the real file with `git lfs pull`"),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head)", "an HTML page", "download the raw file"),
    (rb"PK\x03\x04", "a zip archive or PyTorch checkpoint", f"unpack it, or {_EXPORT}"),
    (rb"\x80[\x02-\x05]", "a pickle, such as a PyTorch checkpoint", _EXPORT),
    (rb"\x1f\x8b", "a gzip archive", "unpack it first"),
    (rb"GGUF", "a GGUF file", _EXPORT),
    (rb"\x89HDF", "an HDF5 (Keras) file", _EXPORT),
    (rb"....TFL3", "a TFLite model", "convert it to ONNX first"),
    (rb"....ORTM", "an onnxruntime .ort file", "use the .onnx file that it was made from"),
    (rb"....\0\0\0\0\{", "a safetensors file", _EXPORT),
    (rb"\s*(<\s*ir_version|#)", "text", "name ONNX's text syntax .onnxtxt"),
)


def explain_unreadable(head: bytes, error: Exception, as_text: bool) -> str:
    binary = not as_text
    for pattern, what, way_out in _LOOKALIKES if binary else _LOOKALIKES[:-1]:
        if re.match(pattern, head, re.DOTALL):
            return f"this is {what}, not an ONNX model; {way_out}"
    starts_like_a_model = head.startswith(b"\x08")  # with its ir_version
    if not binary and starts_like_a_model:
        return "this is a binary model, but its suffix names a text format; rename it to .onnx"
    if not binary:
        reason = error.args[0].decode() if isinstance(error.args[0], bytes) else str(error)
        return f"this is not a valid ONNX text file: {' '.join(reason.split())[:200]}"
    if "depth" in str(error).lower():
        return "subgraphs or types are nested deeper than protobuf reads (about 30 subgraphs)"
    if starts_like_a_model and (isinstance(error, CutOffError) or "no graph" in str(error)):
        return "the file is cut off (truncated); download or copy it again"
    if starts_like_a_model:
        return "the model is damaged, or its subgraphs are nested too deep; export or copy it again"
    return "this is not an ONNX model, or it is damaged; export or download it again"
