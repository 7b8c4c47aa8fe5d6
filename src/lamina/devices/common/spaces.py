"""Index spaces: the dimensions that a kernel walks, with each operand's strides along them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lamina.core import layout
from lamina.core.graphs.schedule import Place
from lamina.core.layout import Shape


class Dim(NamedTuple):
    """One dimension of an index space, with each operand's stride along it."""

    size: int
    strides: tuple[int, ...]


def coalesce(dims: Sequence[Dim]) -> list[Dim]:
    """The same walk in fewer dimensions. They go from outermost to innermost."""
    merged: list[Dim] = []
    for dim in dims:
        size, strides = dim
        if size == 1:
            continue
        if merged and merged[-1][1] == tuple([size * stride for stride in strides]):
            dim = Dim(merged.pop()[0] * size, strides)
        merged.append(dim)
    return merged


def count(dims: Sequence[Dim]) -> int:
    total = 1
    for size, _ in dims:
        total *= size
    return total


def dims_of(places: Sequence[Place], shape: Shape) -> list[Dim]:
    """The dimensions of an index space that the places broadcast to."""
    rank = len(shape)
    strides = []
    for _, _, spec, _ in places if rank else ():
        is_whole = spec.shape == shape and 1 not in shape
        strides.append(
            spec.strides if is_whole else layout.broadcast_strides(spec.shape[-rank:], spec.strides[-rank:], rank)
        )
    return list(map(Dim._make, zip(shape, zip(*strides))))


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return -(-a // multiple) * multiple
