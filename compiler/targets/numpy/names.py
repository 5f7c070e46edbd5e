"""Python names for a function's values."""

import builtins
import keyword
import re
from collections.abc import Collection, Iterable

from backpass.base import functions
from backpass.compiler.ir.node import Node

OURS = ("np", "real", "state", "batch", "clock", "rows", "_", "outputs", "means", "writes")
TAKEN = {*OURS, *vars(functions), *vars(builtins), *keyword.kwlist}


class Names:
    """A new value of a state or a unit takes over the name of the old one, if nothing reads that any more."""

    def __init__(self, uses: dict[Node, int]) -> None:
        self.uses_left = uses
        self.holders: dict[str, Node] = {}
        self.pinned: Collection[Node] = ()  # what the next round of a loop will read again
        self._numbers: dict[str, int] = {}

    def claim(self, node: Node, word: str | None = None) -> str:
        wanted = re.sub(r"[./ ]", "_", word or node.name or node.hint or "t")
        wanted = name = wanted + "_" * (wanted in TAKEN or bool(re.fullmatch(r"iteration\d*", wanted)))
        while name in self.holders and not (node.name and not word and self._is_spent(self.holders[name])):
            self._numbers[wanted] = self._numbers.get(wanted, 1) + 1
            name = f"{wanted}{'_' * (wanted != 't')}{self._numbers[wanted]}"
        self.holders[name] = node
        return name

    def _is_spent(self, holder: Node) -> bool:
        return self.uses_left[holder] == 0 and holder not in self.pinned

    def note_reading(self, nodes: Iterable[Node], named: Collection[Node]) -> None:
        """These values have been written into a line, and with them the named ones that they are made from."""
        for node in nodes:
            if node in named:
                self.uses_left[node] -= 1
            else:
                self.note_reading(node.args, named)
