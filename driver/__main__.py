"""The `backpass` process: what suits one command, and would be rude in a library."""

import gc
import os
import sys


def main() -> int:
    # From NumPy's import on, idle OpenBLAS threads would spin for 2^28 cycles, on the cores that the kernels need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "22")
    gc.set_threshold(100_000)  # imports make many objects, and no garbage
    from backpass import cli

    status = cli.main()
    gc.freeze()  # else Python searches them all for cycles on its way out
    return status


if __name__ == "__main__":
    sys.exit(main())
