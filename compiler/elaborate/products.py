"""`einsum` and `@`, as contractions of two operands at a time."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from backpass.compiler import limits
from backpass.compiler.diagnostics import Mistake
from backpass.compiler.elaborate import checks
from backpass.compiler.elaborate.checks import mismatch
from backpass.compiler.elaborate.scope import Text
from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.movement import reshape, sliced, transpose
from backpass.compiler.ir.node import Node
from backpass.compiler.ir.reductions import contract, reduce

LEADING = string.digits[: limits.RANK]  # the letters of the axes that `...` stands for, from the right
USUAL_ROWS = 128  # for weighing a product that each example needs against one that all share
MOST_SEARCHED = 5  # operands, for which every order is tried


class Term(NamedTuple):
    value: Node
    letters: str


def _leading(count: int) -> str:
    return LEADING[:count][::-1]


def matmul(a: Node, b: Node) -> Node:
    if not a.shape or not b.shape:
        raise mismatch(f"'@' needs vectors or matrices, but is given {a.type_text} and {b.type_text}; use '*'", a, b)
    inner = b.shape[max(b.rank - 2, 0)]
    problem = f"'@' cannot multiply {list(a.shape)} by {list(b.shape)}"
    if a.shape[-1] != inner:
        raise mismatch(f"{problem}: the inner sizes {a.shape[-1]} and {inner} differ", a, b)
    try:
        stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise mismatch(f"{problem}: the leading sizes differ", a, b) from None
    row, column = "i" * (a.rank > 1), "k" * (b.rank > 1)
    terms = [Term(a, _leading(len(a.shape[:-2])) + row + "j"), Term(b, _leading(len(b.shape[:-2])) + "j" + column)]
    return _sum_of_products(terms, _leading(len(stack)) + row + column)


def einsum(subscripts: Text, *operands: Node) -> Node:
    given, arrow, wanted = subscripts.text.replace(" ", "").partition("->")
    written = given.split(",")
    for part in (*written, wanted):
        if not re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", part):
            raise Mistake(f"einsum cannot read '{part}': write a letter for each axis, and '...' at most once")
    if len(written) != len(operands):
        raise Mistake(f"einsum has subscripts for {len(written)} operands, but is given {len(operands)}")
    terms = [_term(x, part) for x, part in zip(operands, written, strict=True)]
    counts = Counter("".join(term.letters for term in terms))
    if len(terms) > limits.EINSUM_OPERANDS or len(counts) > limits.EINSUM_LETTERS:
        raise Mistake(f"einsum takes at most {limits.EINSUM_OPERANDS} operands and {limits.EINSUM_LETTERS} letters")
    leading = _leading(sum(letter in LEADING for letter in counts))
    if not arrow:
        wanted = "..." + "".join(sorted(letter for letter in counts if counts[letter] == 1 and letter not in leading))
    if leading and "..." not in wanted:
        raise Mistake("einsum's result needs '...' too, for the axes that it stands for in the operands")
    result = wanted.replace("...", leading)
    for letter in result:
        if letter not in counts or result.count(letter) > 1:
            raise Mistake(f"einsum's result has '{letter}'{' twice' if letter in counts else ', which no operand has'}")
    return _sum_of_products([_diagonals(term) for term in terms], result)


def _term(x: Node, written: str) -> Term:
    checks.checked_shape(x.shape)
    spare = x.rank - len(written.replace("...", ""))
    if spare < 0 or (spare and "..." not in written):
        raise mismatch(f"einsum needs a letter for each axis, but has '{written}' for {x.type_text}", x)
    return Term(x, written.replace("...", _leading(spare)))


def _diagonals(term: Term) -> Term:
    """Two axes with one letter become one."""
    x, letters = term
    for first, letter in enumerate(letters):
        if (second := letters.find(letter, first + 1)) > 0:
            size, others = x.shape[first], [axis for axis in range(x.rank) if axis not in (first, second)]
            if size != x.shape[second]:
                raise mismatch(f"einsum has '{letter}' for two axes of one operand, of {size} and {x.shape[second]}", x)
            flat = reshape(transpose(x, [*others, first, second]), [*(x.shape[axis] for axis in others), size**2])
            diagonal = sliced(flat, len(others), range(0, size**2, size + 1))
            return _diagonals(Term(diagonal, "".join(letters[axis] for axis in others) + letter))
    return term


def _sizes(terms: Sequence[Term]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    owners: dict[str, Node] = {}
    for x, letters in terms:
        for letter, size in zip(letters, x.shape, strict=True):
            if sizes.get(letter, 1) == 1:
                sizes[letter], owners[letter] = size, x
            elif size not in (1, sizes[letter]):
                axis = "an axis of '...'" if letter in LEADING else f"'{letter}'"
                problem = f"in einsum, {axis} has the size {sizes[letter]} in one operand and {size} in another"
                raise mismatch(problem, owners[letter], x)
    return sizes


def _sum_of_products(terms: Sequence[Term], result: str) -> Node:
    sizes = _sizes(terms)
    checks.checked_shape(tuple(sizes[letter] for letter in result))
    waiting = [_without_repeated_axes(term, sizes) for term in terms]
    for positions in _cheap_order(waiting, result, sizes):
        chosen = [waiting.pop(position) for position in sorted(positions, reverse=True)][::-1]
        while len(chosen) > 1:
            a, b, *rest = chosen
            chosen = [_product(a, b, [*rest, *waiting], result), *rest]
        waiting += chosen
    x, letters = _summed(waiting[0], result)
    return transpose(x, [letters.index(letter) for letter in result])


def _without_repeated_axes(term: Term, sizes: dict[str, int]) -> Term:
    """An axis of 1 that broadcasts is one that the operand does not have."""
    kept = "".join(letter for letter, size in zip(term.letters, term.value.shape, strict=True) if size == sizes[letter])
    return Term(reshape(term.value, [sizes[letter] for letter in kept]), kept)


def _cheap_order(terms: Sequence[Term], result: str, sizes: dict[str, int]) -> list[Sequence[int]]:
    """As NumPy's `einsum_path`: each step takes out the terms at some positions, and appends their product."""
    if len(terms) < 3:
        return [range(len(terms))]
    sizes = sizes | {"*": USUAL_ROWS}
    renamed = str.maketrans(dict(zip(sizes, string.ascii_letters, strict=False)))
    own = ["*" * x.batched + letters for x, letters in terms]
    subscripts = f"{','.join(own)}->{'*' * any(x.batched for x, _ in terms)}{result}".translate(renamed)
    arrays = [np.broadcast_to(False, [sizes[letter] for letter in letters]) for letters in own]
    search = "optimal" if len(terms) <= MOST_SEARCHED else "greedy"
    return np.einsum_path(subscripts, *arrays, optimize=(search, USUAL_ROWS * limits.TENSOR_ELEMENTS))[0][1:]


def _summed(term: Term, needed: str) -> Term:
    x, letters = term
    total = reduce("sum", x, [axis for axis, letter in enumerate(letters) if letter not in needed])
    return Term(total, "".join(letter for letter in letters if letter in needed))


def _product(a: Term, b: Term, others: Sequence[Term], result: str) -> Term:
    needed = result + "".join(other.letters for other in others)
    a, b = _summed(a, needed + b.letters), _summed(b, needed + a.letters)
    if not (a.letters and b.letters):
        return Term(ew.mul(a.value, b.value), a.letters + b.letters)
    letters = "".join(letter for letter in dict.fromkeys(a.letters + b.letters) if letter in needed)
    product = contract(*a, *b, letters if others else result)
    checks.checked_shape(product.shape)
    return Term(product, letters if others else result)
