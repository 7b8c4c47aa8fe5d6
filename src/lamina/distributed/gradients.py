"""What data-parallel training exchanges: weights and gradients in buckets, and sums that have gradients."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lamina.autodiff.custom_function.function import Function
from lamina.autodiff.grad_mode import no_grad
from lamina.core import dtypes
from lamina.core.memory import numpy_views
from lamina.core.tensor import Tensor
from lamina.distributed.collectives import all_reduce
from lamina.distributed.groups import ProcessGroup
from lamina.distributed.job import job
from lamina.distributed.staging import packed, raw, unpack
from lamina.ops.array.creation import zeros
from lamina.ops.array.joining import cat


def in_buckets(tensors: Sequence[Tensor], most_bytes: float) -> Iterator[list[Tensor]]:
    """Runs of tensors of one dtype and device, each run as large as the limit lets it be."""
    for kind in dict.fromkeys((x.dtype, x.device) for x in tensors):
        bucket, size = list[Tensor](), 0
        for x in (x for x in tensors if (x.dtype, x.device) == kind):
            if bucket and size + x.nbytes > most_bytes:
                yield bucket
                bucket, size = [], 0
            bucket.append(x)
            size += x.nbytes
        yield bucket


def copy_from_first(bucket: list[Tensor], group: ProcessGroup) -> None:
    """Give tensors of one dtype the values that the group's first rank has."""
    values = packed("DistributedDataParallel", bucket)
    group.start("DistributedDataParallel", group.comm.Ibcast(raw(values), 0)).wait()
    if group.rank():
        unpack(values, bucket)


def _flattened(bucket: list[Tensor], ranks: int) -> Tensor:
    """A bucket's gradients over the number of ranks, end to end on the host, and a mark for each one's presence."""
    first = bucket[0]
    parts = [first.new_zeros(x.numel()) if x.grad is None else x.grad.reshape(-1) for x in bucket]
    flat = cat([*parts, zeros(len(bucket), dtype=first.dtype, device=first.device)])
    flat = flat.to(dtypes.promote_types(first.dtype, dtypes.float32)) / ranks
    return flat.cpu() if first.device.is_accelerator else flat


@no_grad()
def average_gradients(buckets: list[list[Tensor]], group: ProcessGroup) -> None:
    """Replace each `.grad` with its mean over the ranks. It stays None only if no rank has one.

    Under `compile`, filling the buckets is the end of the backward program, and the update reads them where they lie.
    """
    flats, works = [_flattened(bucket, group.size()) for bucket in buckets], []
    for bucket, flat in zip(buckets, flats):
        values = numpy_views.as_array(flat)
        values[-len(bucket) :] = [x.grad is not None for x in bucket]
        works.append(group.start("DistributedDataParallel", group.comm.Iallreduce(job().mpi.IN_PLACE, values)))
    for bucket, flat, work in zip(buckets, flats, works):
        work.wait()
        flat._storage.writes += 1
        are_present = np.nonzero(numpy_views.as_array(flat)[-len(bucket) :])[0]
        parts = flat.to(bucket[0].device, bucket[0].dtype).split([*(x.numel() for x in bucket), len(bucket)])
        for number in are_present:
            bucket[number].grad = parts[number].view(bucket[number].shape)


class SumOverRanks(Function):
    """`all_reduce` as a function. Every rank's loss depends on the sum, so the gradient is a sum as well."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, group: ProcessGroup) -> Tensor:
        ctx.group, total = group, input.clone()
        all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return SumOverRanks.apply(gradient, ctx.group), None
