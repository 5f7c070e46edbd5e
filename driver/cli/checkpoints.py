"""Saves a run while it trains, and holds a resumed run to how it began."""

import argparse
import hashlib
import os
import re
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any, cast

from backpass.base.errors import Error
from backpass.building import build
from backpass.cli.models import read_program
from backpass.cli.options import form, given
from backpass.cli.paths import still_free
from backpass.data.files import DataSource
from backpass.data.images.folder import ImageFolder
from backpass.model import Model
from backpass.runtime.ranks.world import world
from backpass.runtime.saved import SavedModel
from backpass.runtime.saved.damage import refuse, type_faults
from backpass.runtime.tables.sources import FormOptions, checked_form

SECONDS_BETWEEN_SAVES = 10.0
SHARE_OF_TIME = 0.02
SETTINGS = ("epochs", "steps", "batch")
HANG_UP = getattr(signal, "SIGHUP", None)  # Windows has none
WORDS = re.compile(r'"[^"]*"|#.*|\w+|\S')


def describe_command(args: argparse.Namespace) -> dict[str, Any]:
    """What decides a run, beside its model and its seed. Files count by their contents, so they may move."""

    def digests(arguments: list[str]) -> dict[str, str]:
        found = {}
        for source in map(DataSource.parse, arguments):
            digest = "pipe"  # which can be read only once
            if source.path.is_dir():
                digest = ImageFolder(source.path).digest()
            elif source.path.is_file() or not source.path.exists():
                with open(source.path, "rb") as file:
                    digest = hashlib.file_digest(file, "sha256").hexdigest()
            found[f"{source.input_name or ''} {digest}"] = os.path.basename(os.path.abspath(source.path))
        return found

    settings = given(args, *SETTINGS)
    checked = checked_form(cast(FormOptions, form(args)))
    table = {name: getattr(checked, name) for name in form(args)}
    sheets = [DataSource.parse(argument).sheet for argument in (*args.data, *args.valid)]
    table |= {"sheets": sheets} if any(sheets) else {}
    return {"settings": settings, "data": digests(args.data), "valid": digests(args.valid), "table": table}


def resumed_command(saved: SavedModel, args: argparse.Namespace, command: dict[str, Any]) -> dict[str, Any]:
    """The command to go on with. Options that are left out keep their values, and only --epochs may change."""
    # Format 1 had no options for a table's form, and did not record the sheets.
    began = dict(saved.command)
    began.setdefault("table", {key: value for key, value in command["table"].items() if key == "sheets"})
    if not all(isinstance(began.get(key), dict) for key in command):
        raise Error(f"{args.output} was not written by `backpass train`, so there is no run to resume")
    refuse(args.output, _command_faults(began))
    changes = _model_changes(saved, args)
    for what, before, now in (
        ("--seed", saved.state["run/seed"].tolist() if "run/seed" in saved.state else "missing", args.seed),
        ("--dtype", saved.dtype, args.dtype),
        ("--batch", began["settings"].get("batch", "not given"), args.batch),
        ("--steps", began["settings"].get("steps", "not given"), args.steps),
    ):
        changes += [f"{what} was {before} and is now {now}"] * (now is not None and now != before)
    for name, now in command["table"].items():
        if now != (before := began["table"].get(name)):
            what = "the choice of sheets" if name == "sheets" else f"--{name}"
            changes.append(f"{what} was {'not given' if before is None else repr(before)} and is now {now!r}")
    for option in ("data", "valid"):
        changes += [f"--{option} {change}" for change in _file_changes(began[option], command[option])]
    if changes:
        raise Error(f"cannot resume {args.output}: {'; '.join(changes)}. To start again, use --force")
    vars(args).update({name: began["table"][name] for name in FormOptions.__annotations__ if name in began["table"]})
    return began | {"settings": began["settings"] | command["settings"]}


def _command_faults(command: dict[str, Any]) -> Iterator[str]:
    for key, hint in (("settings", dict[str, int]), ("data", dict[str, str]), ("valid", dict[str, str])):
        yield from type_faults(command[key], hint, f"command.{key}")
    yield from type_faults(command["table"], dict[str, str | bool | list[str | None]], "command.table")
    yield from (
        f"command.settings has the unknown field {name!r}" for name in command["settings"] if name not in SETTINGS
    )


def _file_changes(before: dict[str, str], now: dict[str, str]) -> list[str]:
    gone, new = (
        [name for key, name in one.items() if key not in other] for one, other in ((before, now), (now, before))
    )
    return [
        *(f"{name} has other contents, or goes to another input" for name in gone if name in new),
        *(f"no longer has {name}" for name in gone if name not in new),
        *(f"now also has {name}" for name in new if name not in gone),
    ]


def _code_lines(source: str) -> Iterator[tuple[int, str, list[str]]]:
    """Each line that has code: its number, its text, and its words apart from a comment."""
    for number, line in enumerate(source.split("\n"), 1):
        if words := [word for word in WORDS.findall(line) if not word.startswith("#")]:
            yield number, line.strip(), words


def _model_changes(saved: SavedModel, args: argparse.Namespace) -> list[str]:
    program, changes = read_program(args), []
    lines = zip_longest(_code_lines(saved.source), _code_lines(program.source), fillvalue=(0, "", None))
    for (old_number, before, old_words), (number, now, words) in lines:
        if old_words != words:
            changes.append(f"line {number or old_number} of the model was {before!r} and is now {now!r}")
            break
    for name, value in build.as_sources(dict(args.consts)).items():
        if saved.consts.get(name) != value:
            changes.append(f"--set {name} was {saved.consts.get(name, 'not given')} and is now {value}")
    return changes


class Interruptible:
    interrupted = False

    @contextmanager
    def catching_interrupt(self) -> Iterator[None]:
        """The first Ctrl-C, SIGTERM or hang-up stops the run between two steps; a second stops it at once."""

        def notice(number: int, _: object) -> None:
            if self.interrupted and number != HANG_UP:  # a closed terminal may send it twice
                raise KeyboardInterrupt
            self.interrupted = True

        signals = [signal.SIGINT, signal.SIGTERM]
        if HANG_UP and signal.getsignal(HANG_UP) != signal.SIG_IGN:  # as nohup leaves it
            signals.append(HANG_UP)
        if threading.current_thread() is not threading.main_thread():
            signals = []
        handlers = {number: signal.signal(number, notice) for number in signals}
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)


class Checkpoints(Interruptible):
    def __init__(self, model: Model, path: str, command: dict[str, Any], is_taken: bool) -> None:
        """With `is_taken`, the path may be replaced; otherwise it must still be free at the first save."""
        self.model, self.path, self.command, self.is_taken = model, path, command, is_taken
        self.due = time.monotonic() + SECONDS_BETWEEN_SAVES
        self.has_saved = False

    def save(self) -> None:
        """Rank 0 writes the file, and any others wait until it has."""
        started = time.monotonic()
        if world().rank == 0:
            self.path = self.path if self.is_taken else still_free(self.path)
            self.model.save(self.path, command=self.command)
        self.path = world().from_first(self.path)
        self.is_taken = self.has_saved = True
        self.due = time.monotonic() + max(SECONDS_BETWEEN_SAVES, (time.monotonic() - started) / SHARE_OF_TIME)

    def between_steps(self) -> None:
        # A signal may have reached only some ranks so far, and each has its own time.
        flags = world().gather((self.interrupted, time.monotonic() > self.due))
        interrupted, is_due = map(any, zip(*flags, strict=True))
        if interrupted or is_due:
            # Weights that have just gone bad are about to be noticed, and must not replace the last good file.
            if not all(world().gather(self.model.is_finite)):
                return
            self.save()
        if interrupted:
            raise KeyboardInterrupt
