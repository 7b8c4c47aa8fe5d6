"""Collectives on any Python objects. They travel as pickles, so the ranks must trust each other."""

from __future__ import annotations

import pickle
from typing import Any

import numpy as np

from lamina.distributed.groups import ProcessGroup, group_for


def gathered(name: str, value: Any, group: ProcessGroup) -> list[Any]:
    """Every rank's value."""
    own, sizes = pickle.dumps(value), np.empty(group.size(), np.int64)
    group.start(name, group.comm.Iallgather(np.array([len(own)], np.int64), sizes)).wait()
    joined = np.empty(sizes.sum(), np.uint8)
    group.start(name, group.comm.Iallgatherv(own, [joined, sizes])).wait()
    return [pickle.loads(part.data) for part in np.split(joined, np.cumsum(sizes)[:-1])]


def shared(name: str, value: Any, src: int, group: ProcessGroup) -> Any:
    """The value that `src` has."""
    root = group.place_of(name, src)
    return gathered(name, value if group.rank() == root else None, group)[root]


def all_gather_object(object_list: list[Any], obj: Any, group: ProcessGroup | None = None) -> None:
    """Fill a list with every rank's object."""
    if (group := group_for(group)).is_member:
        object_list[:] = gathered("all_gather_object", obj, group)


def gather_object(
    obj: Any, object_gather_list: list[Any] | None = None, dst: int = 0, group: ProcessGroup | None = None
) -> None:
    """`all_gather_object`, with the result on `dst` alone."""
    if (group := group_for(group)).is_member:
        objects = gathered("gather_object", obj, group)
        if group.rank() == group.place_of("gather_object", dst):
            if object_gather_list is None:
                raise ValueError(f"gather_object: rank {dst} must give a list to fill")
            object_gather_list[:] = objects


def broadcast_object_list(
    object_list: list[Any], src: int = 0, group: ProcessGroup | None = None, device: Any = None
) -> None:
    """Give every rank's list the objects of `src`'s."""
    if (group := group_for(group)).is_member:
        object_list[:] = shared("broadcast_object_list", object_list, src, group)


def scatter_object_list(
    scatter_object_output_list: list[Any],
    scatter_object_input_list: list[Any] | None = None,
    src: int = 0,
    group: ProcessGroup | None = None,
) -> None:
    """Put each rank's object from `src`'s list first in its own."""
    if (group := group_for(group)).is_member:
        objects = shared("scatter_object_list", scatter_object_input_list, src, group)
        scatter_object_output_list[0] = objects[group.rank()]
