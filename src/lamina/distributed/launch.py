"""What a launcher such as `mpiexec`, `srun` or `torchrun` tells a process about its job, before MPI is loaded."""

from __future__ import annotations

import os
from typing import NamedTuple


class _Names(NamedTuple):
    """A launcher's environment variables."""

    size: str
    rank: str
    local_rank: str
    local_size: str = ""


_PYTORCH = _Names("WORLD_SIZE", "RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
_LAUNCHERS = (
    _Names("PMI_SIZE", "PMI_RANK", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    *(
        _Names(*(f"{prefix}_COMM_WORLD_{name}" for name in ("SIZE", "RANK", "LOCAL_RANK", "LOCAL_SIZE")))
        for prefix in ("OMPI", "MV2")
    ),
    _PYTORCH,
)
# A scheduler's variables count only if no launcher has spoken, since one may run inside a task of the other.
_SLURM = _Names("SLURM_NTASKS", "SLURM_PROCID", "SLURM_LOCALID")
_SCHEDULERS = (
    _SLURM._replace(size="SLURM_STEP_NUM_TASKS"),
    _SLURM,
    _Names("FLUX_JOB_SIZE", "FLUX_TASK_RANK", "FLUX_TASK_LOCAL_ID"),
    _Names("JSM_NAMESPACE_SIZE", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_LOCAL_RANK"),
)
# Slurm numbers the steps of batch scripts and interactive shells from the top of 32 bits.
_SRUN_STEPS = range(1 << 31)


def _number(name: str, default: int) -> int:
    if not (text := os.environ.get(name, "").strip()):
        return default
    try:
        return int(text)
    except ValueError:
        raise ValueError(f"the environment variable {name} must be a whole number, not {text!r}") from None


def _is_slurm_shell() -> bool:
    """Whether Slurm's variables describe only an allocation, in which a script or a user's shell started us alone."""
    if _number("SLURM_PROCID", 0):
        return False
    step = _number("SLURM_STEP_ID", _number("SLURM_STEPID", 0 if "SLURM_STEP_NUM_TASKS" in os.environ else -1))
    return step not in _SRUN_STEPS or "SLURM_PTY_PORT" in os.environ


def _launcher() -> _Names | None:
    """The variables of whatever started this process. Among several launchers, that with the most processes."""
    if present := [names for names in _LAUNCHERS if _number(names.size, 0) > 0]:
        return max(present, key=lambda names: _number(names.size, 0))
    present = [names for names in _SCHEDULERS if _number(names.size, 0) > 0]
    return next((names for names in present if not (names.rank == _SLURM.rank and _is_slurm_shell())), None)


def job_variables() -> dict[str, str]:
    """`WORLD_SIZE` and its kin for this process, by PyTorch's names. Empty if no launcher started it."""
    if (names := _launcher()) is None:
        return {}
    if names.local_rank not in os.environ:  # `srun` speaks PMI, but has a name of its own for this
        names = names._replace(local_rank=_SLURM.local_rank)
    return {ours: os.environ[theirs] for ours, theirs in zip(_PYTORCH, names) if theirs in os.environ}


def job_size() -> int:
    return int(job_variables().get("WORLD_SIZE", 1))


def describe_job() -> str:
    """The start of a message about a job of several processes."""
    name = (_launcher() or _PYTORCH).size
    return f"this process is one of {job_size()} (WORLD_SIZE{f', from {name}' * (name != _PYTORCH.size)})"


def require_alone(name: str) -> None:
    """For training that cannot be shared out, and that each process would repeat."""
    if job_size() > 1:
        raise RuntimeError(f"{name} trains in one process, but {describe_job()}; start it without a launcher")
