"""Statistics that come in pairs or pass over NaN, and covariances."""

from __future__ import annotations

from typing import NamedTuple

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.dtypes import COMPLEX, FLOATING
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.tensor import Tensor
from lamina.ops.checks import holds
from lamina.ops.elementwise.unary import conjugate
from lamina.ops.reductions.basic import Dims, amax, amin, axes_of, mean, std, var
from lamina.ops.registry import op
from lamina.transforms.staging.fused import fused


class MinAndMax(NamedTuple):
    min: Tensor
    max: Tensor


@fused(widen=False)
def _extremes(input: Tensor, axes: tuple[int, ...], keepdim: bool) -> tuple[Tensor, Tensor]:
    return amin(input, axes, keepdim), amax(input, axes, keepdim)


@op
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> MinAndMax:
    """The smallest and the largest element."""
    return MinAndMax(*_extremes(input, axes_of("aminmax", input, dim), bool(keepdim)))


@op(is_method=False)
def var_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`var` and `mean`."""
    spread = var(input, dim, unbiased, keepdim, correction=correction)
    return spread, mean(input, None if isinstance(dim, bool) else dim, keepdim)


@op(is_method=False)
def std_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`std` and `mean`."""
    spread = std(input, dim, unbiased, keepdim, correction=correction)
    return spread, mean(input, None if isinstance(dim, bool) else dim, keepdim)


def _check_weights(name: str, weights: Tensor | None, count: int, category: int) -> None:
    if weights is None:
        return
    dtypes.require(f"cov's {name}", weights.dtype, (category,))
    if weights.ndim > 1 or weights.numel() != count:
        raise ShapeError(f"cov: expected {name} for each of {count} observations, got shape {weights._spec.shape}")
    if not holds(weights >= 0):
        raise RuntimeError(f"cov: {name} must not be negative")


def _as_rows(name: str, input: Tensor) -> Tensor:
    if input.ndim > 2:
        raise ShapeError(f"{name}: expected at most two dimensions, got shape {input._spec.shape}")
    if input.dtype is dtypes.bool:
        raise DTypeError(f"{name}: expected numbers, got {input.dtype}")
    return input if input.ndim == 2 else input.reshape(1, input.numel())


@op(out=False)
def cov(
    input: Tensor, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    """The covariances of the rows. `fweights` says how often each column was seen, `aweights` how much it matters."""
    rows = _as_rows("cov", input)
    count = rows.shape[1]
    _check_weights("fweights", fweights, count, dtypes.INTEGER)
    _check_weights("aweights", aweights, count, dtypes.FLOATING)
    weights = aweights if fweights is None else fweights if aweights is None else fweights * aweights
    if weights is None:
        centered = rows - rows.sum(1, keepdim=True) / count
        return (centered @ conjugate(centered).T / max(count - correction, 0)).squeeze()
    total = weights.sum()
    if count and not holds(total != 0):
        raise RuntimeError("cov: the weights sum to zero")
    centered = rows - (rows * weights).sum(1, keepdim=True) / total
    freedom = total - correction * (1 if aweights is None else (weights * aweights).sum() / total)
    return (centered @ conjugate(centered * weights).T / freedom.clamp(min=0)).squeeze()


@op(out=False)
def corrcoef(input: Tensor) -> Tensor:
    """Pearson's correlation coefficients of the rows."""
    covariances = cov(_as_rows("corrcoef", input))
    if not covariances.ndim:
        return covariances / covariances
    deviations = covariances.diagonal().real.sqrt()
    found = covariances / deviations[:, None] / deviations
    # Rounding may carry a coefficient just past 1.
    return p.complex(found.real.clamp(-1, 1), found.imag.clamp(-1, 1)) if found.is_complex() else found.clamp(-1, 1)


@fused(widen=False)
def _without_nan(input: Tensor) -> Tensor:
    return p.where(input != input, False, input)


@fused(widen=False)
def _nansum(input: Tensor, axes: tuple[int, ...], keepdim: bool, dtype: DType | None) -> Tensor:
    return _without_nan(input).sum(axes, keepdim, dtype=dtype)


@op
def nansum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The sum of the elements that are not NaN."""
    return _nansum(input, axes_of("nansum", input, dim), bool(keepdim), dtype and dtypes.checked("nansum", dtype))


@op
def nanmean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The average of the elements that are not NaN."""
    dtypes.require("nanmean", input.dtype, (FLOATING, COMPLEX))
    return nansum(input, dim, keepdim, dtype=dtype) / (input == input).sum(dim, keepdim)
