"""Weight normalization as a forward pre-hook. `parametrizations.weight_norm` is the newer form."""

from __future__ import annotations

from typing import Any

from lamina.core.tensor import Tensor
from lamina.nn.module import M, Module
from lamina.nn.parameter import Parameter
from lamina.nn.utils.weight_hooks import remove_hook, weight_to_replace

__all__ = ["WeightNorm", "remove_weight_norm", "weight_norm"]


def norm_except_dim(weight: Tensor, dim: int) -> Tensor:
    """The norm of each slice along `dim`. As in PyTorch, -1 stands for the whole tensor."""
    if dim == -1:
        return weight.norm()
    shape = [1] * weight.ndim
    shape[dim] = weight.size(dim)
    others = [other for other in range(weight.ndim) if other != dim % weight.ndim]
    return weight.norm(2, others).reshape(shape) if others else weight.abs()


def rescaled(magnitude: Tensor, direction: Tensor, dim: int) -> Tensor:
    return direction * (magnitude / norm_except_dim(direction, dim))


class WeightNorm:
    """The hook that computes the weight before each call."""

    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, -1 if dim is None else dim

    def compute_weight(self, module: Module) -> Tensor:
        return rescaled(getattr(module, f"{self.name}_g"), getattr(module, f"{self.name}_v"), self.dim)

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module))

    @staticmethod
    def apply(module: Module, name: str, dim: int | None) -> WeightNorm:
        hook, weight = WeightNorm(name, dim), weight_to_replace(module, WeightNorm, name)
        magnitude = norm_except_dim(weight.detach(), hook.dim)
        delattr(module, name)
        module.register_parameter(f"{name}_g", Parameter(magnitude))
        module.register_parameter(f"{name}_v", Parameter(weight.data))
        hook(module, ())
        module.register_forward_pre_hook(hook)
        return hook

    def remove(self, module: Module) -> None:
        weight = self.compute_weight(module)
        for suffix in ("", "_g", "_v"):
            delattr(module, self.name + suffix)
        setattr(module, self.name, Parameter(weight.data))


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Learn a weight as `g * v / |v|`, in the parameters `weight_g` and `weight_v`.

    Each slice along `dim` has its own norm; with None the whole tensor has one.
    """
    WeightNorm.apply(module, name, dim)
    return module


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Make the weight a plain parameter again, with its present values."""
    return remove_hook(module, WeightNorm, name)
