"""The names for annotations in `torch.types` and `torch.jit.annotations`."""

import os
from collections.abc import Sequence
from typing import IO, Any, Dict, List, Optional, Tuple, Union  # noqa: UP035

from lamina.core.device import device
from lamina.core.dtypes import dtype
from lamina.core.spec import Size
from lamina.core.tensor import Tensor


class _Broadcasting:
    """`BroadcastingList2[int]` is an int or a list of them."""

    def __class_getitem__(cls, item: type) -> Any:
        return item | list[item]  # type: ignore[valid-type]


BroadcastingList1 = BroadcastingList2 = BroadcastingList3 = _Broadcasting
Number = int | float | bool
Device = device | str | int | None
FileLike = str | os.PathLike | IO[bytes]
_size = Size | Sequence[int]
_device, _dtype, _int, _float, _bool = device, dtype, int, float, bool

__all__ = [
    "Any",
    "BroadcastingList1",
    "BroadcastingList2",
    "BroadcastingList3",
    "Device",
    "Dict",
    "FileLike",
    "List",
    "Number",
    "Optional",
    "Tensor",
    "Tuple",
    "Union",
    "_bool",
    "_device",
    "_dtype",
    "_float",
    "_int",
    "_size",
]
