"""What `mpiexec` or `srun` has told this process, which can be known without MPI."""

import os
from dataclasses import dataclass

ALONE = "BACKPASS_ALONE"
# The number of ranks, and this one's number on its machine. An mpiexec may itself be started by srun, so Slurm is last.
LAUNCHERS = [
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("PMI_SIZE", "MPI_LOCALRANKID"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
]


@dataclass(frozen=True)
class Launch:
    size: int = 1
    local_rank: int = 0


def launch() -> Launch:
    for names in LAUNCHERS:
        size, local_rank = (os.environ.get(name, "") for name in names)
        if size.isdecimal() and local_rank.isdecimal():
            return Launch(int(size), int(local_rank))
    return Launch()
