"""Now and then a sweep's ranks meet: they pool their ledgers, and the first one saves."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from backpass.base.atomic import StrPath, check_writable
from backpass.base.errors import Error
from backpass.runtime.ranks.training import require_same
from backpass.runtime.ranks.world import world
from backpass.sweeps.ledger import Entry, Ledger, measures_all_rows
from backpass.sweeps.training import Moment, SweepRun

SECONDS_BETWEEN_MEETINGS = 10.0
SHARE_OF_TIME = 0.02


@dataclass
class Meetings:
    ledger: Ledger
    checkpoint: StrPath | None
    terms: Mapping[str, str]

    def begin(self, resume: bool) -> None:
        """Only the first rank needs to see the file."""
        for what, digest in self.terms.items():
            require_same(what, digest)
        if (path := self.checkpoint) is not None:
            _on_first_rank(lambda: check_writable(path))
            _on_first_rank(lambda: self.ledger.restore(path, self.terms) if resume and os.path.exists(path) else None)
        self._pool(False, False)

    def see_through(self, moments: Iterator[Moment], progress: Callable[[float], object] | None) -> None:
        """A rank that has ended its own runs goes on meeting the others."""
        all_done, seconds = False, SECONDS_BETWEEN_MEETINGS
        while not all_done:
            lanes, is_done, is_interrupted = _work(moments, progress, time.monotonic() + seconds)
            started = time.monotonic()
            for lane in lanes if self.checkpoint is not None else ():
                self.ledger.enter(lane.number, Entry(state=lane.state_at_rest()))
            cost = time.monotonic() - started
            all_done, is_interrupted = self._pool(is_done, is_interrupted)
            started = time.monotonic()
            if self.checkpoint is not None and world().rank == 0:
                self.ledger.save(self.checkpoint, self.terms)
            seconds = world().from_first(
                max(SECONDS_BETWEEN_MEETINGS, (cost + time.monotonic() - started) / SHARE_OF_TIME)
            )
            if is_interrupted:
                raise KeyboardInterrupt

    def _pool(self, is_done: bool, is_interrupted: bool) -> tuple[bool, bool]:
        """Gives whether all ranks are done, and whether any was interrupted."""
        ledger = self.ledger
        news = {number: ledger.entries[number] for number in ledger.news}
        told, done, interrupted = zip(*world().gather((news, is_done, is_interrupted)), strict=True)
        for rank, entries in enumerate(told):
            for number, entry in entries.items() if rank != world().rank else ():
                ledger.enter(number, entry)
        ledger.news.clear()
        return all(done), any(interrupted)


def began_measuring_all_rows(checkpoint: StrPath) -> bool:
    return bool(_on_first_rank(lambda: os.path.isfile(checkpoint) and measures_all_rows(checkpoint)))


def _on_first_rank(work: Callable[[], object]) -> object:
    """Every rank gets its result, or its error."""
    outcome = None
    try:
        outcome = work() if world().rank == 0 else None
    except (Error, OSError) as error:
        outcome = error
    if isinstance(outcome := world().from_first(outcome), Exception):
        raise outcome
    return outcome


def _work(
    moments: Iterator[Moment], progress: Callable[[float], object] | None, until: float
) -> tuple[list[SweepRun], bool, bool]:
    """Gives the runs under way, whether this rank is done, and whether it was interrupted."""
    for lanes, share_done in moments:
        try:
            if progress:
                progress(share_done)
        except KeyboardInterrupt:
            return lanes, False, True
        if time.monotonic() > until:
            return lanes, False, False
    return [], True, False
