"""What `mpiexec` tells a process about its job, before MPI itself is loaded."""

from __future__ import annotations

import os

# PyTorch's names, and those that MPICH and its kin, Open MPI and Slurm set.
_VARIABLES = {
    "RANK": ("PMI_RANK", "OMPI_COMM_WORLD_RANK"),
    "WORLD_SIZE": ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE"),
    "LOCAL_RANK": ("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"),
    "LOCAL_WORLD_SIZE": ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"),
}


def job_variables() -> dict[str, str]:
    """`RANK` and its kin for this process. Empty if no launcher started it."""
    found = {ours: os.environ[name] for ours, names in _VARIABLES.items() for name in names[::-1] if name in os.environ}
    return found if "WORLD_SIZE" in found else {}


def job_size() -> int:
    return int(job_variables().get("WORLD_SIZE", 1))
