"""Opening the model that a command names, be it source or a saved model. `check` loads only what source needs."""

import argparse
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import backpass
from backpass.building import build
from backpass.cli.printing import tell
from backpass.compiler.pipeline import Request
from backpass.runtime.saved import is_saved_model, read_saved

if TYPE_CHECKING:
    from backpass.model import Model
    from backpass.runtime.core.labels import Labelling


@dataclass(frozen=True)
class Program:
    source: str
    filename: str
    consts: dict[str, Any]
    dtype: str = "float32"
    labelling: "Labelling | None" = None
    is_saved: bool = False


def read_program(args: argparse.Namespace) -> Program:
    if is_saved_model(args.model):
        from backpass.building.reopening import saved_labelling

        saved = read_saved(args.model)
        labelling = saved_labelling(saved)
        return Program(saved.source, saved.filename, saved.consts | dict(args.consts), saved.dtype, labelling, True)
    return Program(build.read_source(args.model), args.model, dict(args.consts))


def read_with_data(args: argparse.Namespace) -> tuple[Program, Mapping[str, Any] | None]:
    """The model, with the sizes that it leaves open taken from --data, and the arrays of --data."""
    program = read_program(args)
    if not args.data:
        return program, None
    from backpass.cli.paths import load_data
    from backpass.data.intake import rows_of

    consts = build.as_sources(program.consts)
    request = Request(program.source, program.filename, consts, dtype=program.dtype, lenient=program.is_saved)
    arrays, _ = rows_of(request, load_data(args), program.labelling)
    return replace(program, consts=build.with_sizes(request, arrays)), arrays


def load_model(args: argparse.Namespace, seed: int | None) -> "Model":
    model = backpass.load(
        args.model,
        device=args.device,
        seed=seed,
        dtype=args.dtype,
        consts=dict(args.consts) or None,
        schedule=args.schedule,
    )
    tell(*model.warnings)
    return model


def load_for_inference(args: argparse.Namespace) -> tuple["Model", int | None]:
    """The model, and the seed for its draws. Source has no weights yet, so there --seed is the model's own."""
    if is_saved_model(args.model):
        return load_model(args, None), args.seed
    model = load_model(args, args.seed)
    tell(f"{args.model} is not a saved model, so these results are those of its initial weights")
    return model, None
