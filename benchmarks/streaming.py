"""Training on a file four times a memory cap, beside training on the same rows in memory.

    python -m benchmarks.streaming [--cap MB] [--dtype uint8] [--device numpy]

Each runs in a process of its own, one after the other. The cap is RLIMIT_DATA, which leaves the system free to cache
the file, so the capped process also times an epoch after it has had the file dropped from that cache.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np

import backpass
from backpass.data.files import DataSource, read_data
from backpass.runtime.core.loop import Progress
from benchmarks.images import DEBIAN_FASHION_MNIST, load_images

MODEL = """
input x: real[784]
input y: class(10)
p = softmax(dense(relu(dense(relu(dense(x / 255, 256)), 128)), 10))
train {
  minimize cross_entropy(p, y)
  optimizer = adam(lr = 0.001)
  batch = 128
}
"""


def write_rows(folder: Path, images: Path, size: int, dtype: str) -> int:
    """The images, repeated until they fill so many bytes, and sorted by class."""
    x, y = load_images(images)
    picked = np.resize(np.arange(len(y)), -(-size // (784 * np.dtype(dtype).itemsize)))
    picked = picked[y[picked].argsort(kind="stable")]
    np.save(folder / "y.npy", y[picked])
    with open(folder / "x.npy", "wb") as file:
        header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": (len(picked), 784)}
        np.lib.format.write_array_header_1_0(file, header)
        for first in range(0, len(picked), 4096):
            file.write(x[picked[first : first + 4096]].astype(dtype).data)
        file.flush()
        os.fsync(file.fileno())
    return len(picked)


def train(folder: Path, device: str, cap: int) -> dict[str, object]:
    """The seconds of each epoch after the first. With no cap, the rows are loaded into memory."""
    if cap:
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    model, ends = backpass.compile(MODEL, device=device), []
    paths = {name: folder / f"{name}.npy" for name in "xy"}
    sources = [DataSource(name, path) for name, path in paths.items()]
    data = read_data(sources) if cap else {name: np.load(path) for name, path in paths.items()}

    def note(report: Progress) -> None:
        if report.rows_done == report.rows:
            ends.append(time.perf_counter())
            if cap and report.epoch == 2:
                with open(paths["x"], "rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            ends.append(time.perf_counter())

    history = model.fit(data, progress=note, epochs=3)
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    seconds = [end - start for start, end in pairwise(ends)][1::2]
    return {"seconds": seconds, "loss": history[-1]["loss"], "peak": int(status["VmHWM"].split()[0]) * 1024}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cap", type=int, default=500, metavar="MB")
    parser.add_argument("--times", type=float, default=4, help="the file's size, in caps")
    parser.add_argument("--dtype", choices=["float32", "uint8"], default="float32", help="of the file")
    parser.add_argument("--device", default="opencl")
    parser.add_argument("--images", type=Path, default=DEBIAN_FASHION_MNIST, metavar="FOLDER")
    parser.add_argument("--folder", default="/var/tmp", help="for the file, on the disk to be measured")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        print(json.dumps(train(Path(args.folder), args.device, args.cap * 10**6)))
        return
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        size = int(args.times * args.cap * 10**6)
        rows = write_rows(Path(folder), args.images, size, args.dtype)
        child = [sys.executable, "-m", __spec__.name, "--child", "--folder", folder, "--device", args.device, "--cap"]
        held, streamed = (json.loads(subprocess.check_output([*child, str(cap)])) for cap in (0, args.cap))
    print(f"784-256-128-10 at batch 128, on {rows:,} rows of {args.dtype} ({size / 1e6:,.0f} MB), sorted by class\n")
    print("| the rows are | rows a second | of the resident speed | peak memory | last loss |\n|---|--:|--:|--:|--:|")
    resident, capped = min(held["seconds"]), f"streamed under a cap of {args.cap} MB, from the"
    for name, seconds, run in (
        ("in memory", resident, held),
        (f"{capped} file cache", streamed["seconds"][0], streamed),
        (f"{capped} disk", streamed["seconds"][1], streamed),
    ):
        speed, peak = f"{rows / seconds:,.0f} | {resident / seconds:.0%}", f"{run['peak'] / 1e6:,.0f} MB"
        print(f"| {name} | {speed} | {peak} | {run['loss']:.6f} |")


if __name__ == "__main__":
    main()
