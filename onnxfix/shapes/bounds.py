"""What the nodes passed so far have shown about sizes: H - 2 is not negative if it is a size."""

from __future__ import annotations

from collections.abc import Iterable

from onnxfix.shapes.algebra import at_most, floordiv
from onnxfix.shapes.expr import Atom, Dim, Expr, interval


class Bounds:
    def __init__(self) -> None:
        self.doubts: set[Dim] = set()  # where a formula grew long for want of a sign
        self._least: dict[str, int] = {}  # by the text of a formula without offset and step
        self._history: list[tuple[str, int | None]] = []

    def note(self, dim: Dim) -> None:
        """Remember that it is not negative."""
        if not isinstance(dim, Expr) or dim.lo >= 0:
            return
        core, least = _normalized(dim)
        known = self._least.get(core.text)
        if known is not None and known >= least:
            return
        self._history.append((core.text, known))
        self._least[core.text] = least
        match core.atom:
            case Atom(kind="floor", args=(top, int(divisor))):
                self.note(top - least * divisor)
            case Atom(kind="min", args=args):
                for arg in args:
                    self.note(arg - least)

    def is_size(self, dim: Dim) -> bool:
        """Whether it cannot be negative."""
        if isinstance(dim, int):
            return dim >= 0
        return dim.lo >= 0 or (dim.hi >= 0 and (self._lowest(dim) >= 0 or at_most(0, dim)))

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
        if isinstance(dim, int):
            return dim
        lowest, _ = interval(dim.terms, self._range)
        core, _ = _normalized(dim)
        if core.text in self._least:
            return max(lowest, self._least[core.text] * dim.step + dim.offset)
        return lowest

    def _range(self, atom: Atom) -> tuple[int, int]:
        lowest = max(atom.lo, self._least.get(atom.text, atom.lo))
        match atom.kind, atom.args:
            case "floor", (top, int(divisor)):
                lowest = max(lowest, self._lowest(top) // divisor)
            case "max", args:
                lowest = max(lowest, *map(self._lowest, args))
            case "min" | "broadcast", args:
                lowest = max(lowest, min(map(self._lowest, args)))
        return lowest, atom.hi


def _normalized(dim: Expr) -> tuple[Expr, int]:
    """dim >= 0 as core >= least. For 2*n - 3 that is n >= 2."""
    core = floordiv(dim - dim.offset, dim.step)
    assert isinstance(core, Expr)
    return core, -(dim.offset // dim.step)
