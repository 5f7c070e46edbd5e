"""Lays a chapter out as a picture: values run down the left half, and each one's gradient runs up beside it."""

from dataclasses import dataclass, field, replace
from itertools import groupby

from backpass.compiler.explain.chapters import Chapter
from backpass.compiler.explain.equations import Name
from backpass.compiler.ir.leaves import Input
from backpass.compiler.ir.node import Node

ROW, HEIGHT, GAP, CHARACTER = 46, 22, 12, 7.3  # in pixels


@dataclass(eq=False)
class Box:
    name: Name
    kind: str  # "input", "variable", "forward" or "backward"
    node: Node
    lines: list[int]
    reads: list["Box"] = field(default_factory=list)
    row: int = 0
    x: float = 0  # of its middle

    @property
    def y(self) -> float:
        return (self.row + 0.5) * ROW

    @property
    def width(self) -> float:
        return round(len(str(self.name)) * CHARACTER + 14)


class Graph:
    def __init__(self, chapter: Chapter) -> None:
        self.boxes: list[Box] = []
        latest: dict[Name, Box] = {}
        for equation in (each for section in chapter.sections for each in section.equations):
            if equation.section == "update":
                break
            box = Box(chapter.names[equation.target], equation.section, equation.target, equation.lines)
            for node in equation.reads:
                if (name := chapter.names[node]) not in latest:
                    latest[name] = Box(name, "input" if isinstance(node.op, Input) else "variable", node, [])
                    self.boxes.append(latest[name])
                box.reads.append(latest[name])
            latest[box.name] = box
            self.boxes.append(box)
        self._choose_rows(latest)
        self._spread()

    def _choose_rows(self, by_name: dict[Name, Box]) -> None:
        forward = [box for box in self.boxes if box.kind == "forward"]
        for box in forward:
            box.row = 1 + max((read.row for read in box.reads), default=0)
        # What reads nothing stands just above its first reader, and a variable again above each later one.
        placed: dict[Box, dict[int, Box]] = {}
        for box in sorted(forward, key=lambda box: box.row):
            for position, read in enumerate(box.reads):
                if not read.reads and read not in placed:
                    read.row = box.row - 1
                    placed[read] = {read.row: read}
                elif read.kind == "variable":
                    if box.row - 1 not in placed[read]:
                        self.boxes.append(placed[read].setdefault(box.row - 1, replace(read, row=box.row - 1)))
                    box.reads[position] = placed[read][box.row - 1]
        last = max((box.row for box in forward), default=0)
        for box in (box for box in self.boxes if box.kind == "backward"):
            value = by_name.get(Name(box.name.word)) if box.name.is_gradient else None
            above = min((read.row - 1 for read in box.reads if read.kind == "backward"), default=last)
            box.row = value.row if value else max(above, 0)

    def _spread(self) -> None:
        """Each half of a row grows outwards from the middle, with computed values nearest to it."""
        leaves = {box.name.word for box in self.boxes if box.kind in ("input", "variable")}

        def half(box: Box) -> tuple[int, int]:
            return box.row, 1 if box.kind == "backward" else -1

        for (_, side), boxes in groupby(sorted(self.boxes, key=lambda b: (half(b), b.name.word in leaves)), half):
            edge = 2.0 * GAP
            for box in boxes:
                box.x, edge = side * (edge + box.width / 2), edge + box.width + GAP

    @property
    def frame(self) -> tuple[float, float, float, float]:
        """The left edge, the top, the width and the height."""
        left = min(box.x - box.width / 2 for box in self.boxes) - GAP
        right = max(box.x + box.width / 2 for box in self.boxes) + GAP
        return left, 0, right - left, max(box.y for box in self.boxes) + ROW / 2

    @staticmethod
    def path(start: Box, end: Box) -> str:
        """An SVG curve from one box's edge to another's."""
        if start.row == end.row:
            y = start.y - HEIGHT / 2
            return f"M{start.x} {y}C{start.x} {y - GAP} {end.x} {y - GAP} {end.x} {y}"
        if end.row > start.row + 1 and end.kind == "forward":  # around the boxes between them
            x0, x1, bow = start.x + start.width / 2, end.x + end.width / 2, min(4 * (end.row - start.row) - GAP, GAP)
            return f"M{x0} {start.y}C{bow} {start.y + GAP} {bow} {end.y - 2 * GAP} {x1} {end.y - HEIGHT / 4}"
        way = 1 if end.row > start.row else -1
        y0, y1 = start.y + way * HEIGHT / 2, end.y - way * HEIGHT / 2
        x1 = end.x + max(-end.width / 3, min(end.width / 3, (start.x - end.x) / 5))
        return f"M{start.x} {y0}C{start.x} {y0 + way * GAP} {x1:.1f} {y1 - way * 1.5 * GAP} {x1:.1f} {y1}"
