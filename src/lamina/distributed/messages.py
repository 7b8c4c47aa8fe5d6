"""Sending a tensor from one rank to another."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from typing import Any

from lamina.core.tensor import Tensor
from lamina.distributed.groups import ProcessGroup, Work, group_for
from lamina.distributed.job import job
from lamina.distributed.staging import packed, raw, unpack


def _absence(group: ProcessGroup, sender: int, receiver: int, other: int) -> Any:
    """Count a message, and give the test of whether the rank at its other end has left without it."""
    job().begun[channel := (group.number, sender, receiver)] += 1
    turn = job().begun[channel]

    def absent(departed: dict[int, Counter[Hashable]]) -> int | None:
        # A receiver that took messages from anyone has counted them under no sender.
        counts = departed.get(other)
        return other if counts is not None and counts[channel] + counts[group.number, None, other] < turn else None

    return absent


def isend(tensor: Tensor, dst: int, group: ProcessGroup | None = None, tag: int = 0) -> Work:
    """`send`, without waiting: gives a `Work` to wait for."""
    group = group_for(group)
    request = group.comm.Isend(raw(packed("send", [tensor])), group.place_of("send", dst), tag)
    return group.follow("send", request, _absence(group, job().world.rank, dst, dst), None)


def _receive(tensor: Tensor, src: int | None, group: ProcessGroup, tag: int, status: Any) -> Work:
    values, own = packed("recv", [tensor]), job().world.rank
    if src is None:
        job().begun[group.number, None, own] += 1
        source, others = job().mpi.ANY_SOURCE, set(group.ranks) - {own}
        absent = lambda departed: max(others) if others <= departed.keys() else None  # noqa: E731
    else:
        source, absent = group.place_of("recv", src), _absence(group, src, own, src)

    def finish() -> None:
        if status.count != values.nbytes:
            raise ValueError(f"recv: got {status.count} bytes for a tensor of {values.nbytes}")
        unpack(values, [tensor])

    return group.follow("recv", group.comm.Irecv(raw(values), source, tag), absent, finish, status)


def irecv(tensor: Tensor, src: int | None = None, group: ProcessGroup | None = None, tag: int = 0) -> Work:
    """`recv`, without waiting: the tensor is filled once the `Work` has been waited for."""
    return _receive(tensor, src, group_for(group), tag, job().mpi.Status())


def send(tensor: Tensor, dst: int, group: ProcessGroup | None = None, tag: int = 0) -> None:
    """Send a tensor to the rank `dst`, which takes it with a `recv` of the same `tag`."""
    isend(tensor, dst, group, tag).wait()


def recv(tensor: Tensor, src: int | None = None, group: ProcessGroup | None = None, tag: int = 0) -> int:
    """Fill a tensor from `src`, or from any rank, and return the rank that sent it."""
    group, status = group_for(group), job().mpi.Status()
    _receive(tensor, src, group, tag, status).wait()
    return group.ranks[status.source]
