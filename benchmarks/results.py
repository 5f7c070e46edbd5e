"""What has been measured, in a form that can be saved as JSON and added to by later runs."""

import json
import math
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

from backpass.base.atomic import atomic_write


@dataclass
class Figures:
    """One contender's, in one case."""

    seconds: list[float]  # for each round
    is_peer: bool = False
    is_subject: bool = False
    score: float | None = None
    peak_bytes: float | None = None

    def __post_init__(self) -> None:
        if not (self.seconds and all(0 < each < math.inf for each in self.seconds)):
            raise ValueError(f"{self.seconds} are not times")

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


@dataclass
class Record:
    """One case. Its figures are from one run, so that they can be compared."""

    table: str
    case: str
    figures: dict[str, Figures] = field(default_factory=dict)  # by the contender's title
    text: str = ""  # Markdown, to stand below the table

    @property
    def subject(self) -> Figures | None:
        return next((each for each in self.figures.values() if each.is_subject), None)

    @property
    def peers(self) -> list[Figures]:
        return [each for each in self.figures.values() if each.is_peer]


@dataclass
class Results:
    machine: str
    lineup: str
    contenders: dict[str, str] = field(default_factory=dict)  # each one's version and device, or why it is absent
    records: list[Record] = field(default_factory=list)

    def add(self, record: Record) -> None:
        """It takes the place of an earlier record of its case."""
        self.records = list({(each.table, each.case): each for each in [*self.records, record]}.values())

    def merge(self, later: "Results") -> None:
        if (self.machine, self.lineup) != (later.machine, later.lineup):
            raise ValueError(
                f"results of the {self.lineup} line-up on {self.machine} cannot be merged with those of the "
                f"{later.lineup} line-up on {later.machine}"
            )
        self.contenders |= later.contenders
        for record in later.records:
            self.add(record)

    def save(self, path: Path) -> None:
        with atomic_write(path) as file:
            file.write(json.dumps(asdict(self), indent=1).encode())


def read_results(path: Path) -> Results:
    try:
        results = Results(**json.loads(path.read_text(encoding="utf-8-sig")))
        results.records = [Record(**record) for record in results.records]
        for record in results.records:
            record.figures = {title: Figures(**figures) for title, figures in record.figures.items()}
    except (ValueError, TypeError, AttributeError):
        raise ValueError(f"{path} does not hold results that the benchmark saved") from None
    return results
