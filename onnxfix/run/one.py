"""One model from start to end: read, repair, verify, write."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from onnx import ModelProto

from onnxfix import limits
from onnxfix.errors import ModelError, UsageError
from onnxfix.findings import Finding, Result, Verification
from onnxfix.fixers.loop import repair
from onnxfix.fixers.rule import Context
from onnxfix.graph.checker import find_refusal
from onnxfix.graph.tensors import all_tensors
from onnxfix.graph.text import escape_text, has_invalid_text
from onnxfix.graph.weights import Weights
from onnxfix.options import Options
from onnxfix.run.interface import interface, interface_changes, with_input_named
from onnxfix.storage.atomic import Progress
from onnxfix.storage.destination import check_destination
from onnxfix.storage.read import Stored, read
from onnxfix.storage.write import Writing, write, write_new

_MOVED = "weights-moved"


class Stubbed(Protocol):
    """A model of our own, with stubs for its large tensors."""

    model: ModelProto
    weights: Weights


class Mirror(Stubbed, Protocol):
    """One that stands for an object of the caller's."""

    def carry_back(self) -> None: ...


def run_file(
    source: Path,
    output: Path | None,
    options: Options,
    progress: Progress | None = None,
    run: object = None,
) -> Result[None]:
    """Without an output, a check."""
    stored = read(source)
    if output:
        check_destination(stored, output, options.share_data)
    result, context = _repair(stored, lambda: read(source), options, is_check=output is None)
    result.findings.extend(_storage_findings(stored, options))
    if options.verify:
        from onnxfix.verify.verdict import verify

        result = replace(result, verification=verify(read(source), stored, context))
    if output is None or result.status == "failed":
        return replace(_unkept(result), input=source)
    how = Writing(_has_changed(result), options.weights, options.share_data, run, progress)
    if data_file := write(stored, output, how):
        message = f"it would exceed protobuf's 2 GB, so its weights moved to '{data_file}'"
        result.findings.append(Finding(_MOVED, "note", "the model", message, fixed=True))
    return replace(result, input=source, output=output)


def _storage_findings(stored: Stored, options: Options) -> Iterator[Finding]:
    """What writing the model will repair or move."""
    if stored.source.size > limits.PROTOBUF_BYTES:
        message = "protobuf cannot read a file above 2 GB; move its weights out"
        yield Finding(_MOVED, "error", "the model", message, fixed=True)
    for old, new in stored.companions.respelled.items():
        message = f"only Windows reads backslashes; write '{new}'"
        yield Finding("data-location", "note", f"location '{old}'", message, fixed=True)
    if options.weights != "keep":
        wanted = options.weights == "external"
        payloads = filter(None, map(stored.weights.payload, all_tensors(stored.model)))
        if any(payload.is_outside != wanted for payload in payloads):
            message = f"move its weights into {'a data file' if wanted else 'the model file'}"
            yield Finding(_MOVED, "note", "the model", message, fixed=True)


def fix_in_memory(given: Any, options: Options, inplace: bool) -> Result[Any]:
    """A ModelProto or a graphsurgeon Graph."""
    repaired = given
    if isinstance(given, ModelProto) and not inplace:
        repaired = ModelProto()
        repaired.CopyFrom(given)
    mirror = _mirror(repaired, measures=not inplace)
    result = _repair_mirror(mirror, given, options, is_check=False)
    if result.status == "failed":
        return replace(_unkept(result), model=given)
    if _has_changed(result):
        mirror.carry_back()
    return replace(result, model=repaired)


def check_in_memory(given: Any, options: Options) -> Result[None]:
    return _unkept(_repair_mirror(_mirror(given, measures=True), given, options, is_check=True))


def _mirror(given: object, measures: bool = False) -> Mirror:
    if isinstance(given, ModelProto):
        from onnxfix.storage.memory import ProtoMirror

        return ProtoMirror(given, measures)
    from onnxfix.run.surgeon import GraphMirror

    return GraphMirror(given)


def _repair_mirror(mirror: Mirror, given: Any, options: Options, is_check: bool) -> Result[Any]:
    if options.weights == "external":
        raise UsageError('weights="external" needs a file to put them beside; use fix_file')
    is_partial = any(payload.is_outside for payload in mirror.weights.payloads)
    if is_partial and (options.verify or options.weights == "inline"):
        option = "verify" if options.verify else 'weights="inline"'
        raise UsageError(f"{option} needs the weights: load the external data, or use fix_file")
    result, context = _repair(mirror, lambda: _mirror(given), options, is_check)
    if options.verify:
        return replace(result, verification=_verify_in_files(_mirror(given), mirror, context))
    return result


def _verify_in_files(original: Stubbed, repaired: Stubbed, context: Context) -> Verification:
    from tempfile import TemporaryDirectory

    from onnxfix.verify.verdict import verify

    with TemporaryDirectory(prefix="onnxfix-") as folder:
        before, after = Path(folder, "original.onnx"), Path(folder, "repaired.onnx")
        write_new(original.model, original.weights, before)
        write_new(repaired.model, repaired.weights, after)
        return verify(read(before), read(after), context)


def _repair(
    stubbed: Stubbed, original: Callable[[], Stubbed], options: Options, is_check: bool
) -> tuple[Result[Any], Context]:
    model = stubbed.model
    before = interface(model)
    context = repair(model, stubbed.weights, with_input_named(options, model))
    result = Result(None, context.findings, interface=interface_changes(before, model))
    if _has_changed(result) and "onnx-checker" not in options.ignore:
        _refuse_harm(context, original, is_check)
    return result, context


def _refuse_harm(context: Context, original: Callable[[], Stubbed], is_check: bool) -> None:
    """The last guard: what onnx's checker passed must not come out as a model that it refuses."""
    faults = [f for f in context.findings if f.severity == "error" and not f.fixed]
    cause = next((f for f in faults if f.rule != "onnx-checker"), None)
    if cause and is_check:
        return  # the report names it
    if not context.refusal or _is_refused(original().model):
        return
    refusal, options = context.refusal.rstrip("."), context.options
    if options.dims or options.input_shapes or options.input_values:
        raise UsageError(f"the graph cannot take these inputs. onnx's checker says: {refusal}")
    way_out = "This is a bug in onnxfix; please report it"
    if cause:
        way_out = f"The input has this fault: {cause.location}: {cause.message}"
    elif options.select or options.ignore:
        way_out = "If it is the same without --select and --ignore, please report this bug"
    raise ModelError(
        f"onnx's checker passes the input but refuses the repair, so nothing was written:"
        f" {refusal}. {way_out}"
    )


def _is_refused(model: ModelProto) -> bool:
    if has_invalid_text(model.SerializeToString()):
        escape_text(model)
    return find_refusal(model) is not None


def _has_changed(result: Result[Any]) -> bool:
    return any(finding.fixed for finding in result.findings)


def _unkept(result: Result[Any]) -> Result[Any]:
    """The result of a run whose repairs are not kept."""
    findings = [
        replace(f, fixed=False, details=f.details | {"fixable": f.fixed}) for f in result.findings
    ]
    return replace(result, model=None, findings=findings, checked=True, interface=[])
