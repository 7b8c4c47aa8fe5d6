"""Process groups: the default one, which holds every rank of the job, and those made of some of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from datetime import timedelta
from importlib.util import find_spec
from itertools import count
from typing import Any

from lamina.distributed.job import DistError, job

_TIMEOUT = timedelta(minutes=30)
_numbers = count()  # every rank makes every group, so they number them alike


class Backend:
    """The names that `init_process_group` takes, which both mean MPI, and that of one which Lamina lacks."""

    MPI, GLOO, NCCL = "mpi", "gloo", "nccl"


class Work:
    """An operation under way. Its results are in place once `wait` has returned."""

    def __init__(self, wait: Callable[[], None], is_done: Callable[[], bool]) -> None:
        self._wait: Callable[[], None] | None = wait
        self._is_done = is_done

    def wait(self, timeout: timedelta | None = None) -> bool:
        """The group's own time limit holds."""
        wait, self._wait = self._wait, None
        if wait is not None:
            wait()
        return True

    def is_completed(self) -> bool:
        return self._wait is None or (self._is_done() and self.wait())


class ProcessGroup:
    """Some ranks of the job, listed in `ranks`. On a process that is not among them, `rank()` is -1."""

    def __init__(self, ranks: Sequence[int], backend: str, timeout: timedelta | None) -> None:
        world = job().world
        self.ranks, self.backend, self.timeout = list(ranks), backend, timeout or _TIMEOUT
        self.number, self.is_member = next(_numbers), world.rank in ranks
        self.comm: Any = world.Create_group(world.group.Incl(self.ranks)) if self.is_member else None

    def rank(self) -> int:
        return int(self.comm.rank) if self.is_member else -1

    def size(self) -> int:
        return len(self.ranks) if self.is_member else -1

    def place_of(self, name: str, rank: int) -> int:
        """Where a rank of the job stands in this group."""
        if rank not in self.ranks:
            raise ValueError(f"{name}: rank {rank} is not among the group's ranks {self.ranks}")
        return self.ranks.index(rank)

    def start(self, name: str, request: Any, finish: Callable[[], Any] | None = None) -> Work:
        """Follow a collective that has begun. `finish` puts its results in place."""
        job().begun[self.number] += 1
        turn = job().begun[self.number]

        def absent(departed: dict[int, Counter[Hashable]]) -> int | None:
            return next((x for x in self.ranks if x in departed and departed[x][self.number] < turn), None)

        return self.follow(name, request, absent, finish)

    def follow(
        self, name: str, request: Any, absent: Any, finish: Callable[[], Any] | None, status: Any = None
    ) -> Work:
        def wait() -> None:
            job().wait(name, request, absent, self.timeout.total_seconds(), status)
            if finish is not None:
                finish()

        return Work(wait, request.Get_status)

    def __deepcopy__(self, memo: dict[int, Any]) -> ProcessGroup:
        return self


class group:
    """`group.WORLD` is the default group, or None before there is one."""

    WORLD: ProcessGroup | None = None


def group_for(chosen: ProcessGroup | None) -> ProcessGroup:
    if (found := chosen or group.WORLD) is None:
        raise ValueError("there is no process group yet: call init_process_group first")
    return found


def is_available() -> bool:
    """Whether mpi4py is installed."""
    return find_spec("mpi4py") is not None


def is_nccl_available() -> bool:
    """Always False: Lamina lacks NCCL."""
    return False


def is_initialized() -> bool:
    """Whether the default group exists."""
    return group.WORLD is not None


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    store: Any = None,
    group_name: str = "",
    pg_options: Any = None,
    device_id: Any = None,
) -> None:
    """Join the processes that `mpiexec` started, or without it make a group of one.

    Under a launcher whose processes MPI cannot see, such as `torchrun`, it raises `DistError`.
    MPI finds the others, so `init_method` and `store` go unused, and `rank` and `world_size` are only checked.
    """
    if is_initialized():
        raise ValueError("init_process_group: there is a default process group already")
    if (backend := (backend or Backend.MPI).lower()) not in (Backend.MPI, Backend.GLOO):
        raise NotImplementedError(f"init_process_group: Lamina lacks the back end {backend!r}; use 'mpi' or 'gloo'")
    if world_size != 1:
        job().require_everyone()
    world = job().world
    if world_size not in (-1, 0, world.size) or (world_size != 0 and rank not in (-1, world.rank)):
        raise DistError(
            f"init_process_group: asked for rank {rank} of {world_size}, but this is {world.rank} of {world.size}. "
            "Lamina's processes are started by MPI, as in: mpiexec -n 2 python train.py"
        )
    group.WORLD = ProcessGroup(range(world.size), backend, timeout)


def destroy_process_group(group: ProcessGroup | None = None) -> None:
    """Give a group up. Once the default one has gone, `init_process_group` can be called again."""
    _forget(group_for(group))


def _forget(old: ProcessGroup) -> None:
    if old is group.WORLD:
        group.WORLD = None


def new_group(
    ranks: Sequence[int] | None = None, timeout: timedelta | None = None, backend: str | None = None
) -> ProcessGroup:
    """A group of some ranks. Every rank must call it, in the same order; on the others, collectives do nothing."""
    world = group_for(None)
    chosen = sorted({world.ranks[world.place_of("new_group", rank)] for rank in ranks or world.ranks})
    return ProcessGroup(chosen, backend or world.backend, timeout)


def get_rank(group: ProcessGroup | None = None) -> int:
    """This process's number in the group, from 0."""
    return group_for(group).rank()


def get_world_size(group: ProcessGroup | None = None) -> int:
    """How many processes the group has."""
    return group_for(group).size()


def get_backend(group: ProcessGroup | None = None) -> str:
    """The name of the back end that the group was made with."""
    return group_for(group).backend


def get_process_group_ranks(group: ProcessGroup | None) -> list[int]:
    """The job's rank for each member of the group."""
    return list(group_for(group).ranks)


def get_global_rank(group: ProcessGroup, group_rank: int) -> int:
    """The job's rank for a rank of the group."""
    return group.ranks[group_rank]


def get_group_rank(group: ProcessGroup, global_rank: int) -> int:
    """The group's rank for a rank of the job."""
    return group.place_of("get_group_rank", global_rank)
