"""Whether a declared dim can be what the graph computes."""

from __future__ import annotations

from collections import defaultdict
from enum import IntEnum
from functools import cache, cached_property, lru_cache

from onnxfix.fixers.context import Context
from onnxfix.graph.index import Scope
from onnxfix.shapes.algebra import evaluate, substitute
from onnxfix.shapes.claims import Claim
from onnxfix.shapes.expr import Dim, symbols, terms_of
from onnxfix.shapes.symbols import OPERATOR, fresh_symbols, is_misspelled
from onnxfix.shapes.witness import Witness

# Exporters write formulas that hold for sizes like these, and not for the smallest or odd ones.
_ORDINARY_SIZES = (64, 224, 256, 6720)


class Verdict(IntEnum):
    STANDS = 0  # it is true, or nothing is proven
    DOUBTFUL = 1  # true as the model is normally fed, but not for every input that runs
    REFUTED = 2


class Judge:
    def __init__(self, context: Context) -> None:
        self.index, self.facts, self.names = context.index, context.facts, context.facts.names
        self._first_uses: dict[Scope, dict[str, Dim]] = defaultdict(dict)
        self._formula = cache(self.names.meaning)

    @cached_property
    def _witness(self) -> Witness:
        return Witness(self.facts)

    def verdict(self, claim: Claim, dim: int | str | None, proven: Dim) -> Verdict:
        if dim is None or proven == (self.names.given.get(dim) if isinstance(dim, str) else dim):
            return Verdict.STANDS
        if is_misspelled(dim) or claim.is_open(proven):
            return Verdict.STANDS
        if isinstance(dim, str):
            return self._name_verdict(claim.scope, dim, proven)
        return Verdict.REFUTED if self._witness.can_differ(dim, proven) else Verdict.STANDS

    def _name_verdict(self, scope: Scope, dim: str, proven: Dim) -> Verdict:
        if not self._fits(dim, proven, scope.attribute.endswith("_branch")):
            return Verdict.REFUTED
        meaning = self.names.given.get(dim) or self._first_use(scope, dim, proven)
        if not self._witness.can_differ(meaning, proven):
            return Verdict.STANDS
        is_own_name = self._meaning(dim) is None
        if is_own_name and not (fresh_symbols(meaning) or fresh_symbols(proven)):
            return Verdict.REFUTED
        return Verdict.DOUBTFUL

    def _meaning(self, name: str) -> Dim | None:
        return self._formula(name) if OPERATOR.search(name) else self.names.given.get(name)

    def _first_use(self, scope: Scope, name: str, proven: Dim) -> Dim:
        """onnxruntime takes one name for one size, in a graph and in those around it."""
        outer: Scope | None = scope
        while outer is not None and name not in self._first_uses[outer]:
            outer = outer.parent
        return self._first_uses[outer or scope].setdefault(name, proven)

    def _fits(self, name: str, proven: Dim, in_branch: bool) -> bool:
        """Whether the name, as far as it says what it stands for, is right in normal use."""
        meaning = self._meaning(name)
        if meaning is None or not self._witness.can_differ(meaning, proven):
            return True
        if self._is_one_side_of(meaning, proven):
            return True
        if in_branch and _lacks_an_operand(proven, meaning):
            return True
        if proven in self._branches:
            return all(self._fits(name, size, in_branch=True) for size in self._branches[proven])
        if name in self.names.given:
            return _is_total_of(meaning, proven)
        agrees = any(_agree(meaning, proven, at) for at in _ORDINARY_SIZES)
        return agrees or bool(fresh_symbols(proven))

    def _is_one_side_of(self, meant: Dim, size: Dim) -> bool:
        """Of a broadcast or a cache's maximum, which it equals unless the sides are fed apart."""
        if isinstance(size, int):
            either = (meant, "broadcast", size), (size, "broadcast", meant)
            return not self.facts.conditions.isdisjoint(either)
        if size.atom and size.atom.kind == "broadcast" and meant in size.atom.args:
            return True
        has_sides = symbols(meant) < symbols(size) and not fresh_symbols(size)
        return has_sides and all(_agree(meant, size, at) for at in (*_ORDINARY_SIZES, 97))

    @cached_property
    def _branches(self) -> dict[Dim, list[Dim]]:
        """Each size on which the branches of an If differ, with what they give."""
        found = {}
        for node in self.index.nodes("If"):
            for name, *results in zip(
                node.outputs, *(body.outputs for body in node.bodies), strict=False
            ):
                shapes = [
                    self.facts.get(body, result).shape or ()
                    for body, result in zip(node.bodies, results, strict=True)
                ]
                joined = self.facts.get(node.scope, name).shape or ()
                for size, *sizes in zip(joined, *shapes, strict=False):
                    if fresh_symbols(size) and size not in sizes:
                        found[size] = sizes
        return found


def _is_total_of(meant: Dim, size: Dim) -> bool:
    """An input's own name for what other inputs add up to, as a mask's `total` for `past + new`."""
    terms = terms_of(size)
    is_sum = len(terms) > 1 and set(terms.values()) == {1} and len(symbols(size)) > 1
    return is_sum and symbols(meant).isdisjoint(symbols(size)) and not fresh_symbols(size)


def _lacks_an_operand(size: Dim, meant: Dim) -> bool:
    """A branch that leaves out the past is taken when the past is empty."""
    return size != 0 and any(substitute(meant, {text: 0}) == size for text in symbols(meant))


@lru_cache(maxsize=1024)
def _agree(a: Dim, b: Dim, size: int) -> bool:
    """With that size for every symbol."""
    sizes = dict.fromkeys(symbols(a) | symbols(b), size)
    try:
        return evaluate(a, sizes) == evaluate(b, sizes)
    except ArithmeticError:
        return False
