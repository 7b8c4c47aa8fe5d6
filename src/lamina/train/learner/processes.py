"""The processes that train together. The Learner is written for several, and alone is a team of one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from lamina.distributed import groups, launch
from lamina.distributed.gradients import copy_from_first, in_buckets
from lamina.distributed.job import job
from lamina.distributed.objects import gathered, shared
from lamina.nn.module import Module
from lamina.nn.parallel import DistributedDataParallel
from lamina.ops.random.generators import initial_seed, manual_seed
from lamina.train.checkpoints.progress import statistics_of
from lamina.train.learner.sharding import share_of

T = TypeVar("T")

_BUCKET_BYTES = 1 << 25


class Team:
    rank, size = 0, 1
    seed = 0  # of the order in which samples are dealt out

    def join(self, model: Module, is_new: bool) -> Callable[[], None]:
        """Get ready to train a model. Gives what averages the team's gradients."""
        return lambda: None

    def shard(self, loader: Any, is_training: bool) -> Any:
        """This process's share of the batches."""
        return loader

    def even_out(self, batches: list[Any]) -> list[tuple[Any, bool]]:
        """A step's batches, each with whether it counts. All processes get equally many, so that they stay in step."""
        return [(batch, True) for batch in batches]

    def share_buffers(self, model: Module) -> None:
        """Give every process the first one's running statistics."""

    def add_up(self, *numbers: float) -> tuple[float, ...]:
        return numbers

    def gather(self, value: T) -> list[T]:
        return [value]

    def lead(self, action: Callable[[], T]) -> T:
        """Have the first process act. All get its result, or its exception."""
        return action()


class Ranks(Team):
    """The default process group."""

    def __init__(self) -> None:
        self.group = groups.group_for(None)
        self.rank, self.size = self.group.rank(), self.group.size()
        self.seed = self.lead(initial_seed)

    def join(self, model: Module, is_new: bool) -> Callable[[], None]:
        if is_new and self.lead(initial_seed) == initial_seed() and self.rank:  # or all would drop the same units out
            manual_seed((initial_seed() + self.rank) % 2**64)
        return DistributedDataParallel(model, broadcast_buffers=is_new).average_gradients

    def shard(self, loader: Any, is_training: bool) -> Any:
        return share_of(loader, self, is_training)

    def even_out(self, batches: list[Any]) -> list[tuple[Any, bool]]:
        counts = self.add_up(*[len(batches) * (rank == self.rank) for rank in range(self.size)])
        spare = batches[:1]
        if max(counts) and not min(counts):
            spare = shared("Learner", spare, counts.index(max(counts)), self.group)
        return super().even_out(batches) + [(batch, False) for batch in spare * (int(max(counts)) - len(batches))]

    def share_buffers(self, model: Module) -> None:
        for bucket in in_buckets(list(statistics_of(model).values()), _BUCKET_BYTES):
            copy_from_first(bucket, self.group)

    def add_up(self, *numbers: float) -> tuple[float, ...]:
        values = np.array(numbers, np.float64)
        self.group.start("Learner", self.group.comm.Iallreduce(job().mpi.IN_PLACE, values)).wait()
        return tuple(values.tolist())

    def gather(self, value: T) -> list[T]:
        return gathered("Learner", value, self.group)

    def lead(self, action: Callable[[], T]) -> T:
        result: Any = None
        error = None
        if self.rank == 0:
            try:
                result = action()
            except Exception as failure:
                error = failure
        result, copy = shared("Learner", (result, error), 0, self.group)
        if copy is not None:
            raise error or copy
        return result


def present_team() -> Team:
    """Several, if a launcher started several. It raises if they cannot be joined."""
    if launch.job_size() > 1 and not groups.is_initialized():
        groups.init_process_group("mpi")
    return Ranks() if groups.is_initialized() and groups.get_world_size() > 1 else Team()
