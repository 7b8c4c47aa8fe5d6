"""Low-rank adaptation (LoRA): a frozen linear layer learns a change to its weight, as a product of thin matrices."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import TypeVar

from lamina import nn, quant
from lamina.autodiff.grad_mode import no_grad
from lamina.core import dtypes
from lamina.core.tensor import Tensor
from lamina.nn import functional as F
from lamina.ops.array.creation import empty, zeros

M = TypeVar("M", bound=nn.Module)


class LoRALinear(nn.Module):
    """`base_layer(x) + dropout(x) @ lora_A.T @ lora_B.T * alpha / rank`, around a `Linear` or a `QuantizedLinear`.

    `lora_A` is (rank, in_features), and starts uniform in ±1/sqrt(in_features). `lora_B` is (out_features, rank), and
    starts at zero. Beside a 16-bit or quantized base they are float32.
    """

    def __init__(self, base_layer: nn.Module, rank: int, alpha: float, dropout: float = 0.0) -> None:
        super().__init__()
        if type(rank) is not int or rank < 1:
            raise ValueError(f"an adapter's rank must be a positive whole number, not {rank!r}")
        if not math.isfinite(alpha) or not 0 <= dropout < 1:
            raise ValueError(f"an adapter needs a finite alpha and a dropout in [0, 1), got {alpha} and {dropout}")
        self.base_layer, self.training = base_layer, base_layer.training
        self.in_features, self.out_features = base_layer.in_features, base_layer.out_features
        self.rank, self.alpha, self.dropout = rank, alpha, dropout
        if isinstance(base_layer, quant.QuantizedLinear):
            dtype, device = dtypes.float32, base_layer.matrix.packed.device
        else:
            dtype, device = dtypes.widened(base_layer.weight.dtype), base_layer.weight.device
        down, bound = empty(rank, self.in_features, dtype=dtype, device=device), self.in_features**-0.5
        self.lora_A = nn.Parameter(down.uniform_(-bound, bound))
        self.lora_B = nn.Parameter(zeros(self.out_features, rank, dtype=dtype, device=device))

    def forward(self, input: Tensor) -> Tensor:
        thin = F.linear(F.dropout(input.to(self.lora_A.dtype), self.dropout, self.training), self.lora_A)
        result = self.base_layer(input)
        return (result + F.linear(thin * (self.alpha / self.rank), self.lora_B)).to(result.dtype)

    @property
    def weight(self) -> Tensor:
        """The base's matrix plus the change. So a parent that reads it, and never calls the layer, is adapted too."""
        base = matrix_of(self.base_layer)
        return (base + self.lora_B @ self.lora_A * (self.alpha / self.rank)).to(base.dtype)

    @property
    def bias(self) -> Tensor | None:
        return self.base_layer.bias

    def merged(self) -> nn.Linear:
        """An ordinary layer that computes the same. Quantizing it again could round the change away."""
        layer = nn.Linear(self.in_features, self.out_features, False, "meta")
        with no_grad():
            layer.weight, layer.bias = nn.Parameter(self.weight, requires_grad=False), self.bias
        return layer.train(self.training)

    def extra_repr(self) -> str:
        return f"rank={self.rank}, alpha={self.alpha}" + (f", dropout={self.dropout}" if self.dropout else "")


def matrix_of(layer: nn.Module) -> Tensor:
    return layer.matrix.dequantize() if isinstance(layer, quant.QuantizedLinear) else layer.weight


def adapters_in(model: nn.Module) -> dict[str, LoRALinear]:
    return {name: layer for name, layer in model.named_modules() if isinstance(layer, LoRALinear)}


def linear_layers(model: nn.Module) -> dict[str, nn.Module]:
    """The layers that can take an adapter. Stacked experts cannot, since each token uses only a part of them."""
    from lamina.models.layers.experts import Experts

    if present := adapters_in(model):
        raise ValueError(f"the model has adapters already, as on {next(iter(present))}; merge_adapters folds them in")
    experts = {layer for module in model.modules() if isinstance(module, Experts) for layer in module.children()}
    return {
        name: layer
        for name, layer in model.named_modules()
        if name and isinstance(layer, nn.Linear | quant.QuantizedLinear) and layer not in experts
    }


def _replace(model: nn.Module, replacements: Mapping[nn.Module, nn.Module]) -> None:
    for parent in list(model.modules()):
        for name, child in list(parent._modules.items()):
            if child in replacements:
                setattr(parent, name, replacements[child])


def install(model: M, adapters: Iterable[LoRALinear]) -> M:
    """Freeze a model, and put each adapter in the place of its base layer."""
    replacements: dict[nn.Module, nn.Module] = {adapter.base_layer: adapter for adapter in adapters}
    _replace(model.requires_grad_(False), replacements)
    return model


def add_adapters(
    model: M,
    rank: int = 16,
    *,
    alpha: float | None = None,
    dropout: float = 0.0,
    targets: str | Iterable[str] | None = None,
) -> M:
    """Freeze a model, wrap its linear layers in `LoRALinear`s, in place, and return it. `alpha` is twice the rank.

    `targets` are the ends of names, or patterns, such as "q_proj" and "layers.0.*". By default every layer is taken
    but `lm_head`.
    """
    layers = linear_layers(model)
    if not layers:
        hint = "; put it in an nn.Sequential" if isinstance(model, nn.Linear | quant.QuantizedLinear) else ""
        raise ValueError(f"add_adapters: this {type(model).__name__} has no linear layer inside it{hint}")
    chosen = set(layers) - {"lm_head"} if targets is None else set()
    for target in [targets] if isinstance(targets, str) else targets or ():
        if not (found := [name for name in layers if fnmatchcase(name, target) or fnmatchcase(name, f"*.{target}")]):
            kinds = ", ".join(dict.fromkeys(name.rpartition(".")[2] for name in layers))
            raise ValueError(f"the target {target!r} matches no layer that can take an adapter; there are {kinds}")
        chosen.update(found)
    if not chosen:
        raise ValueError("add_adapters: there are no targets")
    alpha = 2 * rank if alpha is None else alpha
    return install(model, [LoRALinear(layer, rank, alpha, dropout) for name, layer in layers.items() if name in chosen])


def merge_adapters(model: M) -> M:
    """Replace each `LoRALinear` with one frozen `nn.Linear`, in place, and return the model.

    A quantized layer becomes float32. `save` and `export_gguf` merge as they write, and need no call of this.
    """
    if not (adapters := adapters_in(model)):
        raise ValueError(f"merge_adapters: this {type(model).__name__} has no adapters")
    _replace(model, {layer: layer.merged() for layer in adapters.values()})
    return model
