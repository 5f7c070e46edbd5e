"""How many rows a core takes at a time.

A line is what one step along a product's M group takes: a row of a dense layer, or one token of one row.
"""

from collections.abc import Sequence

from backpass.compiler.targets.opencl.phases.phase import Phase
from backpass.compiler.targets.opencl.profile import Machine, ceil_div

# Enough lines to reuse each weight many times, and few enough that a block's values stay in the cache.
MOST_LINES = 64
FEWEST_LINES = 16
# A block takes all its memory however few rows it is given, so wide rows get short blocks.
MOST_BLOCK_BYTES = 2**25
FEWEST_IN_A_LOOP = 8  # rows even so, or each round of a long sequence would read its weights for one row alone
HEAVY = 0.05  # of a row's multiply-adds


def lines_per_row(phases: Sequence[Phase]) -> int:
    """In the product that needs most rows to pay for loading its weights. A light one counts as having more."""
    products = [(phase, phase.groups(None)) for phase in phases if phase.batched and phase.is_product]
    heavy = HEAVY * sum(phase.multiply_adds(1) for phase, _ in products)
    lines = (phase.size(groups.batch + groups.m) * max(1, heavy / phase.multiply_adds(1)) for phase, groups in products)
    return int(min(lines, default=1))


def block_rows(phases: Sequence[Phase], rows: int, workers: int, machine: Machine) -> int:
    most, fewest = (ceil_div(lines, lines_per_row(phases)) for lines in (MOST_LINES, FEWEST_LINES))
    blocks = min(workers * ceil_div(rows, workers * most), max(2, ceil_div(rows, fewest)), rows)
    row = sum(node.size for phase in phases for node in phase.writes if node.batched) * machine.item_bytes
    chosen = machine.profile.tuning.block_rows or ceil_div(rows, blocks)
    least = FEWEST_IN_A_LOOP if any(phase.loop and phase.batched and phase.is_product for phase in phases) else 1
    return min(chosen, MOST_LINES, max(MOST_BLOCK_BYTES // (row + 1), least))
