"""Tell two sizes apart by finding input sizes with which they differ.

Different formulas may still be equal in every run, because other nodes restrict the sizes. A claim
is only called false with a witness that meets those conditions.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from onnxfix.shapes.algebra import evaluate
from onnxfix.shapes.expr import Dim, has_division, symbols
from onnxfix.shapes.facts import Facts
from onnxfix.shapes.symbols import UNPROVEN, has_kind

_TRIALS = (224, 256, 97, 1, 2, 3, 7, 30, 1001, 6720, 100_003)
Condition = tuple[Dim, str, Dim]


class Witness:
    def __init__(self, facts: Facts) -> None:
        self._answers: dict[tuple[Dim, Dim], bool] = {}
        # Each condition stands under its rarest symbol, so that a search meets few others.
        self._conditions: dict[str, list[Condition]] = defaultdict(list)
        uses = Counter(text for condition in facts.conditions for text in _symbols(condition))
        for condition in facts.conditions:
            self._conditions[min(_symbols(condition), key=uses.__getitem__)].append(condition)

    def can_differ(self, a: Dim, b: Dim) -> bool:
        if a == b or has_kind(a, UNPROVEN) or has_kind(b, UNPROVEN):
            return False
        if (a, b) not in self._answers:
            self._answers[a, b] = self._search(a, b)
        return self._answers[a, b]

    def _search(self, a: Dim, b: Dim) -> bool:
        free = symbols(a) | symbols(b)
        conditions = [
            condition
            for text in free
            for condition in self._conditions[text]
            if _symbols(condition) <= free
        ]
        demanded = [side for x, _, y in conditions for side in (x, y) if isinstance(side, int)]
        any_runs = False
        for sizes in _assignments(sorted(free), dict.fromkeys([*_TRIALS, *sorted(demanded)])):
            try:
                if all(holds(condition, sizes) for condition in conditions):
                    x, y = evaluate(a, sizes), evaluate(b, sizes)
                    if x != y and min(x, y) >= 0:
                        return True
                    any_runs = True
            except ArithmeticError:
                continue
        # With no sizes to go by, the claim gives way to what is proven.
        return not any_runs


def _symbols(condition: Condition) -> frozenset[str]:
    return symbols(condition[0]) | symbols(condition[2])


def _assignments(free: list[str], trials: dict[int, None]) -> Iterator[dict[str, int]]:
    for size in trials:
        yield {text: size + 32 * position for position, text in enumerate(free)}
        if len(free) > 1:
            equal = dict.fromkeys(free, size)
            yield equal
            yield from (equal | {text: 1} for text in free)


def holds(condition: Condition, sizes: dict[str, int]) -> bool:
    a, b = evaluate(condition[0], sizes), evaluate(condition[2], sizes)
    if condition[1] == "<=":
        return a <= b
    # Two downsampled maps are meant to be equal, though one shrinks to 1 on a few pixels.
    are_maps = has_division(condition[0]) and has_division(condition[2])
    return a == b or (condition[1] == "broadcast" and 1 in (a, b) and not are_maps)
