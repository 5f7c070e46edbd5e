"""Ends a job in which a rank has failed, where the others would wait for it for ever."""

import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from backpass.base.errors import Error
from backpass.runtime.ranks.world import world

SECONDS_FOR_THE_OTHERS = 15.0  # rank 0 may still be drawing a plot, or another building a kernel
SECONDS_TO_FORWARD = 0.2  # a launcher drops what an aborted rank has only just written


@contextmanager
def failing_together() -> Iterator[None]:
    """An error that every rank meets, such as bad data, is raised on each as usual. Any other aborts the job."""
    ranks = world()
    try:
        yield
    except BaseException as error:
        is_everywhere = False
        try:
            is_everywhere = ranks.all_arrive(SECONDS_FOR_THE_OTHERS)
            if not is_everywhere:
                reason = error if isinstance(error, Error | OSError) else traceback.format_exc().rstrip()
                print(f"backpass: error on rank {ranks.rank} of {ranks.size}: {reason}", file=sys.__stderr__)
                time.sleep(SECONDS_TO_FORWARD)
        finally:
            if not is_everywhere:
                ranks.abort(1)
        raise
