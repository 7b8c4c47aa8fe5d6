"""The processes that train together. The Learner is written for several, and alone is a process group of one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from lamina.core.tensor import Tensor
from lamina.distributed import groups, launch
from lamina.distributed.gradients import copy_from_first, in_buckets
from lamina.distributed.job import job
from lamina.distributed.objects import gathered, shared
from lamina.nn.module import Module
from lamina.nn.parallel import DistributedDataParallel
from lamina.ops.random.generators import initial_seed, manual_seed

T = TypeVar("T")

_BUCKET_BYTES = 1 << 25


class TrainingGroup:
    """A process by itself, for which the collectives do nothing."""

    rank, size = 0, 1
    seed = 0  # of the order in which samples are sharded

    def prepare(self, model: Module, is_new: bool) -> Callable[[], None]:
        """Get ready to train a model. Gives what averages the processes' gradients."""
        return lambda: None

    def pad_batches(self, batches: list[Any]) -> list[tuple[Any, bool]]:
        """A step's batches, each with whether it counts. All processes get equally many, so that they stay in step."""
        return [(batch, True) for batch in batches]

    def broadcast_buffers(self, buffers: list[Tensor]) -> None:
        """Give every process the first one's running statistics."""

    def all_reduce(self, *numbers: float) -> tuple[float, ...]:
        return numbers

    def all_gather(self, value: T) -> list[T]:
        return [value]

    def on_rank_zero(self, action: Callable[[], T]) -> T:
        """Have the first process act. All get its result, or its exception."""
        return action()


class DistributedGroup(TrainingGroup):
    """The default process group of `lamina.distributed`."""

    def __init__(self) -> None:
        self.world = groups.group_for(None)
        self.rank, self.size = self.world.rank(), self.world.size()
        self.seed = self.on_rank_zero(initial_seed)

    def prepare(self, model: Module, is_new: bool) -> Callable[[], None]:
        if is_new and self.on_rank_zero(initial_seed) == initial_seed() and self.rank:
            manual_seed((initial_seed() + self.rank) % 2**64)  # or all would drop the same units out
        return DistributedDataParallel(model, broadcast_buffers=is_new).average_gradients

    def pad_batches(self, batches: list[Any]) -> list[tuple[Any, bool]]:
        counts = self.all_reduce(*[len(batches) * (rank == self.rank) for rank in range(self.size)])
        spare = batches[:1]
        if max(counts) and not min(counts):
            spare = shared("Learner", spare, counts.index(max(counts)), self.world)
        return super().pad_batches(batches) + [(batch, False) for batch in spare * (int(max(counts)) - len(batches))]

    def broadcast_buffers(self, buffers: list[Tensor]) -> None:
        for bucket in in_buckets(buffers, _BUCKET_BYTES):
            copy_from_first(bucket, self.world)

    def all_reduce(self, *numbers: float) -> tuple[float, ...]:
        values = np.array(numbers, np.float64)
        self.world.start("Learner", self.world.comm.Iallreduce(job().mpi.IN_PLACE, values)).wait()
        return tuple(values.tolist())

    def all_gather(self, value: T) -> list[T]:
        return gathered("Learner", value, self.world)

    def on_rank_zero(self, action: Callable[[], T]) -> T:
        result: Any = None
        error = None
        if self.rank == 0:
            try:
                result = action()
            except Exception as failure:
                error = failure
        result, copy = shared("Learner", (result, error), 0, self.world)
        if copy is not None:
            raise error or copy
        return result


def current_process_group() -> TrainingGroup:
    """Several, if a launcher started several. It raises if they cannot be joined."""
    if launch.job_size() > 1 and not groups.is_initialized():
        groups.init_process_group("mpi")
    return DistributedGroup() if groups.is_initialized() and groups.get_world_size() > 1 else TrainingGroup()
