"""Why a target cannot take a node."""

from __future__ import annotations

from functools import cached_property

from onnxfix.fixers.fitting.neighbours import BUGS, Readers, readers_of
from onnxfix.fixers.fitting.node_forms import Operand, forms_of, main_operand, operands
from onnxfix.graph.contrib import is_onnxruntimes
from onnxfix.graph.dtypes import dtype_text
from onnxfix.graph.index import Index
from onnxfix.graph.patch import Patch
from onnxfix.graph.schemas import is_known_opset
from onnxfix.rewrites.lowering import forms_of as reforms_of
from onnxfix.targets.target import FUNCTIONS, Target

# Parts of the reasons that static sizes can remove.
DYNAMIC, NEEDS_CONSTANT = "dynamic sizes", "needs a constant"
KNOWN_BUG = "has a known bug"  # which strikes only some of the nodes that have its form
_CONTROL = ("If", "Loop", "Scan")


class Objector:
    def __init__(self, target: Target, index: Index) -> None:
        self.target, self.index = target, index

    def __call__(self, patch: Patch) -> str | None:
        reason = None if _is_folded_next(patch) else self._reason(patch)
        return reason and f"{self.target.name} {reason}"

    def unwanted_variables(self, patch: Patch) -> list[int]:
        """The positions of the inputs that would have to be constants."""
        forms = self.target.forms.get(patch.op, ())
        names = {form.removesuffix("=data") for form in forms if form.endswith("=data")}
        names.update(self.target.constants.get(patch.op, ()))
        positions = [at for at, value in enumerate(patch.inputs) if value]
        given = zip(positions, operands(patch), strict=False)
        return [at for at, operand in given if operand.is_variable and operand.name in names]

    def _reason(self, patch: Patch) -> str | None:
        target = self.target
        if patch.callee:
            return None if target.has(FUNCTIONS) else "has no local functions"
        if not target.has(patch.op):
            return f"lacks {patch.op}"
        if self._is_foreign(patch):
            return f"has no {patch.op} in opset {patch.version}"
        low, high = target.versions.get(patch.op, (patch.version, patch.version))
        if not low <= patch.version <= high:
            return f"has {patch.op} only in opsets {low} to {high}"
        given = operands(patch)
        reason = self._types(patch.op, given) or self._rank(given) or self._form(patch, given)
        return reason or self._bug(patch)

    def _is_foreign(self, patch: Patch) -> bool:
        """In the default domain, though not in its opset. onnxruntime has some of its own there."""
        if patch.domain or patch.schema or not is_known_opset("", patch.version):
            return False
        return not (self.target.release and patch.node and is_onnxruntimes(patch.node))

    def _bug(self, patch: Patch) -> str | None:
        wanted = self.target.workarounds
        if not wanted:
            return None
        names = [name for name in BUGS if name in wanted and BUGS[name](patch, self._readers)]
        names += [form.form for form in reforms_of(patch) if form.form in wanted]
        return f"{KNOWN_BUG} with such a {patch.op} ({names[0]})" if names else None

    @cached_property
    def _readers(self) -> Readers:
        return readers_of(self.index)

    def _types(self, op: str, given: list[Operand]) -> str | None:
        has_sequence = any("sequence" in operand.fact.wrap for operand in given)
        if op in _CONTROL and has_sequence and not self.target.has("SequenceInsert"):
            return "has no sequences"
        has = self.target.element_types
        for operand in given:
            dtype = operand.fact.dtype
            if has is not None and dtype and dtype_text(dtype) not in has:
                return f"has no type {dtype_text(dtype)}"
        main, has = main_operand(given), self.target.types.get(op)
        if main and has is not None and main.fact.dtype and dtype_text(main.fact.dtype) not in has:
            return f"has no {op} for {dtype_text(main.fact.dtype)}"
        return None

    def _rank(self, given: list[Operand]) -> str | None:
        limit = self.target.max_rank
        rank = max((len(operand.fact.shape or ()) for operand in given), default=0)
        return f"takes ranks up to {limit}, not {rank}" if limit and rank > limit else None

    def _form(self, patch: Patch, given: list[Operand]) -> str | None:
        for operand in given:
            if operand.is_variable and operand.name in self.target.constants.get(patch.op, ()):
                return f"{NEEDS_CONSTANT} for its input '{operand.name}'"
        refused = self.target.forms.get(patch.op, ())
        words = forms_of(patch, given) if refused else set()
        matches = (form for form in sorted(refused) if words.issuperset(form.split()))
        return next((f"has no {patch.op} with {_in_prose(form)}" for form in matches), None)


def _in_prose(form: str) -> str:
    words = {"dynamic": DYNAMIC, "empty": "an empty tensor", "varying": "sizes from the data"}
    text = " and ".join(words.get(word, word) for word in form.split())
    return text.replace("!", "no ").replace("=data", " from the data")


def _is_folded_next(patch: Patch) -> bool:
    """A rewrite may use any operator on constants, since the next round makes a constant of it."""
    on_constants = all(value.is_constant for value in filter(None, patch.outputs))
    return patch.node is None and on_constants and patch.op != "DequantizeLinear"
