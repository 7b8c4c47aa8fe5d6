"""Spectral normalization as a forward pre-hook. `parametrizations.spectral_norm` is the newer form."""

from __future__ import annotations

from typing import Any

from lamina.autodiff.grad_mode import no_grad
from lamina.core.tensor import Tensor
from lamina.nn import functional as F
from lamina.nn.module import M, Module
from lamina.nn.parameter import Parameter
from lamina.nn.utils.weight_hooks import remove_hook, weight_to_replace

__all__ = ["SpectralNorm", "remove_spectral_norm", "spectral_norm"]


def output_dim(module: Module, dim: int | None) -> int:
    """`dim`, or else where the module's weight has its outputs: second in a transposed convolution."""
    return int(getattr(module, "transposed", False) is True) if dim is None else dim


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    return weight.movedim(dim, 0).reshape(weight.size(dim), -1)


def random_directions(matrix: Tensor, eps: float) -> list[Tensor]:
    """First guesses of the left and the right singular vector."""
    return [F.normalize(matrix.new_empty(size).normal_(), dim=0, eps=eps) for size in matrix.shape]


@no_grad()
def iterate_power(matrix: Tensor, left: Tensor, right: Tensor, count: int, eps: float) -> None:
    """Bring two vectors closer to the first singular ones, in place, beginning with `left`."""
    for _ in range(count):
        left.copy_(F.normalize(matrix @ right, dim=0, eps=eps))
        right.copy_(F.normalize(matrix.mH @ left, dim=0, eps=eps))


def singular_value(matrix: Tensor, left: Tensor, right: Tensor) -> Tensor:
    # Of copies, since a second call may change the vectors before this one's backward, as in a GAN.
    return left.clone().vdot(matrix @ right.clone())


def check_iterations(count: int) -> int:
    if count < 1:
        raise ValueError(f"spectral_norm: n_power_iterations must be positive, got {count}")
    return count


class SpectralNorm:
    """The hook that computes the weight before each call."""

    def __init__(self, name: str = "weight", n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12) -> None:
        self.name, self.n_power_iterations, self.dim, self.eps = name, check_iterations(n_power_iterations), dim, eps

    def compute_weight(self, module: Module, do_power_iteration: bool) -> Tensor:
        weight, left, right = (getattr(module, self.name + suffix) for suffix in ("_orig", "_u", "_v"))
        matrix = as_matrix(weight, self.dim)
        if do_power_iteration:
            iterate_power(matrix.mH, right, left, self.n_power_iterations, self.eps)
        return weight / singular_value(matrix, left, right)

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module, module.training))

    @staticmethod
    def apply(module: Module, name: str, n_power_iterations: int, dim: int, eps: float) -> SpectralNorm:
        hook, weight = SpectralNorm(name, n_power_iterations, dim, eps), weight_to_replace(module, SpectralNorm, name)
        directions = random_directions(as_matrix(weight.detach(), dim), eps)
        delattr(module, name)
        module.register_parameter(f"{name}_orig", weight)
        setattr(module, name, weight.data)  # so that code which initialises the weight still reaches it
        for suffix, direction in zip(("_u", "_v"), directions):
            module.register_buffer(name + suffix, direction)
        module.register_forward_pre_hook(hook)
        return hook

    def remove(self, module: Module) -> None:
        weight = self.compute_weight(module, do_power_iteration=False)
        for suffix in ("", "_orig", "_u", "_v"):
            delattr(module, self.name + suffix)
        module.register_parameter(self.name, Parameter(weight.detach()))


def spectral_norm(
    module: M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> M:
    """Divide a weight, read as a matrix with `dim` as its rows, by its largest singular value.

    The parameter becomes `weight_orig`. Each call in training improves the estimate by power iteration on the buffers
    `weight_u` and `weight_v`.
    """
    SpectralNorm.apply(module, name, n_power_iterations, output_dim(module, dim), eps)
    return module


def remove_spectral_norm(module: M, name: str = "weight") -> M:
    """Make the weight a plain parameter again, with its normalized values."""
    return remove_hook(module, SpectralNorm, name)
