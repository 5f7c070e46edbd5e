"""C code under construction."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from backpass.compiler.ir.index import Index
from backpass.compiler.targets.opencl.planning.plan import c_name


class Lines:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.depth = 0
        self.names = 0
        self._hoisting: tuple[str, dict[str, str]] | None = None

    def add(self, line: str) -> None:
        self.lines.append("    " * self.depth + line)

    def declare(self, line: str) -> None:
        """At the top of the function."""
        self.lines.insert(0, line)

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.add(f"{head} {{".lstrip())
        self.depth += 1
        yield
        self.depth -= 1
        self.add("}")

    @contextmanager
    def loop(self, name: str, most: int, bound: str | None = None, rolled: bool = False) -> Iterator[Index]:
        """Counts up to `bound`, which is at most `most`. One round needs no loop."""
        with ExitStack() as stack:
            if most > 1:
                head = f"for (int {name} = 0; {name} < {bound or most}; {name}++)"
                stack.enter_context(self.block("ROLLED " * rolled + head))
            yield Index.variable(name, most)

    @contextmanager
    def hot_loop(self, variable: str) -> Iterator[None]:
        """Around a loop in which every address should be a pointer, a multiple of `variable`, and a constant."""
        start, pointers = len(self.lines), dict[str, str]()
        self._hoisting = (variable, pointers)
        yield
        self._hoisting = None
        self.lines[start:start] = [
            f"{'    ' * self.depth}global real *const {name} = {value};" for value, name in pointers.items()
        ]

    def based(self, buffer: str, position: Index) -> tuple[str, Index]:
        """Left to itself, LLVM works whole addresses out again in each round."""
        if self._hoisting is None:
            return buffer, position
        variable, pointers = self._hoisting
        fixed, moving = position.split([variable, "lane"])
        if not fixed.terms:
            return buffer, position
        value = f"{buffer} + ({Index(fixed.terms)})"
        return pointers.get(value) or pointers.setdefault(value, self.name("from")), moving + fixed.offset

    def name(self, word: str | None) -> str:
        """The number keeps a user's name clear of C's words and of ours."""
        self.names += 1
        return f"{c_name(word or 't')}_{self.names}"
