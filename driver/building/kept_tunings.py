"""Remembers what `backpass tune` found: a folder for each model and device, with a file for each batch size.

A file is only ever replaced whole, so processes need no lock.
"""

import hashlib
import json
import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import get_args, get_type_hints

from backpass.base.atomic import atomic_write
from backpass.base.disk_cache import cache_root
from backpass.building.cache import answered_once
from backpass.compiler import pipeline
from backpass.compiler.pipeline import Request
from backpass.compiler.targets.opencl.profile import Tuning
from backpass.runtime.devices import Device


def known_tuning(request: Request, device: Device) -> Tuning:
    """The winner for this model, batch and device, or else the defaults."""
    if request.profile is None or device.opencl is None or not os.path.isdir(_folder(request, device)):
        return Tuning()
    try:
        return tuning_from(json.loads(_file(request, device).read_bytes()))
    except (OSError, ValueError, RecursionError):
        return Tuning()


def with_known_tuning(request: Request, device: Device) -> Request:
    return replace(request, profile=request.profile and replace(request.profile, tuning=known_tuning(request, device)))


def remember(request: Request, device: Device, tuning: Tuning) -> Path:
    path = _file(request, device)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write(json.dumps(asdict(tuning)).encode())
    return path


def tuning_from(stored: object) -> Tuning:
    """The inverse of `asdict`. Raises ValueError for anything that the scheduler could not take."""
    types = {name: get_args(hint) or (hint,) for name, hint in get_type_hints(Tuning).items()}
    if isinstance(stored, dict) and all(
        type(value) in types.get(name, ()) and (type(value) is not int or 0 < value <= 2**16)
        for name, value in stored.items()
    ):
        return Tuning(**stored)
    raise ValueError(f"not a tuning: {stored!r}")


def _folder(request: Request, device: Device) -> Path:
    assert request.profile and device.opencl
    consts = sorted((name, "".join(text.split())) for name, text in request.consts.items())
    key = (device.opencl.identity, replace(request.profile, tuning=Tuning()), request.dtype, request.source, consts)
    return cache_root() / "tuning" / hashlib.sha256(ascii(key).encode()).hexdigest()[:32]


def _file(request: Request, device: Device) -> Path:
    """Named by the batches themselves, so it does not matter whether the source or a setting gave them."""
    return _folder(request, device) / f"batch-{answered_once('batches', request, _batches)}.json"


def _batches(request: Request) -> str:
    return "-".join(str(stage.batch) for stage in pipeline.elaborated(request).stages)
