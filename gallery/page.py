"""Lays the entries' results out as Markdown."""

import inspect
import textwrap

from gallery.entries import ENTRIES

INTRODUCTION = """# Gallery

The models of an introductory course, each a short file in [examples/](../examples). `make gallery` trains them all on
OpenCL and writes this page. `backpass new EXAMPLE` copies one out, with data to train it on.

| command | does |
|---|---|
| `make gallery ARGS="vae dbm"` | runs some entries; the others' results are kept in gallery/results.json |
| `make gallery ARGS="--reuse vae"` | measures and draws a saved model again, without training it |
| `make gallery ARGS=--page` | only rewrites this page |
| `make gallery ARGS="--images FOLDER --text FILE"` | reads the data sets from elsewhere |

Unless an entry says otherwise, it trains on the 60,000 training images of Zalando's
[Fashion-MNIST](https://github.com/zalandoresearch/fashion-mnist) (`apt install dataset-fashion-mnist`), and its figures
are for the 10,000 test images. word2vec reads the King James Bible (`apt install bible-kjv`). An entry's script, in
[gallery/entries/](../gallery/entries), writes any `.npz` file that its commands read.

Every run has seed 0. A time is that of the whole command: starting, compiling, reading the data and training."""


def page(results: dict[str, dict]) -> str:
    hardware = " and ".join(sorted({result["hardware"] for result in results.values()}))
    summary = _table(["entry", "targets met", "seconds"], [_summary(*each) for each in results.items()])
    sections = [_section(*each) for each in results.items()]
    return "\n\n".join([f"{INTRODUCTION}\nHardware: {hardware}.", summary, *sections]) + "\n"


def _description(name: str) -> tuple[str, str]:
    """An entry's docstring is its title and its text."""
    title, _, text = inspect.getdoc(ENTRIES[name]).partition("\n\n")
    return title.rstrip("."), text


def _summary(name: str, result: dict) -> list[str]:
    title, met = _description(name)[0], [figure["met"] for figure in result["figures"] if figure["target"]]
    anchor = title.lower().replace(",", "").replace(" ", "-")
    seconds = sum(run["seconds"] for run in result["runs"])
    return [f"[{title}](#{anchor}) (`{name}`)", f"{sum(met)} of {len(met)}", f"{seconds:.0f}"]


def _section(name: str, result: dict) -> str:
    title, text = _description(name)
    examples = dict.fromkeys(run["example"] for run in result["runs"])
    links = ", ".join(f"[{example}.nn](../examples/{example}.nn)" for example in examples)
    commands = "\n".join(f"{run['command']}  # {run['seconds']:.1f} s" for run in result["runs"])
    figures = [
        [each["what"], each["value"], each["target"] + ("" if each["met"] else ": **missed**")]
        for each in result["figures"]
    ]
    pictures = [f"{each['caption']}:\n\n![{each['caption']}](gallery/{each['file']})" for each in result["pictures"]]
    # An indented block, since a model's text could close a fence.
    passages = [f"{each['caption']}:\n\n{textwrap.indent(each['text'], '    ')}" for each in result.get("passages", [])]
    table = _table(["figure", "measured", "must be"], figures)
    parts = [f"## {title}", links, text, f"```text\n{commands}\n```", table, *pictures, *passages]
    return "\n\n".join(filter(None, parts))


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in [header, *rows]]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])
