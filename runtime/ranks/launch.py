"""What `mpiexec` or `srun` has told this process, which can be known without MPI."""

import os

ALONE = "BACKPASS_ALONE"
# Open MPI's, MPICH's and Slurm's. An mpiexec may itself be started by srun, so Slurm is last.
SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
LOCAL_RANKS = ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")


def launched_ranks() -> int:
    return _first_number(SIZES) or 1


def local_rank() -> int:
    """This rank's number on its machine."""
    return _first_number(LOCAL_RANKS)


def _first_number(names: tuple[str, ...]) -> int:
    return next((int(text) for name in names if (text := os.environ.get(name, "")).isdecimal()), 0)
