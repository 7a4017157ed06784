"""One model from start to end: read, repair, check the samples, verify, write."""

from __future__ import annotations

import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
from onnx import ModelProto

from onnxfix import limits
from onnxfix.errors import UsageError
from onnxfix.findings import Finding, Result, Verification
from onnxfix.fixers.loop import as_unrepaired, interface, interface_changes, repair
from onnxfix.fixers.rule import Context
from onnxfix.graph.tensors import all_tensors, is_external
from onnxfix.graph.weights import Stubs, Weights
from onnxfix.options import Options
from onnxfix.storage.atomic import Progress
from onnxfix.storage.read import Stored, read
from onnxfix.storage.write import check_destination, write
from onnxfix.verify.feeds import MISMATCH


def run_file(
    source: Path, output: Path | None, options: Options, progress: Progress | None = None
) -> Result[None]:
    """Without an output, a check."""
    stored = read(source)
    if output:
        check_destination(stored, output, options.share_data)
    result, context = _repair(stored.model, stored.weights, options)
    if stored.source.size > limits.PROTOBUF_BYTES:
        message = "protobuf cannot read a file above 2 GB; move its weights out"
        result.findings.append(Finding("weights-moved", "error", "the model", message, fixed=True))
    if options.verify:
        result = replace(result, verification=_verify(read(source), stored, context))
    if output is None or result.status == "failed":
        return replace(_unkept(result), input=source)
    changed = any(finding.fixed for finding in result.findings)
    if data_file := write(stored, output, changed, options.share_data, progress):
        message = f"it would exceed protobuf's 2 GB, so its weights moved to '{data_file}'"
        result.findings.append(Finding("weights-moved", "note", "the model", message, fixed=True))
    return replace(result, input=source, output=output)


def run_proto(model: ModelProto, options: Options, inplace: bool) -> Result[ModelProto]:
    if options.verify and any(map(is_external, all_tensors(model))):
        raise UsageError("verify needs the weights: load the external data, or use fix_file")
    repaired, weights = model, Weights(measures=not inplace)
    if options.verify or not inplace:
        repaired = ModelProto()
        repaired.CopyFrom(model)
    elif options.reshapes_inputs or options.opset:
        repair(weights.weightless(model), weights, options)  # refuse before the first edit
    result, context = _repair(repaired, weights, options)
    if options.verify:
        with tempfile.TemporaryDirectory(prefix="onnxfix-") as folder:
            pair = _store(model, folder), _store(repaired, folder)
            result = replace(result, verification=_verify(*pair, context))
        if result.status == "failed":
            return replace(_unkept(result), model=model)
        if inplace:
            model.CopyFrom(repaired)
    return replace(result, model=model if inplace else repaired)


def run_stubbed(model: ModelProto, options: Options) -> Result[Any]:
    """Edits a proto of our own making, which has no weights."""
    return _repair(model, Stubs(), options)[0]


def check_proto(model: ModelProto, options: Options) -> Result[None]:
    if options.verify:
        return _unkept(run_proto(model, options, inplace=False))
    weights = Weights(measures=True)
    return _unkept(_repair(weights.weightless(model), weights, options)[0])


def _unkept(result: Result[Any]) -> Result[Any]:
    return replace(
        result, model=None, findings=as_unrepaired(result.findings), checked=True, interface=[]
    )


def _repair(model: ModelProto, weights: Weights, options: Options) -> tuple[Result[Any], Context]:
    before = interface(model)
    context = repair(model, weights, options)
    return Result(None, context.findings, interface=interface_changes(before, model)), context


def _store(model: ModelProto, folder: str) -> Stored:
    # onnx refuses a data name that the working folder has.
    copy, name = ModelProto(), os.urandom(16).hex()
    copy.CopyFrom(model)
    path = Path(folder, f"{name}.onnx")
    onnx.save(copy, path, save_as_external_data=True, location=name, convert_attribute=True)
    return read(path)


def _verify(original: Stored, repaired: Stored, context: Context) -> Verification:
    from onnxfix.verify.session import Rows, verify

    if any(finding.rule == MISMATCH for finding in context.findings):
        return Verification("inconclusive", "the given inputs do not fit, so nothing was run")
    if context.invalid_text:
        return Verification("inconclusive", "onnxruntime cannot be fed names that are not UTF-8")
    batching = context.batching
    rows = Rows(batching.inputs, batching.outputs, batching.size) if batching.size else None
    return verify(original, repaired, context.samples, rows)
