"""The GPUs that Linux knows of, and why OpenCL may not be offering them."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

ROOT = Path("/")
NVIDIA, AMD, INTEL = 0x10DE, 0x1002, 0x8086
NVIDIA_LIBRARY = "libnvidia-opencl.so.1"
DISPLAY_CLASS = "0x03"


@dataclass(frozen=True)
class Maker:
    name: str
    driver: str
    nodes: str  # the files under /dev that its driver opens
    icd_word: str  # in the name of its own driver's .icd file
    mesa_name: str | None


MAKERS = {
    NVIDIA: Maker("NVIDIA", "NVIDIA's OpenCL driver (on Debian, nvidia-opencl-icd)", "nvidia[0-9]*", "nvidia", None),
    AMD: Maker("AMD", "ROCm's OpenCL driver or Mesa's (on Debian, mesa-opencl-icd)", "dri/renderD*", "amd", "radeonsi"),
    INTEL: Maker("Intel", "Intel's compute runtime (on Debian, intel-opencl-icd)", "dri/renderD*", "intel", "iris"),
}


def vendors_folder() -> Path | None:
    """Where the loader looks for `.icd` files, or None if the user has named one driver."""
    chosen = os.environ.get("OCL_ICD_VENDORS")
    if chosen and not os.path.isdir(chosen):
        return None
    return Path(chosen or os.environ.get("OPENCL_VENDOR_PATH") or ROOT / "etc/OpenCL/vendors")


def registered_drivers() -> list[Path]:
    folder = vendors_folder()
    return sorted(folder.glob("*.icd")) if folder else []


def has_unregistered_nvidia() -> bool:
    """NVIDIA's container runtime brings the GPU and its libraries, but no `.icd` file."""
    is_registered = any(NVIDIA_LIBRARY.partition(".")[0] in _contents(icd) for icd in registered_drivers())
    return bool(_nodes(MAKERS[NVIDIA])) and not is_registered and not os.environ.get("OCL_ICD_VENDORS")


def unused_gpus(listed: Collection[int]) -> list[str]:
    """What to do about each GPU whose maker is not among those of the GPUs that OpenCL lists."""
    cards = (card for card in ROOT.glob("sys/bus/pci/devices/*") if _contents(card / "class").startswith(DISPLAY_CLASS))
    present = {_contents(card / "vendor") for card in cards}
    return [
        f"an {maker.name} GPU is present, but OpenCL does not list it: {_remedy(maker)}"
        for number, maker in MAKERS.items()
        if f"{number:#06x}" in present and number not in listed
    ]


def _remedy(maker: Maker) -> str:
    nodes, drivers = _nodes(maker), " ".join(icd.name.lower() for icd in registered_drivers())
    if chosen := os.environ.get("OCL_ICD_VENDORS"):
        return f"OCL_ICD_VENDORS is {chosen}, which hides the system's drivers; unset it"
    if not nodes:
        option = "--gpus all" if maker is MAKERS[NVIDIA] else "--device /dev/dri"
        return f"there is no /dev/{maker.nodes}; load its kernel driver or, in a container, pass {option}"
    if not any(os.access(node, os.R_OK | os.W_OK) for node in nodes):
        group = _group_of(nodes[0])
        return f"you may not open {nodes[0]}; run `sudo usermod -aG {group} $USER`, and log in again"
    if maker.mesa_name and "rusticl" in drivers and maker.mesa_name not in os.environ.get("RUSTICL_ENABLE", ""):
        return f"Mesa's driver is installed, but is off until you set RUSTICL_ENABLE={maker.mesa_name}"
    if maker is MAKERS[NVIDIA]:
        container = "in a container, NVIDIA_DRIVER_CAPABILITIES must include compute"
        return f"install {maker.driver}, in the version of the kernel's driver; {container}"
    if maker.icd_word in drivers:
        return f"the installed driver may not support this model; try another version of {maker.driver}"
    return f"install {maker.driver}"


def _nodes(maker: Maker) -> list[Path]:
    return sorted((ROOT / "dev").glob(maker.nodes))


def _group_of(node: Path) -> str:
    try:
        return "render" if node.stat().st_gid == 0 else node.group()
    except (KeyError, OSError):
        return "render"


def _contents(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
