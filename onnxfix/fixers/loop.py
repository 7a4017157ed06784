"""Run the rules over a model in memory."""

from __future__ import annotations

import os
from dataclasses import replace
from difflib import get_close_matches

from onnx import ModelProto

from onnxfix import limits
from onnxfix.errors import MALFORMED, ModelError, UsageError
from onnxfix.findings import Finding
from onnxfix.fixers import RULES
from onnxfix.fixers.rule import Context, Fault, Rule
from onnxfix.graph.editor import Editor
from onnxfix.graph.index import Index
from onnxfix.graph.order import require_walkable
from onnxfix.graph.patch import Patch
from onnxfix.graph.text import escape_text, has_invalid_text, restore_text
from onnxfix.graph.weights import Weights
from onnxfix.options import Options
from onnxfix.rewrites.lowering import loosest
from onnxfix.verify.feeds import load_sample, mismatches


def find_rule(name: str) -> Rule:
    if name not in RULES:
        near = get_close_matches(name, RULES, 1)
        hint = f"did you mean '{near[0]}'? " if near else ""
        raise UsageError(f"unknown rule '{name}'; {hint}--list-rules shows them all")
    return RULES[name]


def chosen_rules(options: Options) -> list[Rule]:
    selected, ignored = (list(map(find_rule, names)) for names in (options.select, options.ignore))
    return [
        rule
        for rule in RULES.values()
        if rule not in ignored and (rule in selected or rule.requested or not selected)
    ]


def repair(model: ModelProto, weights: Weights, options: Options) -> Context:
    """Edits `model`, whose large tensors are stubs."""
    rules = chosen_rules(options)
    samples = [
        {name: array for name, array in sample.items() if name not in options.input_values}
        for sample in map(load_sample, options.inputs)
    ]
    if not model.HasField("graph"):
        raise ModelError("the model has no graph")
    is_text = not has_invalid_text(model.SerializeToString())
    invalid_text = {} if is_text else escape_text(model)
    try:
        context = Context(Index(model, weights), options, invalid_text)
        require_walkable(context.index, options.input_shapes)
        for rule in rules:
            try:
                _run(rule, context)
            except MALFORMED as error:
                raise ModelError(
                    f"rule {rule.name} cannot work on this model ({error!r}); if onnx's checker"
                    f" passes the model, please report this, and use --ignore {rule.name}"
                ) from error
        context.samples = samples
        for sample, feeds in zip(options.inputs, samples, strict=True):
            where = f" of {sample}" if isinstance(sample, str | os.PathLike) else ""
            found = mismatches(context.index, feeds)
            context.findings += [replace(f, location=f.location + where) for f in found]
    finally:
        if invalid_text:
            restore_text(model, invalid_text)
    return context


def _run(rule: Rule, context: Context) -> None:
    for rounds_left in reversed(range(limits.ROUNDS if rule.repeats else 1)):
        faults = list(rule.find(context))
        if not faults:
            return
        editor = Editor(context.index)
        findings = [_settle(rule, fault, editor, context.options) for fault in faults]
        has_repaired = any(finding.fixed for finding in findings)
        if has_repaired:
            context.commit(editor)
        is_last = not (has_repaired and rounds_left)
        for finding, fault in zip(findings, faults, strict=True):
            if finding.fixed or is_last:  # the next round finds the others again
                context.record(finding, fault.location)
        if is_last:
            return


def _settle(rule: Rule, fault: Fault, editor: Editor, options: Options) -> Finding:
    """Repair the fault if that is allowed."""
    mend, message, grade = fault.repair, fault.message, fault.grade
    location = str(fault.location)
    if mend and fault.unsafe and not options.unsafe_fixes:
        mend, message = None, f"{message} (with --unsafe-fixes)"
    if callable(mend):
        mend(editor)
    elif mend:
        for patch in [mend] if isinstance(mend, Patch) else mend:
            editor.apply(patch)
            grade = loosest(grade, patch.grade)
    severity = fault.severity or rule.severity
    return Finding(rule.name, severity, location, message, bool(mend), fault.details, grade)
