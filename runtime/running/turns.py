"""Lets threads use one model in turn, and keeps a forked process from waiting for threads that it does not have."""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from backpass.base.errors import FORKED, DeviceError, TrainingError

FORKED_IN_USE = (
    "this process was forked while another thread was using the model, whose weights may be half written; "
    "start workers with 'spawn', or fork between calls"
)
T = TypeVar("T")


class Turns:
    """`with turns:` is one turn. A fit takes many, so that other calls get theirs between its runs of steps."""

    def __init__(self, survives_fork: bool) -> None:
        self.refusal: str | None = None
        self._survives_fork = survives_fork
        self._turn, self._fit, self._next_in_line = threading.RLock(), threading.RLock(), threading.Lock()
        self._holder: int | None = None
        self._depth, self._is_fitting = 0, False
        _ALL.add(self)

    def __enter__(self) -> None:
        if self.refusal:
            raise DeviceError(self.refusal)
        if self._holder == (me := threading.get_ident()):
            self._turn.acquire()
        else:
            with self._next_in_line:  # locks are not fair: a thread that lets go would take it straight back
                self._turn.acquire()
        self._holder, self._depth = me, self._depth + 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        self._holder = self._holder if self._depth else None
        self._turn.release()

    def each(self, items: Iterator[T]) -> Iterator[T]:
        """Makes each item in a turn of its own, and holds none while the caller has it."""
        while True:
            with self:
                item = next(items, None)
            if item is None:
                return
            yield item

    @contextmanager
    def only_fit(self) -> Iterator[None]:
        """Waits for another thread's fit to end."""
        if self.refusal:
            raise DeviceError(self.refusal)
        with self._fit:
            if self._is_fitting:
                raise TrainingError("this model's fit is under way, so its `progress` callback cannot start another")
            try:
                self._is_fitting = True
                yield
            finally:
                self._is_fitting = False

    def after_fork(self) -> None:
        if not self._survives_fork:
            self.refusal = FORKED
        elif not self._turn.acquire(blocking=False):
            self.refusal = FORKED_IN_USE
        else:
            self._turn.release()
            self._next_in_line = threading.Lock()
            if self._fit.acquire(blocking=False):
                self._fit.release()
            else:  # that fit's thread is gone, and it left the state between two steps
                self._fit, self._is_fitting = threading.RLock(), False


_ALL: weakref.WeakSet[Turns] = weakref.WeakSet()


def _after_fork() -> None:
    for turns in _ALL:
        turns.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
