"""What a saved model keeps of a built one, and how that is built again."""

import os
from contextlib import suppress
from dataclasses import asdict, replace

import numpy as np

from backpass.base.errors import DataError
from backpass.base.functions import Array
from backpass.building import build
from backpass.building.kept_tunings import tuning_from
from backpass.building.live_model import Built
from backpass.compiler.open_sizes import SizesNeeded
from backpass.compiler.targets.opencl.profile import Profile
from backpass.runtime.core.labels import ClassNames, Labelling
from backpass.runtime.devices import Device
from backpass.runtime.saved import SavedModel
from backpass.runtime.tables.encoding import Encoding


def as_saved(built: Built, labelling: Labelling | None) -> SavedModel:
    request, opencl, kernels = built.request, built.device.opencl, {}
    if request.profile and opencl:
        kernels = {
            "device": opencl.description,
            "style": request.profile.style,
            "tuning": asdict(request.profile.tuning),
        }
    name, state = os.path.basename(request.filename), built.state_at_rest()
    table, classes = (labelling.to_json() if isinstance(labelling, kind) else {} for kind in (Encoding, ClassNames))
    return SavedModel(request.source, name, dict(request.consts), request.dtype, state, kernels, {}, table, classes)


def saved_labelling(saved: SavedModel) -> Labelling | None:
    if saved.table:
        return Encoding.from_json(saved.table)
    return ClassNames(**saved.classes) if saved.classes else None


def saved_state(saved: SavedModel, seed: int | None) -> dict[str, Array]:
    state = dict(saved.state)
    if seed is not None:
        state["run/seed"] = np.array(seed, np.uint64)
    return state


def check_opened(made: Built | SizesNeeded, labelling: Labelling | None) -> None:
    from backpass.runtime.saved.damage import mismatches, refuse

    if isinstance(made, SizesNeeded):
        raise DataError(f"the saved model is damaged: its constants lack the size '{made.sizes[0]}'")
    if labelling:
        refuse("the saved model", mismatches(labelling, made.run.spec))


def saved_profile(saved: SavedModel, device: Device, schedule: str | None) -> Profile | None:
    """On the device that it was saved from, a run keeps its kernels."""
    profile, kept = build.profile_of(device, schedule), saved.kernels
    is_same_device = device.opencl and kept.get("device") == device.opencl.description
    if profile and is_same_device and kept.get("style") in ((schedule,) if schedule else ("cpu", "gpu")):
        with suppress(ValueError):  # choices that this version cannot make cost only the repeat to the bit
            tuning = tuning_from(kept.get("tuning"))
            return replace(build.profile_of(device, kept.get("style")) or profile, tuning=tuning)
    return profile
