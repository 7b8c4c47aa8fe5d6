"""Transforms of vectors and matrices."""

from __future__ import annotations

from lamina.core.dtypes import finfo
from lamina.core.spec import Size
from lamina.core.tensor import Tensor
from lamina.distributions import constraints
from lamina.distributions.distribution import Shape
from lamina.distributions.transforms.base import Transform
from lamina.distributions.transforms.elementwise import TanhTransform, inside_unit_interval
from lamina.distributions.utils import triangle_side, tril_matrix_to_vec, vec_to_tril_matrix
from lamina.ops.array.creation import eye
from lamina.ops.array.ranges import arange
from lamina.ops.linalg.factorizations import cholesky
from lamina.ops.nn.activations import log_sigmoid
from lamina.ops.nn.padding import pad


def _last_size(transform: Transform, shape: Shape) -> int:
    if not shape:
        raise ValueError(f"{transform}: expected at least one dimension")
    return shape[-1]


class ReshapeTransform(Transform):
    """Gives events of `in_shape` the shape `out_shape`."""

    bijective, _defined_by = True, ("in_shape", "out_shape")
    domain = property(lambda self: constraints.independent(constraints.real, len(self.in_shape)))
    codomain = property(lambda self: constraints.independent(constraints.real, len(self.out_shape)))

    def __init__(self, in_shape: Shape, out_shape: Shape, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.in_shape, self.out_shape = Size(in_shape), Size(out_shape)
        if self.in_shape.numel() != self.out_shape.numel():
            raise ValueError(f"ReshapeTransform: {tuple(in_shape)} and {tuple(out_shape)} hold different numbers")

    def _batch_of(self, shape: Shape, event: Size) -> Size:
        cut = max(0, len(shape) - len(event))
        if tuple(shape[cut:]) != event:
            raise ValueError(f"ReshapeTransform: expected a shape that ends with {tuple(event)}, got {tuple(shape)}")
        return Size(shape[:cut])

    def forward_shape(self, shape: Shape) -> Shape:
        return self._batch_of(shape, self.in_shape) + self.out_shape

    def inverse_shape(self, shape: Shape) -> Shape:
        return self._batch_of(shape, self.out_shape) + self.in_shape

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(self._batch_of(x.shape, self.in_shape))


class SoftmaxTransform(Transform):
    """`softmax(x, -1)`, which is not a bijection."""

    domain, codomain, _defined_by = constraints.real_vector, constraints.simplex, ()

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


def _log_pieces_left(x: Tensor) -> Tensor:
    return arange(x.shape[-1], 0, -1, dtype=x.dtype, device=x.device).log()


class StickBreakingTransform(Transform):
    """From `n` numbers to `n + 1` that sum to 1. Each breaks a share off what is left, and zeros give equal pieces."""

    domain, codomain, bijective, _defined_by = constraints.real_vector, constraints.simplex, True, ()

    def _call(self, x: Tensor) -> Tensor:
        shares = inside_unit_interval((x - _log_pieces_left(x)).sigmoid())
        return pad(shares, (0, 1), value=1) * pad((1 - shares).cumprod(-1), (1, 0), value=1)

    def _inverse(self, y: Tensor) -> Tensor:
        pieces = y[..., :-1]
        return pieces.log() - (1 - pieces.cumsum(-1)).clamp(finfo(y.dtype).tiny).log() + _log_pieces_left(pieces)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (log_sigmoid(_log_pieces_left(x) - x) + y[..., :-1].log()).sum(-1)

    def forward_shape(self, shape: Shape) -> Shape:
        return Size((*shape[:-1], _last_size(self, shape) + 1))

    def inverse_shape(self, shape: Shape) -> Shape:
        return Size((*shape[:-1], _last_size(self, shape) - 1))


class LowerCholeskyTransform(Transform):
    """The lower triangle of a matrix, with `exp` of its diagonal."""

    domain, codomain, _defined_by = constraints.independent(constraints.real, 2), constraints.lower_cholesky, ()

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + x.diagonal(0, -2, -1).exp().diag_embed()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + y.diagonal(0, -2, -1).log().diag_embed()


class PositiveDefiniteTransform(Transform):
    """`L @ L.T`, where `L` is what `LowerCholeskyTransform` gives."""

    domain, codomain, _defined_by = constraints.independent(constraints.real, 2), constraints.positive_definite, ()

    def _call(self, x: Tensor) -> Tensor:
        factor = LowerCholeskyTransform()(x)
        return factor @ factor.mT

    def _inverse(self, y: Tensor) -> Tensor:
        return LowerCholeskyTransform().inv(cholesky(y))


def _squares_left(y: Tensor) -> Tensor:
    """Below the diagonal: how much of its row's unit length is left before each element."""
    return tril_matrix_to_vec(pad(1 - (y * y).cumsum(-1)[..., :-1], (1, 0), value=1), -1)


class CorrCholeskyTransform(Transform):
    """From `n * (n - 1) / 2` numbers to the Cholesky factor of a correlation matrix. `tanh` of each is the share that
    its element takes of what is left of the row's unit length.
    """

    domain, codomain, bijective, _defined_by = constraints.real_vector, constraints.corr_cholesky, True, ()

    def _call(self, x: Tensor) -> Tensor:
        limit = 1 - finfo(x.dtype).eps
        shares = vec_to_tril_matrix(x.tanh().clamp(-limit, limit), -1)
        left = pad((1 - shares * shares).sqrt().cumprod(-1)[..., :-1], (1, 0), value=1)
        return (shares + eye(shares.shape[-1], dtype=x.dtype, device=x.device)) * left

    def _inverse(self, y: Tensor) -> Tensor:
        return (tril_matrix_to_vec(y, -1) / _squares_left(y).sqrt()).atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (_squares_left(y).log() / 2 + TanhTransform().log_abs_det_jacobian(x, y)).sum(-1)

    def forward_shape(self, shape: Shape) -> Shape:
        n = triangle_side("CorrCholeskyTransform", _last_size(self, shape), -1)
        return Size((*shape[:-1], n, n))

    def inverse_shape(self, shape: Shape) -> Shape:
        if len(shape) < 2 or shape[-2] != shape[-1]:
            raise ValueError(f"CorrCholeskyTransform: expected square matrices, got {tuple(shape)}")
        return Size((*shape[:-2], shape[-1] * (shape[-1] - 1) // 2))
