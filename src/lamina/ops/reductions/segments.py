"""Reductions of consecutive runs of elements."""

from __future__ import annotations

import math

from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.errors import ShapeError
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import contiguous
from lamina.ops.array.joining import cat
from lamina.ops.array.scattering import scatter_reduce
from lamina.ops.array.searching import bisected
from lamina.ops.array.views import existing_dim

# The scatter that makes each reduction, and the value that it starts from.
_SCATTERS = {
    "sum": ("sum", 0.0),
    "mean": ("sum", 0.0),
    "prod": ("prod", 1.0),
    "max": ("amax", -math.inf),
    "min": ("amin", math.inf),
}


def _offsets(lengths: Tensor, total: int, unsafe: bool) -> Tensor:
    offsets = cat([lengths.new_zeros(*lengths.shape[:-1], 1), lengths], -1).cumsum(-1)
    if unsafe:
        return offsets
    is_valid = (lengths >= 0).all() & (offsets[..., -1:] == total)
    return p.checked(offsets, is_valid, message=f"segment_reduce: lengths cannot be negative, and must sum to {total}")


@shortcut
def segment_reduce(
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    indices: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: float | None = None,
) -> Tensor:
    """The "sum", "mean", "prod", "max" or "min" of each run along `axis`, starting from `initial`.

    The runs have `lengths`, or lie between `offsets`, whose other dimensions are those of `data` before `axis`.
    """
    if indices is not None:
        raise NotImplementedError("segment_reduce: Lamina lacks indices, as PyTorch does; use scatter_reduce")
    if reduce not in _SCATTERS:
        raise RuntimeError(f"segment_reduce: reduce must be one of {tuple(_SCATTERS)}, not {reduce!r}")
    dtypes.require("segment_reduce", data.dtype, (dtypes.FLOATING,))
    shape = data._spec.shape
    size = shape[axis := existing_dim("segment_reduce", data, axis)]
    if offsets is None and lengths is not None:
        offsets = _offsets(lengths, size, unsafe)
    if offsets is None or offsets.ndim != axis + 1 or offsets.shape[:-1] != shape[:axis]:
        raise ShapeError(f"segment_reduce: expected lengths or offsets that line up with {shape} along {axis}")
    # What lies before the first offset or after the last goes to a spare run at that end.
    places = p.positions(shape=(size,), device=data.device).expand(shape[: axis + 1])
    trailing, count = (1,) * (data.ndim - axis - 1), offsets.shape[-1] - 1
    runs = bisected(offsets, places, right=True).reshape(*places.shape, *trailing).expand(shape)
    kind, identity = _SCATTERS[reduce]
    start = data.new_full(layout.replace_at(shape, axis, count + 2), identity if initial is None else initial)
    result = contiguous(scatter_reduce(start, axis, runs, data, kind).narrow(axis, 1, count))
    if reduce != "mean":
        return result
    counts = offsets.diff().reshape(*shape[:axis], count, *trailing)
    return result / (counts if initial is None else counts.clamp_min(1))
