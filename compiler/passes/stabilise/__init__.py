"""Rewrites textbook formulas to forms that stay finite and keep their digits.

It runs before differentiation, so gradients inherit them.
"""

from backpass.compiler.passes.rewrite import Rule
from backpass.compiler.passes.stabilise import logarithms, quotients, roots, squares

STABILISE: tuple[Rule, ...] = (
    quotients.quotient_of_exponentials,
    quotients.complement_as_divisor,
    quotients.spelled_log_softmax,
    quotients.product_with_one_hot,
    logarithms.near_one,
    logarithms.log_of_exponentials,
    squares.root_of_squares,
    roots.root_of_saturating,
)
