"""Discrete Fourier transforms over `dims`. Each divides its sums by the signal's number of elements to a `power`."""

from __future__ import annotations

from lamina.core import dtypes, layout
from lamina.core.primitives.host import host_primitive
from lamina.core.primitives.views import Type
from lamina.core.spec import Spec


@host_primitive
def fft(x: Spec, *, dims: tuple[int, ...], is_inverse: bool, power: float) -> Type:
    return dtypes.complex_of(x.dtype), x.shape


@host_primitive
def rfft(x: Spec, *, dims: tuple[int, ...], power: float) -> Type:
    """The forward transform of real values, without the negative frequencies along the last of `dims`."""
    return dtypes.complex_of(x.dtype), layout.replace_at(x.shape, dims[-1], x.shape[dims[-1]] // 2 + 1)


@host_primitive
def irfft(x: Spec, *, dims: tuple[int, ...], length: int, power: float) -> Type:
    """The inverse transform to `length` real values along the last of `dims`, from `length // 2 + 1` frequencies."""
    return dtypes.real_of(x.dtype), layout.replace_at(x.shape, dims[-1], length)


LEAST_COVER = 1e-11


def uncovered(name: str) -> str:
    """The error of `checked_cover`, with a place for the point."""
    return f"{name}: every window is zero at point {{}}, so that is lost"


@host_primitive
def checked_cover(x: Spec, *, name: str) -> Type:
    """A copy of the squared windows' sum at each point of a signal. It raises where that is as good as zero."""
    return x.dtype, x.shape
