"""Says what a model made of a table."""

import numpy as np

from backpass.runtime.tables.encoder import Encoder
from backpass.runtime.tables.encoding import Encoding, Field
from backpass.runtime.tables.spelling import counted, listed, quoted
from backpass.runtime.tables.table import Table

MARKS = {",": "comma", ";": "semicolon", "\t": "tab", " ": "space", ".": "point"}


def first_table(table: Table, encoding: Encoding) -> list[str]:
    form = encoding.form
    parts = [form.encoding, form.separator and f"{MARKS.get(form.separator, form.separator)}s between cells"]
    parts += [form.decimal and f"decimal {MARKS[form.decimal]}s", "a header" if form.header else "no header"]
    parts += [f"{quoted(form.missing)} for a gap"] * bool(form.missing)
    lines = [f"  form: {', '.join(part for part in parts if part)}"]
    for name, each in encoding.inputs.items():
        # Every column that is no plain number or category is named, however many there are.
        odd = [one for one in each.fields if one.categories is None and _described(one) != one.column]
        fields = each.fields if len(each.fields) <= 6 else odd + [one for one in each.fields if one not in odd]
        columns = listed(map(_described, fields), max(6, len(odd))) or "no column, so it is always 0"
        columns += f", in each of {counted(abs(each.window), 'row')}" * bool(each.window)
        if each.mapping is None:
            lines.append(f"  {name}: {counted(each.width, 'value')} from {columns}")
        else:
            labels = encoding.labels[each.mapping]
            lines.append(f"  {name}: {counted(len(labels), 'class')} from {columns}: {quoted(labels, 10)}")
    used = {one.column for one in encoding.fields}
    if unused := [name for name in encoding.columns if name not in used]:
        lines.append(f"  not used: {listed(unused)}")
    return [f"{table.name}: {counted(table.rows, 'row')}, {counted(len(table.columns), 'column')}", *lines]


def _described(one: Field) -> str:
    if one.categories is not None:
        return f"{one.column} ({one.width} categor{'y' if one.width == 1 else 'ies'})"
    if one.kind == "date":
        return f"{one.column} (date{', ' * bool(one.style)}{one.style}: {', '.join(['trend', *one.cycles])})"
    notes = ["duration in seconds" * (one.kind == "duration"), one.unit, f"less {one.origin}" * bool(one.origin)]
    return f"{one.column} ({', '.join(filter(None, notes))})" if any(notes) else one.column


def remarks(encoder: Encoder) -> list[str]:
    """Of the rows and cells that did not reach the model as they stood."""
    table, gaps = encoder.table, encoder.gaps()
    if encoder.keeps_rows:
        skipped, first, last = 0, 0, np.array([table.start - 1])
        for piece in table.pieces:
            between = np.diff(rows := np.append(last, piece.numbers().given)) - 1
            first = first or int(between.any() and rows[(between > 0).argmax()] + 1)
            skipped, last = skipped + int(between.sum()), rows[-1:]
        what = "comment or empty row" if any("comment" in note for note in table.notes) else "empty row"
        gaps += [f"no prediction for {counted(skipped, what)} (the first is row {first})"] * bool(skipped)
    lines = [f"left out of {table.name}: {'; '.join(table.notes)}"] * bool(table.notes)
    lines += [f"warning: {doubt}" for doubt in encoder.doubts()]
    return lines + [f"missing in {table.name}: {'; '.join(gaps)}"] * bool(gaps)
