"""Zalando's Fashion-MNIST: the system's copy, or a download that is checked."""

import gzip
import hashlib
import io
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

import platformdirs

from backpass.base.atomic import atomic_write
from backpass.base.errors import DataError
from backpass.data.files import DECOMPRESSION_ERRORS, Arrays, DataSource, read_data

SYSTEM_FOLDER = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
ADDRESS = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/"
# Of the unpacked contents, which are the same however a copy was compressed.
SHA256 = {
    "train-images-idx3-ubyte.gz": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    "train-labels-idx1-ubyte.gz": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
    "t10k-images-idx3-ubyte.gz": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    "t10k-labels-idx1-ubyte.gz": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
}
MOST_BYTES = 50_000_000  # more than any of them holds, packed or not
PIXELS, CLASSES = 784, 10


def download_folder() -> Path:
    return platformdirs.user_data_path("backpass") / "fashion-mnist"


def find() -> Path | None:
    folders = [SYSTEM_FOLDER, download_folder()]
    return next((folder for folder in folders if all((folder / name).is_file() for name in SHA256)), None)


def download() -> Path:
    """Fetches the files that an earlier download did not. One is kept only once it has passed its check."""
    folder = download_folder()
    folder.mkdir(parents=True, exist_ok=True)
    for name, checksum in SHA256.items():
        if not (folder / name).is_file():
            packed = _fetch(ADDRESS + name, checksum)
            with atomic_write(folder / name) as file:
                file.write(packed)
    return folder


def paths(folder: Path, part: str) -> dict[str, Path]:
    """`part` is "train" or "t10k"."""
    return {"x": folder / f"{part}-images-idx3-ubyte.gz", "y": folder / f"{part}-labels-idx1-ubyte.gz"}


def read(folder: Path, part: str) -> Arrays:
    """Any set that is laid out in the same way will do, such as MNIST."""
    x, y = read_data([DataSource(name, path) for name, path in paths(folder, part).items()]).values()
    if y.ndim != 1 or x.size != y.size * PIXELS or set(y.tolist()) != set(range(CLASSES)):
        raise DataError(f"{folder} must hold images of 28 by 28 pixels, each with a label, in the classes 0 to 9")
    return {"x": x.reshape(-1, PIXELS), "y": y}


def _fetch(address: str, checksum: str) -> bytes:
    try:
        with urlopen(address, timeout=60) as response:
            packed: bytes = response.read(MOST_BYTES)
        contents = gzip.GzipFile(fileobj=io.BytesIO(packed)).read(MOST_BYTES)
    except (HTTPException, *DECOMPRESSION_ERRORS) as error:
        raise DataError(f"could not download {address}: {error}") from error
    if hashlib.sha256(contents).hexdigest() != checksum:
        raise DataError(f"{address} fails its checksum, so it was not kept")
    return packed
