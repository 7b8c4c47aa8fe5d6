"""Gaussian vectors, and their scatter matrices."""

from __future__ import annotations

import math
from typing import Any

from lamina.core.spec import Size
from lamina.core.tensor import Operand, Tensor
from lamina.distributions import constraints
from lamina.distributions.distribution import (
    SCALAR,
    Distribution,
    ExponentialFamily,
    Shape,
    checked,
    common_batch,
    only_one,
)
from lamina.distributions.gamma_family import Chi2
from lamina.distributions.location_scale import LOG_TWO_PI
from lamina.distributions.utils import lazy_property
from lamina.ops.array.creation import as_tensor, eye
from lamina.ops.array.ranges import arange
from lamina.ops.elementwise.arithmetic import where
from lamina.ops.linalg.factorizations import cholesky
from lamina.ops.linalg.solvers import slogdet, solve_triangular
from lamina.ops.special.gamma import mvlgamma

_MATRICES = {
    "covariance_matrix": constraints.positive_definite,
    "precision_matrix": constraints.positive_definite,
    "scale_tril": constraints.lower_cholesky,
}


def _identity(like: Tensor) -> Tensor:
    return eye(like.shape[-1], dtype=like.dtype, device=like.device)


def half_log_det(factor: Tensor) -> Tensor:
    """Of the matrix that has this Cholesky factor."""
    return factor.diagonal(0, -2, -1).log().sum(-1)


def _as_columns(vectors: Tensor, rank: int) -> tuple[Tensor, Size]:
    """Vectors as matrices with at most `rank` batch dimensions, and the shape of those that became the columns."""
    extra = vectors.shape[: max(0, vectors.ndim - 1 - rank)]
    return vectors.reshape(extra.numel(), *vectors.shape[len(extra) :]).movedim(0, -1), extra


def _batch_mv(matrix: Tensor, vectors: Tensor) -> Tensor:
    """One product for each matrix, however many vectors there are for it."""
    columns, extra = _as_columns(vectors, matrix.ndim - 2)
    result = (matrix @ columns).movedim(-1, 0)
    return result.reshape(extra + result.shape[1:])


def _batch_mahalanobis(factor: Tensor, vectors: Tensor) -> Tensor:
    """`x.T @ inverse(factor @ factor.T) @ x` for each vector, with one solve for each factor."""
    columns, extra = _as_columns(vectors, factor.ndim - 2)
    result = (solve_triangular(factor, columns, upper=False) ** 2).sum(-2).movedim(-1, 0)
    return result.reshape(extra + result.shape[1:])


class _WithCovariance(Distribution):
    """A distribution with a covariance matrix. Its Cholesky factor is kept without repeats along the batch."""

    _unbroadcasted_scale_tril: Any

    def _set_up(self, batch: Shape, event_dim: int, validate_args: bool | None, **matrices: Tensor | None) -> None:
        name, matrix = only_one(self, **matrices)
        if matrix.ndim < 2:
            raise ValueError(f"{type(self).__name__}: {name} needs two dimensions, got {tuple(matrix.shape)}")
        batch = common_batch(self, batch, matrix.shape[:-2])
        setattr(self, name, matrix.expand(batch + matrix.shape[-2:]))
        Distribution.__init__(self, batch, matrix.shape[-event_dim:], validate_args)
        if name == "precision_matrix":  # the factor of the reversed matrix, reversed, is upper triangular
            matrix = solve_triangular(cholesky(matrix.flip(-2, -1)).flip(-2, -1).mT, _identity(matrix), upper=False)
        self._unbroadcasted_scale_tril = cholesky(matrix) if name == "covariance_matrix" else matrix

    def _for_batch(self, matrix: Tensor) -> Tensor:
        return matrix.expand(self.batch_shape + matrix.shape[-2:])

    @lazy_property
    def scale_tril(self) -> Tensor:
        return self._for_batch(self._unbroadcasted_scale_tril)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        return self._for_batch(self._unbroadcasted_scale_tril @ self._unbroadcasted_scale_tril.mT)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        factor = self._unbroadcasted_scale_tril
        inverse = solve_triangular(factor, _identity(factor), upper=False)
        return self._for_batch(inverse.mT @ inverse)


class Gaussian(_WithCovariance):
    """What the two normal distributions of vectors share."""

    support = constraints.real_vector
    has_rsample = True
    mean = mode = property(lambda self: self.loc)
    loc: Tensor

    def _half_log_det(self) -> Tensor:
        """Of the covariance."""
        raise NotImplementedError

    def _mahalanobis(self, vectors: Tensor) -> Tensor:
        """`x.T @ precision_matrix @ x` for each vector."""
        raise NotImplementedError

    def log_prob(self, value: Tensor) -> Tensor:
        distance = self._mahalanobis(checked(self, value) - self.loc)
        return -(distance + self.event_shape[0] * LOG_TWO_PI) / 2 - self._half_log_det()

    def entropy(self) -> Tensor:
        return (self._half_log_det() + self.event_shape[0] * (1 + LOG_TWO_PI) / 2).expand(self.batch_shape)


class MultivariateNormal(Gaussian):
    """The Gaussian with mean `loc`, and a covariance that is given as itself, its inverse or its Cholesky factor."""

    arg_constraints: Any = {"loc": constraints.real_vector} | _MATRICES
    variance = property(lambda self: (self._unbroadcasted_scale_tril**2).sum(-1).expand(self._extended_shape()))
    _batched = ("loc", *_MATRICES)

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if loc.ndim < 1:
            raise ValueError("MultivariateNormal: loc needs at least one dimension")
        self.loc, matrices = loc, dict(zip(_MATRICES, (covariance_matrix, precision_matrix, scale_tril)))
        self._set_up(loc.shape[:-1], 1, validate_args, **matrices)
        self.loc = loc.expand(self._extended_shape())

    def rsample(self, sample_shape: Shape = SCALAR) -> Tensor:
        noise = self.loc.new_empty(self._extended_shape(sample_shape)).normal_()
        return self.loc + _batch_mv(self._unbroadcasted_scale_tril, noise)

    def _half_log_det(self) -> Tensor:
        return half_log_det(self._unbroadcasted_scale_tril)

    def _mahalanobis(self, vectors: Tensor) -> Tensor:
        return _batch_mahalanobis(self._unbroadcasted_scale_tril, vectors)


class LowRankMultivariateNormal(Gaussian):
    """The Gaussian with the covariance `cov_factor @ cov_factor.T + diag(cov_diag)`, which it need not form."""

    arg_constraints: Any = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }
    variance = property(lambda self: ((self._factor**2).sum(-1) + self._diagonal).expand(self._extended_shape()))
    _batched = ("loc", "cov_factor", "cov_diag")

    def __init__(self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None) -> None:
        event = loc.shape[-1:]
        if not event or cov_factor.shape[-2:-1] != event or cov_diag.shape[-1:] != event:
            shapes = ", ".join(str(tuple(x.shape)) for x in (loc, cov_factor, cov_diag))
            raise ValueError(
                f"LowRankMultivariateNormal: expected shapes (..., n), (..., n, r), (..., n), got {shapes}"
            )
        batch = common_batch(self, loc.shape[:-1], cov_factor.shape[:-2], cov_diag.shape[:-1])
        self.loc, self.cov_diag = loc.expand(batch + event), cov_diag.expand(batch + event)
        self.cov_factor = cov_factor.expand(batch + cov_factor.shape[-2:])
        super().__init__(batch, event, validate_args)
        # By Woodbury's identity, only a matrix as large as the rank has to be factored.
        self._factor, self._diagonal, self._weighted = cov_factor, cov_diag, cov_factor.mT / cov_diag.unsqueeze(-2)
        self._capacitance_tril = cholesky(self._weighted @ cov_factor + _identity(cov_factor))

    @lazy_property
    def _unbroadcasted_scale_tril(self) -> Tensor:
        root = self._diagonal.sqrt().unsqueeze(-1)
        scaled = self._factor / root
        return root * cholesky(scaled @ scaled.mT + _identity(self._diagonal))

    def rsample(self, sample_shape: Shape = SCALAR) -> Tensor:
        shape = self._extended_shape(sample_shape)
        shared, own = (self.loc.new_empty(x).normal_() for x in (shape[:-1] + self._factor.shape[-1:], shape))
        return self.loc + _batch_mv(self._factor, shared) + self._diagonal.sqrt() * own

    def _half_log_det(self) -> Tensor:
        return half_log_det(self._capacitance_tril) + self._diagonal.log().sum(-1) / 2

    def _mahalanobis(self, vectors: Tensor) -> Tensor:
        explained = _batch_mahalanobis(self._capacitance_tril, _batch_mv(self._weighted, vectors))
        return (vectors**2 / self._diagonal).sum(-1) - explained


class Wishart(_WithCovariance, ExponentialFamily):
    """The sum of `x @ x.T` over `df` draws of a `MultivariateNormal` with mean zero."""

    arg_constraints = property(lambda self: _MATRICES | {"df": constraints.greater_than(self.event_shape[-1] - 1)})
    support = constraints.positive_definite
    has_rsample = True
    mean = property(lambda self: self.df[..., None, None] * self.covariance_matrix)
    _mean_carrier_measure = 0
    _batched = ("df", *_MATRICES)

    def __init__(
        self,
        df: Operand,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        matrices = dict(zip(_MATRICES, (covariance_matrix, precision_matrix, scale_tril)))
        _, matrix = only_one(self, **matrices)
        self.df = as_tensor(df, dtype=matrix.dtype, device=matrix.device)
        self._set_up(self.df.shape, 2, validate_args, **matrices)
        self.df = self.df.expand(self.batch_shape)

    @property
    def mode(self) -> Tensor:
        excess = self.df - self.event_shape[0] - 1
        return where(excess > 0, excess, math.nan)[..., None, None] * self.covariance_matrix

    @property
    def variance(self) -> Tensor:
        diagonal = self.covariance_matrix.diagonal(0, -2, -1)
        return self.df[..., None, None] * (self.covariance_matrix**2 + diagonal[..., None] * diagonal[..., None, :])

    def _df_by_row(self) -> Tensor:
        return self.df.unsqueeze(-1) - arange(self.event_shape[0], dtype=self.df.dtype, device=self.df.device)

    def rsample(self, sample_shape: Shape = SCALAR) -> Tensor:
        """By Bartlett's decomposition. With few degrees of freedom, a draw may be singular within rounding."""
        diagonal = Chi2(self._df_by_row(), validate_args=False).rsample(sample_shape).sqrt()
        below = diagonal.new_empty(self._extended_shape(sample_shape)).normal_().tril(-1)
        factor = self._unbroadcasted_scale_tril @ (below + diagonal.diag_embed())
        return factor @ factor.mT

    def _log_width(self) -> Tensor:
        n = self.event_shape[0]
        return self.df * (half_log_det(self._unbroadcasted_scale_tril) + n * math.log(2) / 2) + mvlgamma(self.df / 2, n)

    def log_prob(self, value: Tensor) -> Tensor:
        trace = (self.precision_matrix * checked(self, value)).sum((-2, -1))
        return ((self.df - self.event_shape[0] - 1) * slogdet(value)[1] - trace) / 2 - self._log_width()

    def entropy(self) -> Tensor:
        n, log_det = self.event_shape[0], 2 * half_log_det(self._unbroadcasted_scale_tril)
        mean_log_det = (self._df_by_row() / 2).digamma().sum(-1) + n * math.log(2) + log_det
        return self._log_width() + (self.df * n - (self.df - n - 1) * mean_log_det) / 2

    @property
    def _natural_params(self) -> tuple[Tensor, Tensor]:
        return -self.precision_matrix / 2, (self.df - self.event_shape[0] - 1) / 2

    def _log_normalizer(self, x: Tensor, y: Tensor) -> Tensor:
        n = self.event_shape[0]
        return mvlgamma(y + (n + 1) / 2, n) - (y + (n + 1) / 2) * slogdet(-x)[1]
