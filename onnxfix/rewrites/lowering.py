"""The rewrites of one node in others, and the search for one that works."""

from __future__ import annotations

import inspect
import pkgutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from typing import Any, TypeVar, get_args

from onnxfix import limits
from onnxfix.findings import Grade
from onnxfix.graph.patch import MisfitError, Patch, Value
from onnxfix.graph.schemas import NEWEST, is_ignored
from onnxfix.rewrites.convert import convert
from onnxfix.rewrites.inline import has_schema_body, inline_function, inline_schema_body
from onnxfix.rewrites.legality import fits

WRITTEN_IN = min(23, NEWEST[""])  # the opset whose operators a rewrite gets and writes

EXACT: Grade = "exact"  # the same bits
ROUNDING: Grade = "rounding"  # the same mathematics in another order, or one quantized step
APPROXIMATE: Grade = "approximate"

ASKED = "it is to be rewritten"  # the reason for a rewrite that the user named

Results = Value | Sequence[Value | None] | None  # None if the rewrite is not for this node
Function = TypeVar("Function", bound=Callable[..., Results])


@dataclass(frozen=True)
class Rewrite:
    """A lowering writes a node in other operators. A form, which has a name, keeps its operator."""

    run: Callable[[Patch], Results]
    grade: Grade
    function: Callable[..., Results]  # as it was written, for the docs
    form: str = ""
    applies: Callable[[Patch], object] = bool


_REWRITES: dict[str, list[Rewrite]] = defaultdict(list)
_BODIES = (
    Rewrite(inline_function, EXACT, inline_function),
    Rewrite(
        lambda patch: _in_written_opset(patch, inline_schema_body), ROUNDING, inline_schema_body
    ),
)


def lowers(ops: str, grade: Grade) -> Callable[[Function], Function]:
    """Register `function(op, *inputs, **attributes)`, which has the operator's signature.

    It gets the node as opset 23 has it, or its own if that is newer, with strings as text. A node
    with an input or attribute that the signature lacks is refused.
    """

    def register(function: Function) -> Function:
        rewrite = Rewrite(partial(_in_written_opset, run=partial(_call, function)), grade, function)
        for op in ops.split():
            _REWRITES[op].append(rewrite)
        return function

    return register


def reforms(
    form: str, ops: str, grade: Grade, applies: Callable[[Patch], object]
) -> Callable[[Function], Function]:
    """Register `function(op, patch)`, which writes the node without that form, through `op.again`.

    It gets the node in its own opset. "*" stands for every operator.
    """

    def register(function: Function) -> Function:
        rewrite = Rewrite(
            lambda patch: function(patch.builder, patch), grade, function, form, applies
        )
        for op in ops.split():
            _REWRITES[op].append(rewrite)
        return function

    return register


@cache
def all_rewrites() -> dict[str, list[Rewrite]]:
    """By operator. They are imported on first use, which a default run never makes."""
    package = import_module("onnxfix.rewrites.lowerings")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        import_module(module.name)
    return dict(_REWRITES)


def can_lower(op: str) -> bool:
    """Whether some rewrite writes that operator in others."""
    rewrites = all_rewrites().get(op, ())
    return any(not rewrite.form for rewrite in rewrites) or has_schema_body(op)


def forms_of(patch: Patch) -> list[Rewrite]:
    """The rewrites for the forms that the node has. One that is malformed has none."""
    if patch.node and patch.node.schema and not fits(patch.node, patch.node.version):
        return []
    rewrites = all_rewrites().get(patch.op, []) + all_rewrites().get("*", [])
    return [rewrite for rewrite in rewrites if rewrite.form and rewrite.applies(patch)]


def loosest(*grades: Grade) -> Grade:
    return max(grades, key=get_args(Grade).index)


@dataclass
class Attempt:
    rewrite: Rewrite
    patch: Patch
    may_lower: bool = False  # set by a form that has done its part, whatever becomes of the node

    def loosen(self, grade: Grade) -> None:
        allowed = self.patch.builder.loosest
        if loosest(grade, allowed) != allowed:
            way = "--unsafe-fixes" if grade == APPROXIMATE else f"--lower {self.patch.op_type}"
            raise MisfitError(f"its rewrite is of the grade {grade}, which needs {way}")
        self.patch.grade = loosest(grade, self.patch.grade)


class NoRewriteError(MisfitError):
    """Its text is the reason for the rewrite, and then why the last one refused."""


class CircleError(MisfitError):
    """A rewrite leads back to an operator that is being rewritten, which tells a user nothing."""


def lower(patch: Patch, reason: str) -> Patch:
    """The patch with a replacement, from the first rewrite whose own nodes all fit."""
    attempts, refusal = patch.builder.attempts, None
    for rewrite in _candidates(patch):
        attempt = Attempt(rewrite, patch.copy())
        attempts.append(attempt)
        try:
            replaced = _run(attempt)
        except CircleError:
            replaced = None
        except MisfitError as error:
            replaced = None
            if refusal is None or rewrite not in _BODIES:  # what our own rewrite lacks says more
                refusal = error
        finally:
            attempts.pop()
        if replaced:
            if attempts:
                attempts[-1].loosen(replaced.grade)
            return replaced
    raise _failure(patch, reason, refusal)


def _failure(patch: Patch, reason: str, refusal: MisfitError | None) -> MisfitError:
    attempts = patch.builder.attempts
    if attempts and attempts[-1].patch.op != patch.op:
        if any(attempt.patch.op == patch.op for attempt in attempts):
            return CircleError(reason)
        if isinstance(refusal, NoRewriteError):
            return refusal  # the innermost cause says the most
        return NoRewriteError(f"its rewrite needs {patch.op} ({refusal or reason})")
    if refusal is None and not can_lower(patch.op):
        return MisfitError(f"{reason}, and there is no rewrite for it")
    if reason == ASKED:
        return refusal or MisfitError("no rewrite applies to it")
    cause = str(refusal or reason)
    return MisfitError(cause if cause.startswith(reason) else f"{reason}, but {cause}")


def _candidates(patch: Patch) -> Iterator[Rewrite]:
    attempts = patch.builder.attempts
    if len(attempts) >= limits.REWRITE_DEPTH:
        return
    same = [attempt for attempt in attempts if attempt.patch.op == patch.op]
    under_way = [attempt.rewrite for attempt in same]
    yield from (form for form in forms_of(patch) if form not in under_way)
    # A form that ends in a lowering would leave its Casts and Reshapes around that for nothing.
    if all(attempt.may_lower for attempt in same):
        yield from (rewrite for rewrite in all_rewrites().get(patch.op, []) if not rewrite.form)
        yield from _BODIES


def _run(attempt: Attempt) -> Patch | None:
    patch = attempt.patch
    results = attempt.rewrite.run(patch)
    if results is None:
        return None
    attempt.loosen(attempt.rewrite.grade)
    values = [results] if isinstance(results, Value) else list(results)
    values += [None] * (len(patch.outputs) - len(values))
    for position, value in enumerate(values):
        if value is None and patch.needs(position):
            raise MisfitError(f"its rewrite does not give output {position}, which is in use")
    kept = values[: len(patch.outputs)]
    if len(kept) > 1:  # the nodes for an output that nothing reads would be dead
        kept = [value if patch.needs(at) else None for at, value in enumerate(kept)]
    return patch.replace(*kept)


def _in_written_opset(patch: Patch, run: Callable[[Patch], Results]) -> Results:
    if not patch.domain and patch.schema and patch.version < WRITTEN_IN and can_lower(patch.op):
        convert(patch, WRITTEN_IN)
    return run(patch) if patch.replacement is None else patch.replacement


def _call(function: Callable[..., Results], patch: Patch) -> Results:
    inputs = list(patch.inputs)
    while inputs and inputs[-1] is None:
        inputs.pop()
    patch.require_own_attributes()
    names = [name for name in patch.attributes if not is_ignored(patch.schema, name)]
    attributes = {name: _plain(patch, name) for name in names}
    try:
        bound = _signature(function).bind(patch.builder, *inputs, **attributes)
    except TypeError as error:
        raise MisfitError(f"its rewrite is not written for this form: {error}") from error
    for name, value in bound.arguments.items():
        if value is None and "None" not in str(bound.signature.parameters[name].annotation):
            raise MisfitError(f"it lacks its input {name}")
    return function(patch.builder, *inputs, **attributes)


_signature = cache(inspect.signature)


def _plain(patch: Patch, name: str) -> Any:
    value = patch.get(name)
    if value is None and patch.attributes[name].HasField("g"):
        return patch.attributes[name].g
    if value is None:
        raise MisfitError(f"its {name} is of a kind that no rewrite takes")
    if isinstance(value, list):
        return [_text(item) for item in value]
    return _text(value)


def _text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value
