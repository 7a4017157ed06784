"""One model from start to end: read, repair, check the samples, verify, write."""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
from onnx import ModelProto

from onnxfix.engine import as_unrepaired, interface, interface_changes, repair
from onnxfix.errors import ModelError, UsageError
from onnxfix.findings import Finding, Result, Verification
from onnxfix.graph.tensors import Weights, all_tensors, is_external
from onnxfix.inputs import Feeds, load_sample, mismatches
from onnxfix.options import Options
from onnxfix.rules import Context
from onnxfix.storage.atomic import Progress
from onnxfix.storage.read import Stored, read
from onnxfix.storage.write import check_destination, write


def run_file(
    source: Path, output: Path | None, options: Options, progress: Progress | None = None
) -> Result[None]:
    """Without an output, a check."""
    stored = read(source)
    if output:
        check_destination(stored, output, options.share_data)
    result, context, samples = _repair(stored.model, stored.weights, options)
    if options.verify:
        result = replace(result, verification=_verify(read(source), stored, context, samples))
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
    repaired = model
    if options.verify or not inplace:
        repaired = ModelProto()
        repaired.CopyFrom(model)
    elif options.reshapes_inputs or options.opset or options.inputs:
        check_proto(model, options)  # a refusal must come before the first edit
    result, context, samples = _repair(repaired, Weights(), options)
    if options.verify:
        with tempfile.TemporaryDirectory(prefix="onnxfix-") as folder:
            pair = _store(model, Path(folder, "a.onnx")), _store(repaired, Path(folder, "b.onnx"))
            result = replace(result, verification=_verify(*pair, context, samples))
        if result.status == "failed":
            return replace(_unkept(result), model=model)
        if inplace:
            model.CopyFrom(repaired)
    return replace(result, model=model if inplace else repaired)


def check_proto(model: ModelProto, options: Options) -> Result[None]:
    if options.verify:
        return _unkept(run_proto(model, options, inplace=False))
    weights = Weights()
    return _unkept(_repair(weights.weightless(model), weights, options)[0])


def _unkept(result: Result[Any]) -> Result[Any]:
    return replace(
        result, model=None, findings=as_unrepaired(result.findings), checked=True, interface=[]
    )


def _repair(
    model: ModelProto, weights: Weights, options: Options
) -> tuple[Result[Any], Context, list[Feeds]]:
    if not model.HasField("graph"):
        raise ModelError("the model has no graph")
    samples = list(map(load_sample, options.inputs))
    before = interface(model)
    context = repair(model, weights, options)
    findings = list(context.findings)
    for sample, feeds in zip(options.inputs, samples, strict=True):
        where = f" of {sample}" if isinstance(sample, str | Path) else ""
        findings += [
            replace(f, location=f.location + where) for f in mismatches(context.index, feeds)
        ]
    return Result(None, findings, interface=interface_changes(before, model)), context, samples


def _store(model: ModelProto, path: Path) -> Stored:
    copy = ModelProto()
    copy.CopyFrom(model)
    location = f"{path.name}.data"
    onnx.save(copy, path, save_as_external_data=True, location=location, convert_attribute=True)
    return read(path)


def _verify(
    original: Stored, repaired: Stored, context: Context, samples: list[Feeds]
) -> Verification:
    from onnxfix.verify.session import Rows, verify

    if any(mismatches(context.index, feeds) for feeds in samples):
        return Verification(
            "inconclusive", "the given inputs do not fit the model, so nothing was run"
        )
    batching = context.batching
    rows = Rows(batching.inputs, batching.outputs, batching.size) if batching.size else None
    return verify(original, repaired, samples, rows)
