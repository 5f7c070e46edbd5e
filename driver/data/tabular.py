"""Joins a model to tables: what its inputs ask of one, and the arrays that they get."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from backpass.base.functions import Array
from backpass.building import build
from backpass.compiler import pipeline
from backpass.compiler.pipeline import Request
from backpass.data.declared import DeclaredInput, declared_inputs, tell
from backpass.data.sequences import series
from backpass.runtime.core.lazy import Rows
from backpass.runtime.core.order import first_held, kept_and_held
from backpass.runtime.streaming import memory
from backpass.runtime.streaming.file_array import ArrayWriter
from backpass.runtime.streaming.holding import mapped_if_small
from backpass.runtime.tables.encoding import Encoding
from backpass.runtime.tables.sources import TableSource

if TYPE_CHECKING:
    from backpass.runtime.tables.encoder import Encoder
    from backpass.runtime.tables.learn import Declared
    from backpass.runtime.tables.table import Table

VALUES_AT_ONCE = 2**22


@dataclass
class Training:
    """What decides the rows that a first table holds out. A sweep has several seeds, and several sets of constants."""

    seeds: Sequence[int]
    is_validated: bool  # by other data, so that none are held out
    settings: Mapping[str, Any]
    consts: Sequence[Mapping[str, str]] = field(default_factory=lambda: [{}])


def table_rows(
    request: Request,
    source: TableSource,
    encoding: Encoding | None,
    wanted: Collection[str] | None = None,
    training: Training | None = None,
) -> tuple[Mapping[str, Any], Encoding]:
    """The table as arrays, and the encoding, which it decides if there is none yet.

    `wanted` names the inputs of a prediction, which keeps every row.
    """
    from backpass.runtime.tables import summary
    from backpass.runtime.tables.encoder import Encoder

    if (key := None if wanted is None else frozenset(wanted)) not in source.encoded:
        table = source.open(encoding, keeps_rows=wanted is not None)
        if encoding is None:
            encoding = _learned(request, table, wanted, training)
            tell("\n".join(summary.first_table(table, encoding)))
        encoder = Encoder(table, encoding, request.dtype, wanted)
        arrays = _arrays(encoder)
        if encoding.is_series:
            arrays = series.windowed(arrays, encoding, np.concatenate(encoder.kept_rows), table.name)
        source.encoded[key] = arrays, encoding
        for line in summary.remarks(encoder):
            tell(line)
    return source.encoded[key]


def _arrays(encoder: "Encoder") -> dict[str, Rows]:
    """In memory if they fit, and otherwise in temporary files."""
    table, width = encoder.table, 1 + sum(encoder.encoding.inputs[name].width for name in encoder.sources)
    if len(table.pieces) == 1 and memory.fits(table.rows * width * np.dtype(encoder.dtype).itemsize):
        [arrays] = encoder.pieces(table.rows + 1)
        return dict(arrays)
    writers = {name: ArrayWriter() for name in encoder.sources}
    for piece in encoder.pieces(max(VALUES_AT_ONCE // width, 1)):
        for name, array in piece.items():
            writers[name].append(array)
    return mapped_if_small({name: writer.finished() for name, writer in writers.items()})


def _learned(request: Request, table: "Table", wanted: Collection[str] | None, training: Training | None) -> Encoding:
    from backpass.compiler.ir.program import inputs_of
    from backpass.runtime.tables.learn import learn
    from backpass.runtime.tables.statistics import measure

    declared = declared_inputs(request)
    inputs = [
        each for each in map(_for_table, declared) if wanted is None or each.name in wanted or _is_in(table, each)
    ]
    encoding, usable = learn(table, inputs, tell)
    series.note_windows(encoding, declared)
    share, features = 0.0, set[str]()
    if training:
        one_row = {
            name: np.full(
                (1, *[abs(each.window)] * bool(each.window), each.width),
                len(encoding.labels.get(each.mapping or "", "0")) - 1,
            )
            for name, each in encoding.inputs.items()
        }
        for consts in training.consts:
            sized = replace(request, consts={**request.consts, **consts})
            program = pipeline.elaborated(sized := replace(sized, consts=build.with_sizes(sized, one_row)))
            if (holdout := training.settings.get("holdout")) is not None:
                settings = {stage.name: build.as_sources({"holdout": holdout}) for stage in program.stages}
                program = pipeline.elaborated(replace(sized, settings=settings))
            share = max([share, *(stage.holdout for stage in program.stages if not training.is_validated)])
            features |= {key.partition("/")[0] for key in inputs_of(*program.outputs.values())}
    features -= series.forecast_inputs(encoding)
    seeds = training.seeds if training and share else []
    span = series.span_of(encoding, encoding.inputs) if encoding.is_series else 0
    trained = _trained_on(usable, share, seeds, span)
    has_common_rows = any(some.any() for some in trained)
    measure(
        table,
        encoding,
        trained if has_common_rows else _trained_on(usable, share, seeds[:1], span),
        features,
        request.dtype,
    )
    if not has_common_rows:
        _unfill_gaps(table, encoding)
    return encoding


def _trained_on(usable: list[Array], share: float, seeds: Sequence[int], span: int) -> list[Array]:
    """Of each piece, the usable rows that no seed holds out. A series, which has a `span`, holds out its end."""
    rows = np.concatenate(usable)
    trained = np.ones(count := int(rows.sum()), bool)
    if span and seeds:
        trained[max(first_held(count, share, span), 1) :] = False
    for seed in seeds if count > 1 and not span else ():
        held = kept_and_held(count, share, seed)[1]
        trained &= np.resize(~np.isin(np.arange(held.period), held.pattern), count)
    rows[rows.copy()] = trained
    return np.split(rows, np.cumsum([len(some) for some in usable])[:-1])


def _unfill_gaps(table: "Table", encoding: Encoding) -> None:
    """Every row is held out by some run of a sweep, so a fill that would be trained on can come from none."""
    for each in (each for each in encoding.inputs.values() if not (each.single or each.optional or each.mapping)):
        for one in (one for one in each.fields if one.categories is None):
            if not all(part.has_value(one).all() for part in table.column(one.column).parts()):
                one.fill = 0
                advice = "for a mean, give --valid or fewer seeds"
                tell(f"warning: each row is held out by some seed, so the gaps of '{one.column}' get 0; {advice}")


def _is_in(table: "Table", each: "Declared") -> bool:
    return each.rest or all(table.find(key) for key in each.columns or (each.name,))


def _for_table(each: DeclaredInput) -> "Declared":
    from backpass.runtime.tables.learn import Declared

    words = each.qualifiers
    row = each.shape[bool(words.window) :]
    sizes = [size for size in row if isinstance(size, int)]
    cells = math.prod(sizes) if sizes == row else None
    return Declared(
        each.name,
        each.kind,
        cells,
        each.classes,
        each.mapping,
        words.optional,
        words.columns,
        words.rest,
        words.categories,
    )
