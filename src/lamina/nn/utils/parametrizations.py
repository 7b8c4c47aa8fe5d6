"""Ready-made parametrizations. State dicts and `repr` show their classes' private names, which are PyTorch's."""

from __future__ import annotations

from functools import partial
from typing import Any

from lamina.autodiff.grad_mode import no_grad
from lamina.core import dtypes
from lamina.core.tensor import Tensor
from lamina.nn import functional as F
from lamina.nn.module import M, Module
from lamina.nn.utils.parametrize import register_parametrization
from lamina.nn.utils.spectral_norm import (
    as_matrix,
    check_iterations,
    iterate_power,
    output_dim,
    random_directions,
    singular_value,
)
from lamina.nn.utils.weight_norm import norm_except_dim, rescaled
from lamina.ops.array.creation import eye
from lamina.ops.array.joining import cat
from lamina.ops.linalg.factorizations import householder_product, qr
from lamina.ops.linalg.solvers import solve

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]

_MAPS = ("matrix_exp", "cayley", "householder")


def _tensor_of(module: Module, name: str) -> Tensor:
    if not isinstance(tensor := getattr(module, name, None), Tensor):
        raise ValueError(f"{type(module).__name__} has no parameter or buffer named {name!r}")
    return tensor.detach()


class _WeightNorm(Module):
    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return rescaled(weight_g, weight_v, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return norm_except_dim(weight, self.dim), weight


def _rename_older_keys(name: str, state: dict[str, Any], prefix: str, *rest: Any) -> None:
    older = [f"{prefix}{name}_g", f"{prefix}{name}_v"]
    if all(key in state for key in older):
        for number, key in enumerate(older):
            state[f"{prefix}parametrizations.{name}.original{number}"] = state.pop(key)


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Learn a weight as `g * v / |v|`. Each slice along `dim` has its own norm; with None the whole tensor has one.

    The module also loads the keys of the older `nn.utils.weight_norm`.
    """
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module._register_load_state_dict_pre_hook(partial(_rename_older_keys, name))
    return module


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12) -> None:
        super().__init__()
        self.n_power_iterations, self.dim, self.eps = check_iterations(n_power_iterations), dim, eps
        matrix = as_matrix(weight, dim)
        if weight.ndim > 1:
            for name, direction in zip(("_u", "_v"), random_directions(matrix, eps)):
                self.register_buffer(name, direction)
            iterate_power(matrix, self._u, self._v, 15, eps)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return F.normalize(weight, dim=0, eps=self.eps)
        matrix = as_matrix(weight, self.dim)
        if self.training:
            iterate_power(matrix, self._u, self._v, self.n_power_iterations, self.eps)
        return weight / singular_value(matrix, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> M:
    """Divide a weight, read as a matrix with `dim` as its rows, by its largest singular value.

    In training, each read of the weight improves the estimate by power iteration.
    """
    normalizer = _SpectralNorm(_tensor_of(module, name), n_power_iterations, output_dim(module, dim), eps)
    return register_parametrization(module, name, normalizer)


def _identity(rows: int, columns: int, like: Tensor) -> Tensor:
    return eye(rows, columns, dtype=like.dtype, device=like.device)


def _orthogonalized(matrix: Tensor) -> Tensor:
    """Gram-Schmidt on the columns, which leaves orthonormal ones as they are."""
    q, r = qr(matrix)
    signs = r.diagonal(0, -2, -1).sgn().unsqueeze(-2)
    return q * (signs + (signs == 0))


class _Orthogonal(Module):
    """Works on tall matrices, and on wide ones through their transposes."""

    def __init__(self, weight: Tensor, orthogonal_map: str, *, use_trivialization: bool = True) -> None:
        super().__init__()
        if orthogonal_map not in _MAPS or (orthogonal_map == "householder" and weight.is_complex()):
            raise ValueError(f"orthogonal: the maps are {_MAPS}, the last for real matrices; got {orthogonal_map!r}")
        self.shape, self.orthogonal_map = weight.shape, orthogonal_map
        if use_trivialization:
            self.register_buffer("base", None)

    def forward(self, X: Tensor) -> Tensor:
        is_wide = X.size(-2) < X.size(-1)
        q = self._mapped(X.mT if is_wide else X)
        q = self.base @ q if hasattr(self, "base") else q
        return q.mT if is_wide else q

    def _mapped(self, tall: Tensor) -> Tensor:
        rows, columns = tall.shape[-2:]
        if self.orthogonal_map == "householder":
            vectors = tall.tril(-1)
            # The diagonal holds the columns' signs, which are not learned.
            signs = tall.diagonal(0, -2, -1).to(dtypes.int32).unsqueeze(-2)
            return householder_product(vectors, 2 / (1 + (vectors * vectors).sum(-2))) * signs
        lower = F.pad(tall.tril(), (0, rows - columns))
        skew, one = lower - lower.mH, _identity(rows, rows, tall)
        square = skew.matrix_exp() if self.orthogonal_map == "matrix_exp" else solve(one - skew / 2, one + skew / 2)
        return square[..., :columns]

    @no_grad()
    def right_inverse(self, Q: Tensor) -> Tensor:
        if Q.shape != self.shape:
            raise ValueError(f"orthogonal: expected matrices of shape {tuple(self.shape)}, got {tuple(Q.shape)}")
        is_wide = Q.size(-2) < Q.size(-1)
        tall = Q.mT if is_wide else Q
        *batch, rows, columns = tall.shape
        if hasattr(self, "base"):
            self.base = _orthogonalized(cat([tall, tall.new_empty((*batch, rows, rows - columns)).normal_()], -1))
            return (
                -_identity(Q.size(-2), Q.size(-1), Q).expand(Q.shape).contiguous()
            )  # every map takes it to the identity
        if self.orthogonal_map != "householder":
            raise NotImplementedError(f"orthogonal: {self.orthogonal_map} has no inverse without use_trivialization")
        vectors, scales = tall.geqrf()
        diagonal = vectors.diagonal(0, -2, -1)
        diagonal.copy_(diagonal.sign() * (1 - 2 * (scales == 0)))  # `_mapped` reflects even where LAPACK does not
        return vectors.mT if is_wide else vectors


def orthogonal(
    module: M, name: str = "weight", orthogonal_map: str | None = None, *, use_trivialization: bool = True
) -> M:
    """Keep a matrix, or a batch of them, orthogonal or unitary: its columns, or its rows if they are fewer.

    `orthogonal_map` is "matrix_exp", "cayley" or "householder"; by default the first for square or complex matrices and
    the last for others. With `use_trivialization`, the map gives a rotation of the matrix that was last assigned.
    """
    weight = _tensor_of(module, name)
    if weight.ndim < 2:
        raise ValueError(f"orthogonal: expected a matrix or a batch of them, got shape {tuple(weight.shape)}")
    usual = "matrix_exp" if weight.size(-2) == weight.size(-1) or weight.is_complex() else "householder"
    rotation = _Orthogonal(weight, orthogonal_map or usual, use_trivialization=use_trivialization)
    return register_parametrization(module, name, rotation, unsafe=True)
