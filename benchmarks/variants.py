"""Remembers each peer's fastest variant, since the search takes longer than the race."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from backpass.base.atomic import atomic_write

FOLDER = Path(__file__).parents[1] / "build" / "bench-variants"


@dataclass(frozen=True)
class Variants:
    machine: str
    search_again: bool = False
    folder: Path = FOLDER

    def known(self, key: object, choices: dict[str, list]) -> dict[str, object] | None:
        """A value for each choice, unless none was stored or the file is damaged."""
        try:
            stored = json.loads(self._path(key, choices).read_bytes())
            found = {name: values[values.index(stored[name])] for name, values in choices.items()}
        except (OSError, ValueError, KeyError, TypeError):
            return None
        return None if self.search_again else found

    def remember(self, key: object, choices: dict[str, list], chosen: dict[str, object]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with atomic_write(self._path(key, choices)) as file:
            file.write(json.dumps(chosen).encode())

    def _path(self, key: object, choices: dict[str, list]) -> Path:
        return self.folder / f"{hashlib.sha256(repr((self.machine, key, choices)).encode()).hexdigest()[:32]}.json"
