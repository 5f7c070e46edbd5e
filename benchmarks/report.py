"""Results as Markdown. As a command, it merges saved results, and writes their tables and the chart."""

import argparse
import platform
import re
import statistics
from pathlib import Path

from backpass.base.atomic import atomic_write
from benchmarks.processes import core_count
from benchmarks.results import Record, Results, read_results
from benchmarks.tables import TABLES, View

WARNINGS = {
    "gpu": "TF32 rounds a product's operands to 10 bits, so its columns count in no ratio.",
    "gpu-on-cpu": "**This is the GPU line-up tried on a CPU, which says nothing of a GPU's speed.**",
}


def report(results: Results) -> str:
    parts = [
        "A time is the median of its rounds, in float32, and a ratio is the best peer's time over Backpass's.",
        WARNINGS.get(results.lineup),
        "\n".join(f"- {name}: {words}" for name, words in ({"Machine": results.machine} | results.contenders).items()),
    ]
    for name, (title, heading, views) in TABLES.items():
        if records := [record for record in results.records if record.table == name]:
            tables = [_view(view, heading, records) for view in views]
            parts += [f"## {title}", *tables[:1], *(record.text for record in records), *tables[1:]]
    return "\n\n".join(filter(None, parts))


def _view(view: View, heading: str, records: list[Record]) -> str | None:
    records = [record for record in records if record.figures and record.figures.keys() >= set(view.only)]
    if not records:
        return None
    fullest_first = sorted(records, key=lambda record: -len(record.figures))
    titles = view.only or dict.fromkeys(title for record in fullest_first for title in record.figures)
    columns = {heading: [record.case for record in records]} | {
        title: [view.cell(record.figures[title]) if title in record.figures else "" for record in records]
        for title in titles
    }
    means = {}
    for name, ratio in view.ratios.items():
        if known := list(filter(None, ratios := [ratio(record) for record in records])):
            columns[name] = [f"{each:.2f}×" if each else "" for each in ratios]
            if view.has_mean and len(known) > 1:
                means[heading] = f"**geometric mean of {len(known)}**"
                means[name] = f"**{statistics.geometric_mean(known):.2f}×**"
    rows = [*zip(*columns.values(), strict=True), *([[means.get(name, "") for name in columns]] if means else [])]
    return f"{view.caption}\n\n{_table(list(columns), rows)}"


def _table(header: list[str], rows: list[list[str]]) -> str:
    """Padded, so that it also reads well in a terminal."""
    first, *others = (max(map(len, column)) for column in zip(header, *rows, strict=True))
    rule = ["-" * first, *(":".rjust(width, "-") for width in others)]
    return "\n".join(
        f"| {' | '.join([name.ljust(first), *map(str.rjust, cells, others)])} |"
        for name, *cells in [header, rule, *rows]
    )


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    processor = model[1] if model else platform.processor()
    cores = core_count()
    return f"{processor}, {cores} cores, {platform.system()} {platform.machine()}, Python {platform.python_version()}"


def publish(results: Results, markdown: Path | None) -> None:
    print(text := report(results))
    if markdown:
        with atomic_write(markdown) as file:
            file.write(f"{text}\n".encode())


def refuse_overwriting(inputs: list[Path | None], outputs: list[Path | None]) -> None:
    taken = {path.resolve() for path in inputs if path}
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise ValueError(f"{path} is named twice, and would be overwritten")
        taken.add(path.resolve())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description="Report on saved results.")
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="from --save; a case's last record counts")
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="also write the tables to this file")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the standard cases' ratios, as SVG")
    options = parser.parse_args()
    try:
        refuse_overwriting(options.files, [options.markdown, options.chart])
        results, *others = map(read_results, options.files)
        for later in others:
            results.merge(later)
        publish(results, options.markdown)
        if options.chart:
            from benchmarks.chart import draw_chart  # loads Matplotlib

            draw_chart(results, options.chart)
    except (ValueError, OSError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
