"""PyTorch's names for how elements lie in memory."""

from __future__ import annotations

from lamina.core.errors import ShapeError


class _Named:
    """One of a few constants, which is printed and pickled by its name."""

    def __init__(self, name: str) -> None:
        self.name, self.__module__ = name, "lamina"

    def __repr__(self) -> str:
        return f"lamina.{self.name}"

    def __reduce__(self) -> str:
        return self.name


class layout(_Named):
    """How a tensor is stored. Every tensor is `strided`; the sparse layouts exist only to be compared with."""


class memory_format(_Named):
    """An order of dimensions in memory. It decides strides, and never values."""


strided = layout("strided")
sparse_coo, sparse_csr, sparse_csc = layout("sparse_coo"), layout("sparse_csr"), layout("sparse_csc")
sparse_bsr, sparse_bsc = layout("sparse_bsr"), layout("sparse_bsc")

contiguous_format, preserve_format = memory_format("contiguous_format"), memory_format("preserve_format")
channels_last, channels_last_3d = memory_format("channels_last"), memory_format("channels_last_3d")

# The only rank that each of these formats has.
RANKS = {channels_last: 4, channels_last_3d: 5}


def require_strided(name: str, given: layout | None) -> None:
    if given is None or given is strided:
        return
    if not isinstance(given, layout):
        raise TypeError(f"{name}: layout must be a lamina.layout, not {given!r}")
    raise NotImplementedError(f"{name}: Lamina lacks sparse tensors, and so the layout {given}")


def dimension_order(name: str, format: memory_format, rank: int) -> tuple[int, ...]:
    """A format's dimensions, from outermost to innermost."""
    if not isinstance(format, memory_format):
        raise TypeError(f"{name}: memory_format must be a lamina.memory_format, not {format!r}")
    if format is preserve_format:
        raise RuntimeError(f"{name}: there is no memory order here for {format} to preserve")
    if RANKS.get(format, rank) != rank:
        raise ShapeError(f"{name}: {format} needs a tensor of rank {RANKS[format]}, not {rank}")
    return tuple(range(rank)) if format is contiguous_format else (0, *range(2, rank), 1)


def suggested(shape: tuple[int, ...], strides: tuple[int, ...]) -> memory_format:
    """The format that PyTorch gives the result of an op on images: channels last if the strides rise in that order."""
    format = {4: channels_last, 5: channels_last_3d}.get(len(strides))
    if format is None or 0 in shape or not strides[1]:
        return contiguous_format
    reach = 0
    for dim in reversed(dimension_order("suggested", format, len(shape))):
        # If each image is one element, the strides say nothing.
        if strides[dim] < reach or (dim == 0 and reach == strides[1]):
            return contiguous_format
        reach = strides[dim] * shape[dim]
    return format
