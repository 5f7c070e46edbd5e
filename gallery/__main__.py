"""The gallery's command line. It exits with 1 if an entry that it ran misses a figure."""

import argparse
import json
import sys
from pathlib import Path

from backpass.base.atomic import atomic_write
from backpass.base.errors import Error
from backpass.datasets import fashion
from backpass.runtime.devices import find_device
from benchmarks.report import machine
from gallery.entries import ENTRIES
from gallery.page import page
from gallery.studio import BUILD, PICTURES, Studio

PAGE = Path("docs/gallery.md")
RESULTS = Path("gallery/results.json")  # kept with the page, so that one entry can be run again alone


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m gallery", description=f"Train the examples, and write {PAGE}.")
    add = parser.add_argument
    add("entries", nargs="*", metavar="ENTRY", help=f"default: all of {', '.join(ENTRIES)}")
    add("--page", action="store_true", help=f"only rewrite the page, from {RESULTS}")
    add("--reuse", action="store_true", help=f"measure and draw the models saved in {BUILD}; train only the others")
    add("--device", default="opencl", help="default: %(default)s")
    images = fashion.find() or fashion.SYSTEM_FOLDER
    add("--images", type=Path, default=images, metavar="FOLDER", help="IDX files (default: %(default)s)")
    add("--text", type=Path, metavar="FILE", help="the King James text (default: what Debian's `bible` prints)")
    options = parser.parse_args()
    if unknown := [name for name in options.entries if name not in ENTRIES]:
        parser.error(f"no entry is named '{unknown[0]}'; choose from {', '.join(ENTRIES)}")
    if options.text and not options.text.is_file():
        parser.error(f"{options.text} is not a file")
    return options


def kept_results() -> dict[str, dict]:
    return json.loads(RESULTS.read_bytes())


def run_entry(name: str, options: argparse.Namespace) -> bool:
    """Keeps the entry's results, and says whether it met all its targets."""
    print(name, file=sys.stderr)
    hardware = f"{find_device(options.device).label}; {machine()}"
    studio = Studio(name, options.images, options.text, options.device, options.reuse)
    ENTRIES[name](studio)
    for figure in studio.figures:
        print(f"  {figure['what']}: {figure['value']}" + ("" if figure["met"] else f"  MISSED {figure['target']}"))
    result = {"runs": studio.runs, "figures": studio.figures, "pictures": studio.pictures, "hardware": hardware}
    result |= {"passages": studio.passages} if studio.passages else {}
    with atomic_write(RESULTS) as file:
        file.write(f"{json.dumps(kept_results() | {name: result}, indent=1)}\n".encode())
    return all(figure["met"] for figure in studio.figures)


def write_page() -> None:
    results = kept_results()
    if missing := [name for name in ENTRIES if name not in results]:
        print(f"{PAGE} lacks these until they have run: {' '.join(missing)}", file=sys.stderr)
    PAGE.write_text(page({name: results[name] for name in ENTRIES if name in results}), encoding="utf-8")


def main() -> int:
    options = parse_options()
    for folder in (BUILD, PICTURES):
        folder.mkdir(parents=True, exist_ok=True)
    try:
        met = [run_entry(name, options) for name in ([] if options.page else options.entries or ENTRIES)]
    except Error as error:
        raise SystemExit(f"error: {error}") from None
    write_page()
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
