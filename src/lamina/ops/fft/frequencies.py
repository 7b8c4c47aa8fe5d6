"""Which frequency each element of a spectrum stands for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import SupportsFloat

from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.dispatch import deliver
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import ShapeError
from lamina.core.tensor import Tensor
from lamina.ops.array.arranging import roll
from lamina.ops.array.conversion import converted
from lamina.ops.array.creation import DeviceLike, dtype_or, positions_in, shaped, tracked
from lamina.ops.array.views import existing_dim
from lamina.ops.fft.transforms import require_tensor
from lamina.ops.placement import placed
from lamina.ops.registry import with_numpy_names
from lamina.transforms.staging.fused import fused


@fused(widen=False)
def _cycles(like: Tensor, duration: float, is_half: bool) -> Tensor:
    index, n = positions_in(like), like.shape[0]
    signed = index if is_half else p.where(index * 2 < n, index, index - n)
    return converted(converted(signed, dtypes.float64) / duration, like.dtype)


def _frequencies(name: str, n: int, d: float, dtype: DType | None, device: DeviceLike, out: Tensor | None) -> Tensor:
    if (n := layout.as_size(n)) < 0:
        raise ShapeError(f"{name}: a signal cannot have {n} points")
    if not isinstance(d, SupportsFloat):
        raise TypeError(f"{name}: d must be a real number, not {d!r}")
    if out is not None:
        require_tensor(name, "out", out)
        dtype, device = dtype or out.dtype, device or out.device
    dtypes.require(name, dtype := dtype_or(name, dtype), (dtypes.FLOATING,))
    is_half = name == "rfftfreq"
    result = _cycles(shaped((n // 2 + 1 if is_half else n,), dtype, device), n * float(d), is_half)
    return result if out is None else deliver(name, result, out, may_resize=True)


@shortcut
@placed
def fftfreq(
    n: int,
    d: float = 1.0,
    *,
    out: Tensor | None = None,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """The frequencies of `fft`'s result for `n` samples that lie `d` apart: zero, the positive ones, the negative."""
    return tracked(_frequencies("fftfreq", n, d, dtype, device, out), requires_grad)


@shortcut
@placed
def rfftfreq(
    n: int,
    d: float = 1.0,
    *,
    out: Tensor | None = None,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """The `n // 2 + 1` frequencies of `rfft`'s result for `n` samples that lie `d` apart."""
    return tracked(_frequencies("rfftfreq", n, d, dtype, device, out), requires_grad)


def _shifted(name: str, input: Tensor, dim: int | Sequence[int] | None, direction: int) -> Tensor:
    require_tensor(name, "input", input)
    dims = [existing_dim(name, input, each) for each in (range(input.ndim) if dim is None else layout.as_shape([dim]))]
    if not dims:
        raise ShapeError(f"{name} of {input._spec.shape}: there must be a dimension to shift")
    return roll(input, [direction * (input._spec.shape[each] // 2) for each in dims], dims)


@shortcut
@with_numpy_names
def fftshift(input: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    """Put a spectrum in rising order of frequency, with zero in the middle, along `dim` or every dimension."""
    return _shifted("fftshift", input, dim, 1)


@shortcut
@with_numpy_names
def ifftshift(input: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    """Undo `fftshift`."""
    return _shifted("ifftshift", input, dim, -1)
