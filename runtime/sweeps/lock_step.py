"""Advances many training loops together, so that what they ask of a device can be gathered into one launch."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

from greenlet import getcurrent, greenlet

#: Does at once what these callers have each asked for on the same terms.
Server = Callable[[Any, list[Any]], None]


def gathered(serve: Server, terms: Hashable, caller: object) -> None:
    """For a task of `in_lock_step`. It returns once the other tasks have ended or come this far, and all are served."""
    scheduler = getcurrent().parent
    assert scheduler
    scheduler.switch(serve, terms, caller)


def in_lock_step(tasks: Iterable[Callable[[], object]]) -> None:
    """Runs each task to its end. They are coroutines, so the training loop needs no change, no thread and no lock."""
    running = [greenlet(task) for task in tasks]
    while running:
        asked: dict[tuple[Server, Hashable], list[object]] = {}
        for task in running:
            call = task.switch()
            if not task.dead:
                asked.setdefault(call[:2], []).append(call[2])
        for (serve, terms), callers in asked.items():
            serve(terms, callers)
        running = [task for task in running if not task.dead]
