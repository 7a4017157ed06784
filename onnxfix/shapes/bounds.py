"""What the nodes passed so far have shown about sizes: H - 2 is not negative if it is a size."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache

from onnxfix.shapes.algebra import at_most, floordiv
from onnxfix.shapes.expr import Atom, Dim, Expr, highest, interval, lowest


class Bounds:
    def __init__(self) -> None:
        self.doubts: set[Dim] = set()  # where a formula grew long for want of a sign
        self._least: dict[str, int] = {}  # by the text of a formula without offset and step
        self._history: list[tuple[str, int | None]] = []

    def note(self, dim: Dim, bound: int = 0) -> None:
        """Remember that it is at least this."""
        if not isinstance(dim, Expr) or dim.lo >= bound:
            return
        core, least = _core(dim), -((dim.offset - bound) // dim.step)
        known = self._least.get(core.text)
        if known is not None and known >= least:
            return
        self._history.append((core.text, known))
        self._least[core.text] = least
        match core.atom:
            case Atom(kind="floor", args=(top, int(divisor))):
                self.note(top, least * divisor)
            case Atom(kind="min", args=args):
                for arg in args:
                    self.note(arg, least)

    def is_size(self, dim: Dim) -> bool:
        """Whether it cannot be negative."""
        return self.at_most(0, dim)

    def at_most(self, a: Dim, b: Dim) -> bool:
        """Whether a <= b is proven."""
        if highest(a) <= lowest(b) or a == b:
            return True
        if lowest(a) > highest(b):
            return False
        if isinstance(a, int):
            return self._lowest(b) >= a or at_most(a, b)
        return at_most(a, b) or self._lowest(b - a) >= 0

    def of_symbols(self, texts: Iterable[str]) -> Bounds:
        """What is known of these symbols alone."""
        kept = Bounds()
        kept._least = {text: self._least[text] for text in texts if text in self._least}
        return kept

    def mark(self) -> int:
        return len(self._history)

    def forget_since(self, mark: int) -> None:
        while len(self._history) > mark:
            text, known = self._history.pop()
            if known is None:
                del self._least[text]
            else:
                self._least[text] = known

    def _lowest(self, dim: Dim) -> int:
        if isinstance(dim, int) or not self._least:
            return lowest(dim)
        least, _ = interval(dim.terms, self._range)
        core = _core(dim)
        if core.text in self._least:
            return max(least, self._least[core.text] * dim.step + dim.offset)
        return least

    def _range(self, atom: Atom) -> tuple[int, int]:
        least = max(atom.lo, self._least.get(atom.text, atom.lo))
        match atom.kind, atom.args:
            case "floor", (top, int(divisor)):
                least = max(least, self._lowest(top) // divisor)
            case "max", args:
                least = max(least, *map(self._lowest, args))
            case "min" | "broadcast", args:
                least = max(least, min(map(self._lowest, args)))
        return least, atom.hi


@lru_cache(maxsize=8192)
def _core(dim: Expr) -> Expr:
    """Without its offset and step: n for 2*n - 3."""
    core = dim if dim.atom else floordiv(dim - dim.offset, dim.step)
    assert isinstance(core, Expr)
    return core
