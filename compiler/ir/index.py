"""Integer expressions over loop variables, simplified from their ranges. They say where a kernel reads and writes."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

UNBOUNDED = 2**62
LARGEST_INT = 2**31 - 1  # a term that may be larger has the type long


@dataclass(frozen=True)
class Term:
    """A C expression with a known range, and the loop variables that it depends on."""

    text: str
    low: int
    high: int
    variables: frozenset[str]


@dataclass(frozen=True)
class Index:
    """A constant plus multiples of terms."""

    terms: tuple[tuple[Term, int], ...] = ()
    offset: int = 0

    @staticmethod
    def variable(name: str, extent: int = UNBOUNDED) -> Index:
        return Index.of(name, 0, extent - 1, [name])

    @staticmethod
    def of(text: str, low: int, high: int, variables: Iterable[str]) -> Index:
        return Index(offset=low) if low == high else Index(((Term(text, low, high, frozenset(variables)), 1),))

    @property
    def low(self) -> int:
        return self.offset + sum(min(scale * term.low, scale * term.high) for term, scale in self.terms)

    @property
    def high(self) -> int:
        return self.offset + sum(max(scale * term.low, scale * term.high) for term, scale in self.terms)

    @property
    def variables(self) -> frozenset[str]:
        return frozenset().union(*(term.variables for term, _ in self.terms))

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.offset + other)
        scales = dict(self.terms)
        for term, scale in other.terms:
            scales[term] = scales.get(term, 0) + scale
        return Index(tuple(item for item in scales.items() if item[1]), self.offset + other.offset)

    def __mul__(self, factor: int) -> Index:
        return Index(tuple((term, scale * factor) for term, scale in self.terms if factor), self.offset * factor)

    def __divmod__(self, divisor: int) -> tuple[Index, Index]:
        """Quotient and remainder of an index that is never negative."""
        whole = Index(tuple((t, scale // divisor) for t, scale in self.terms if scale % divisor == 0))
        rest = Index(tuple(item for item in self.terms if item[1] % divisor), self.offset)
        carried = rest.low // divisor
        whole, rest = whole + carried, rest + -carried * divisor
        if rest.high < divisor:
            return whole, rest
        # An offset below the terms' common step never carries, so neighbouring indices share their quotient.
        step = math.gcd(divisor, *(scale for _, scale in rest.terms))
        rest, small = rest + -(rest.offset % step), rest.offset % step
        text = str(rest) if str(rest).isidentifier() else f"({rest})"
        if divisor & (divisor - 1):
            quotient, remainder = f"({text} / {divisor})", f"({text} % {divisor})"
        else:
            quotient, remainder = f"({text} >> {divisor.bit_length() - 1})", f"({text} & {divisor - 1})"
        whole += Index.of(quotient, 0, rest.high // divisor, rest.variables)
        return whole, Index.of(remainder, 0, divisor - step, rest.variables) + small

    def clamped(self, extent: int) -> Index:
        if self.low >= 0 and self.high < extent:
            return self
        text = f"min({self}, {extent - 1})" if self.low >= 0 else f"clamp({self}, 0, {extent - 1})"
        return Index.of(text, min(max(self.low, 0), extent - 1), extent - 1, self.variables)

    def split(self, variables: Iterable[str]) -> tuple[Index, Index]:
        """The terms that depend on none of `variables`, with the constant, and the terms that do."""
        names = set(variables)
        varying = tuple(item for item in self.terms if item[0].variables & names)
        return Index(tuple(item for item in self.terms if item not in varying), self.offset), Index(varying)

    def is_multiple_of(self, factor: int) -> bool:
        return self.offset % factor == 0 and all(scale % factor == 0 for _, scale in self.terms)

    def __str__(self) -> str:
        """In C's int, up to the first term or product that needs a long."""
        parts, reach = [], abs(self.offset)
        for term, scale in self.terms:
            own = max(-term.low, term.high)
            reach += own * abs(scale)
            text = f"(long){term.text}" if reach > LARGEST_INT >= own else term.text
            parts.append(text if scale == 1 else f"{text} * {scale}")
        return " + ".join(parts + [str(self.offset)] * (self.offset != 0 or not parts)).replace("+ -", "- ")


def flat_index(indices: Iterable[Index], shape: Iterable[int]) -> Index:
    position = Index()
    for index, size in zip(indices, shape, strict=True):
        position = position * size + index
    return position
