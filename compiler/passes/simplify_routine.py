"""A differentiated routine, as a back end takes it."""

from backpass.compiler.ir.program import Routine
from backpass.compiler.passes.hoist import HOIST
from backpass.compiler.passes.number_loops import number_loops
from backpass.compiler.passes.rewrite import Rewriter
from backpass.compiler.passes.simplify import simplifier


def simplify_routine(routine: Routine) -> Routine:
    routine = routine.rewritten(Rewriter(*HOIST)).rewritten(simplifier())
    return routine.rewritten(number_loops(routine.roots))
