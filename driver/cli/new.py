"""`backpass new`."""

import argparse
import os
import re
from pathlib import Path

from backpass.base.atomic import atomic_write
from backpass.base.errors import DataError, Error, closest
from backpass.base.shell import command_line
from backpass.building import build
from backpass.cli import options
from backpass.cli.paths import check_output, load_data
from backpass.cli.printing import print_table, tell
from backpass.compiler.pipeline import Request
from backpass.data.files import DataSource
from backpass.data.images.folder import ImageFolder
from backpass.data.intake import Data, rows_of
from backpass.datasets import fashion, recipes
from backpass.runtime.tables.sources import TableSource


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "example",
        nargs="?",
        metavar="EXAMPLE",
        help="an example or a kind of data; leave it out to list them",
    )
    add("--data", nargs=1, default=[], metavar="PATH", help="your table, text or folder; or an example's own data")
    add("--download", action="store_true", help="download Fashion-MNIST (31 MB), if it is needed and not here")
    add("--target", metavar="COLUMN", help="the table's column to predict, by name or position")
    add("--task", choices=["classifier", "regressor"], help="default: by what the target holds")
    add("--horizon", type=options.whole_number(1), metavar="N", help="for a time series: forecast so many rows ahead")
    add(
        "--except", dest="excepted", action="append", default=[], metavar="COLUMN", help="leave it out; may be repeated"
    )
    add("--category", action="append", default=[], metavar="COLUMN", help="its numbers are codes; may be repeated")
    options.add_form(parser)
    add("-o", "--output", metavar="FILE", help="default: the example's or the table's name, with .nn")
    add("--force", action="store_true", help="replace files that exist")


def run(args: argparse.Namespace) -> int:
    has_form = options.form(args) and args.example != "text"  # which takes an encoding
    if args.example != "table" and (
        args.target or args.task or args.horizon or args.excepted or args.category or has_form
    ):
        raise Error("--target, --task, --horizon, --except, --category and a table's form are for `backpass new table`")
    if args.example in FOR_OWN_DATA:
        return _for_own_data(args)
    files = (file for file in recipes.EXAMPLES.iterdir() if file.name.endswith(".nn"))
    sources = dict(sorted((file.name.removesuffix(".nn"), file.read_text("utf-8")) for file in files))
    if args.example is None:
        summaries = [(name, _first_sentence(source)) for name, source in sources.items()]
        own = [(name, f"A first model for your own {needs}.") for name, (needs, _) in FOR_OWN_DATA.items()]
        print_table(summaries + own)
        return 0
    if (name := args.example.removesuffix(".nn")) not in sources:
        raise Error(f"there is no example '{name}'; {_advice(name, [*sources, *FOR_OWN_DATA])}")
    return _copy_example(name, sources[name], args)


def _advice(name: str, choices: list[str]) -> str:
    if os.path.isfile(name):
        return f"for a table, run: {command_line(['backpass', 'new', 'table', '--data', name, '--target', 'COLUMN'])}"
    return f"did you mean '{near}'?" if (near := closest(name, choices)) else "`backpass new` lists them"


def _first_sentence(source: str) -> str:
    comment = " ".join(line.removeprefix("#").strip() for line in source.splitlines() if line.startswith("#"))
    return re.split(r"(?<=\.) ", comment)[0]


def _copy_example(name: str, source: str, args: argparse.Namespace) -> int:
    output = Path(args.output or f"{name}.nn")
    check_output(args.output or output, args)
    data = {output.with_name(file): contents for file, contents in _example_data(name, args).items()}
    if output in data:
        raise Error(f"{output} is the name of the example's data; choose another with -o")
    files = {output: source.encode()} | data
    changed = [path for path, contents in files.items() if not (path.is_file() and path.read_bytes() == contents)]
    for path in changed:
        check_output(path, args)
        if path.is_file() and not args.force:
            raise Error(f"{path} exists, with other contents; replace it with --force, or choose another place with -o")
    for path in changed:
        with atomic_write(path) as file:
            file.write(files[path])
    if not data:
        again = command_line(["backpass", "new", name, *["-o", str(output)] * bool(args.output), "--download"])
        print(f"wrote {output}, but Fashion-MNIST is not on this system; to download it (31 MB): {again}")
        return 0
    learns = re.search(r"^train\b|data_mean", source, re.MULTILINE)
    command = command_line(["backpass", "train" if learns else "predict", str(output), "--data", str(next(iter(data)))])
    print(f"wrote {', '.join(map(str, files))}; to {'train' if learns else 'run'} it: {command}")
    return 0


def _example_data(name: str, args: argparse.Namespace) -> recipes.Files:
    own = Path(args.data[0]) if args.data else None
    if name in recipes.SELF_CONTAINED:
        if own:
            raise Error(f"{name} brings its own data; give yours to `backpass train`")
        return recipes.SELF_CONTAINED[name]()
    if name in recipes.FROM_TEXT:
        return recipes.from_text(own)
    folder = own or fashion.find()
    if folder is None and args.download:
        tell(f"downloading Fashion-MNIST (31 MB) to {fashion.download_folder()}")
        folder = fashion.download()
    return recipes.from_images(name, folder) if folder else {}


def _for_own_data(args: argparse.Namespace) -> int:
    needs, write = FOR_OWN_DATA[args.example]
    if not args.data or (args.example == "table" and args.target is None):
        args.parser.error(f"{args.example} needs {needs}")
    [data] = args.data
    name = os.path.basename(os.path.abspath(DataSource.parse(data).path))
    output = args.output or name.removesuffix(".gz").rsplit(".", 1)[0] + ".nn"
    check_output(output, args)
    if os.path.isfile(output) and not args.force:
        raise Error(f"{output} exists; replace it with --force, or choose another name with -o")
    source = write(args, load_data(args), output)
    with atomic_write(output) as file:
        file.write(source.encode())
    form = options.form(args)
    again = ["--header" if form.pop("header") else "--no-header"] if "header" in form else []
    again += [f"--missing={word}" for word in form.pop("missing", [])] + [f"--{key}={form[key]}" for key in form]
    print(f"wrote {output}; to train it: {command_line(['backpass', 'train', output, '--data', data, *again])}")
    return 0


def _table_model(args: argparse.Namespace, table: Data, output: str) -> str:
    if isinstance(table, ImageFolder):
        raise DataError(f"{table.path} is a folder, not a table; for its images, run `backpass new images`")
    if not isinstance(table, TableSource):
        raise DataError(
            f"{args.data[0]} holds arrays, not a table; for a model of arrays to edit, run: backpass new digits"
        )
    from backpass.first_model.task import first_model

    source = first_model(table.open(), args.target, args.task, args.excepted, args.category, tell, args.horizon)
    request = Request(source, output)
    build.with_sizes(request, rows_of(request, table, None)[0])  # what training would refuse, refuse now
    return request.source


def _image_model(args: argparse.Namespace, folder: Data, _: str) -> str:
    if not isinstance(folder, ImageFolder):
        raise DataError(f"{args.data[0]} is no folder; give one that has a subfolder of images for each class")
    from backpass.first_model.images import image_model

    return image_model(folder)


def _text_model(args: argparse.Namespace, file: Data, _: str) -> str:
    if not isinstance(file, TableSource):
        raise DataError(f"{args.data[0]} is no text file")
    from backpass.data.sequences.text import read_text
    from backpass.first_model.text import text_model

    return text_model(read_text(file), args.data[0])


#: What each first model needs, and what writes it.
FOR_OWN_DATA = {
    "table": ("--data TABLE and --target COLUMN", _table_model),
    "images": ("--data FOLDER", _image_model),
    "text": ("--data TEXT", _text_model),
}
