"""Integer expressions over loop variables, simplified from their ranges. They say where a kernel reads and writes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

UNBOUNDED = 2**62
LARGEST_INT = 2**31 - 1  # a term that may be larger has the type long

#: Gives what stands in a term's place, or None to look inside it.
Change = Callable[["Term"], "Index | None"]


class Term:
    """A part of an index that is no sum or multiple. Its text is C."""

    @property
    def bounds(self) -> tuple[int, int]:
        raise NotImplementedError(self)

    @property
    def variables(self) -> frozenset[str]:
        raise NotImplementedError(self)

    def rewritten(self, change: Change) -> Index:
        return self.index

    @property
    def index(self) -> Index:
        low, high = self.bounds
        return Index(offset=low) if low == high else Index(((self, 1),))


@dataclass(frozen=True)
class Symbol(Term):
    """A loop variable, or other C whose range is known, with the variables that it depends on."""

    text: str
    high: int
    depends_on: frozenset[str]

    @property
    def bounds(self) -> tuple[int, int]:
        return 0, self.high

    @property
    def variables(self) -> frozenset[str]:
        return self.depends_on

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class _OfIndex(Term):
    operand: Index
    limit: int

    @property
    def variables(self) -> frozenset[str]:
        return self.operand.variables

    def _infix(self, general: str, by_power_of_two: str) -> str:
        text = str(self.operand)
        operation = f"{general} {self.limit}" if self.limit & (self.limit - 1) else by_power_of_two
        return f"({text if text.isidentifier() else f'({text})'} {operation})"


class Quotient(_OfIndex):
    @property
    def bounds(self) -> tuple[int, int]:
        return 0, self.operand.high // self.limit

    def rewritten(self, change: Change) -> Index:
        return divmod(self.operand.rewritten(change), self.limit)[0]

    def __str__(self) -> str:
        return self._infix("/", f">> {self.limit.bit_length() - 1}")


class Remainder(_OfIndex):
    @property
    def bounds(self) -> tuple[int, int]:
        return 0, self.limit - 1

    def rewritten(self, change: Change) -> Index:
        return divmod(self.operand.rewritten(change), self.limit)[1]

    def __str__(self) -> str:
        return self._infix("%", f"& {self.limit - 1}")


class Clamped(_OfIndex):
    @property
    def bounds(self) -> tuple[int, int]:
        return min(max(self.operand.low, 0), self.limit - 1), min(max(self.operand.high, 0), self.limit - 1)

    def rewritten(self, change: Change) -> Index:
        return self.operand.rewritten(change).clamped(self.limit)

    def __str__(self) -> str:
        last = self.limit - 1
        return f"min({self.operand}, {last})" if self.operand.low >= 0 else f"clamp({self.operand}, 0, {last})"


@dataclass(frozen=True)
class Index:
    """A constant plus multiples of terms."""

    terms: tuple[tuple[Term, int], ...] = ()
    offset: int = 0

    @staticmethod
    def variable(name: str, extent: int = UNBOUNDED) -> Index:
        return Index.of(name, extent - 1, [name])

    @staticmethod
    def of(text: str, high: int, variables: Iterable[str] = ()) -> Index:
        return Symbol(text, high, frozenset(variables)).index

    @cached_property
    def low(self) -> int:
        return self.offset + sum(scale * term.bounds[scale < 0] for term, scale in self.terms)

    @cached_property
    def high(self) -> int:
        return self.offset + sum(scale * term.bounds[scale > 0] for term, scale in self.terms)

    @cached_property
    def variables(self) -> frozenset[str]:
        return frozenset().union(*(term.variables for term, _ in self.terms))

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.offset + other) if other else self
        if not (self.terms and other.terms):
            return Index(self.terms or other.terms, self.offset + other.offset)
        scales = dict(self.terms)
        for term, scale in other.terms:
            scales[term] = scales.get(term, 0) + scale
        # x / n * n + x % n is x: axes that lie one after another in memory take one counter.
        for term, scale in scales.items():
            if (
                isinstance(term, Remainder)
                and scales.get(whole := Quotient(term.operand, term.limit)) == scale * term.limit
            ):
                rest = tuple(item for item in scales.items() if item[1] and item[0] not in (term, whole))
                return Index(rest, self.offset + other.offset) + term.operand * scale
        return Index(tuple(item for item in scales.items() if item[1]), self.offset + other.offset)

    def __mul__(self, factor: int) -> Index:
        if factor == 1:
            return self
        return Index(tuple((term, scale * factor) for term, scale in self.terms if factor), self.offset * factor)

    def __divmod__(self, divisor: int) -> tuple[Index, Index]:
        """Rounded down, as Python's."""
        whole = Index(tuple((t, scale // divisor) for t, scale in self.terms if scale % divisor == 0))
        rest = Index(tuple(item for item in self.terms if item[1] % divisor), self.offset)
        carried = rest.low // divisor
        whole, rest = whole + carried, rest + -carried * divisor
        if rest.high < divisor:
            return whole, rest
        # What stays below the other terms' common step never carries, so neighbouring indices share their quotient.
        ordered = sorted(rest.terms, key=lambda item: abs(item[1]))
        for count in reversed(range(len(ordered))):
            step = math.gcd(divisor, *(scale for _, scale in ordered[count:]))
            small = Index(tuple(ordered[:count]), rest.offset % step)
            if small.low >= 0 and small.high < step:
                break
        large = rest + small * -1
        steps = Index(tuple((term, scale // step) for term, scale in large.terms), large.offset // step)
        return whole + Quotient(steps, divisor // step).index, Remainder(steps, divisor // step).index * step + small

    def is_within(self, extent: int) -> bool:
        return self.low >= 0 and self.high < extent

    def clamped(self, extent: int) -> Index:
        return self if self.is_within(extent) else Clamped(self, extent).index

    def rewritten(self, change: Change) -> Index:
        total = Index(offset=self.offset)
        for term, scale in self.terms:
            total += (change(term) or term.rewritten(change)) * scale
        return total

    def substituted(self, values: Mapping[str, Index]) -> Index:
        return self.rewritten(lambda term: values.get(term.text) if isinstance(term, Symbol) else None)

    def split(self, variables: Iterable[str]) -> tuple[Index, Index]:
        """The terms that depend on none of `variables`, with the constant, and the terms that do."""
        names = set(variables)
        varying = tuple(item for item in self.terms if item[0].variables & names)
        return Index(tuple(item for item in self.terms if item not in varying), self.offset), Index(varying)

    def stride(self, variable: str) -> int | None:
        """What one step of a variable adds, if that is always the same."""
        match self.split([variable])[1].terms:
            case ():
                return 0
            case [(Symbol(text), scale)] if text == variable:
                return scale
        return None

    def is_multiple_of(self, factor: int) -> bool:
        return self.offset % factor == 0 and all(scale % factor == 0 for _, scale in self.terms)

    def __str__(self) -> str:
        """In C's int, up to the first term or product that needs a long."""
        parts, reach = [], abs(self.offset)
        for term, scale in self.terms:
            own = term.bounds[1]
            reach += own * abs(scale)
            text = f"(long){term}" if reach > LARGEST_INT >= own else str(term)
            parts.append(text if scale == 1 else f"{text} * {scale}")
        return " + ".join(parts + [str(self.offset)] * (self.offset != 0 or not parts)).replace("+ -", "- ")


class Bound(NamedTuple):
    """The condition 0 <= index < extent. A validity mask is a list of these."""

    position: Index
    extent: int

    @property
    def never_holds(self) -> bool:
        return self.position.high < 0 or self.position.low >= self.extent


def flat_index(indices: Iterable[Index], shape: Iterable[int]) -> Index:
    position = Index()
    for index, size in zip(indices, shape, strict=True):
        position = position * size + index
    return position


def unflattened(position: Index, inner_sizes: Iterable[int]) -> list[Index]:
    """The inverse of `flat_index`. The first axis's size is not needed."""
    indices = []
    for size in reversed(list(inner_sizes)):
        position, index = divmod(position, size)
        indices.append(index)
    return [position, *reversed(indices)]
