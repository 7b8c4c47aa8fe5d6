"""A mixture of experts: many MLPs, of which each token uses a few."""

from __future__ import annotations

from lamina import nn, quant
from lamina.core.block_formats import PANEL
from lamina.core.tensor import Tensor
from lamina.models.layers.mlp import gated
from lamina.nn import functional as F
from lamina.ops.array.creation import DeviceLike, empty
from lamina.ops.array.joining import cat


class Router(nn.Module):
    """Chooses each token's experts and their weights. It is no `nn.Linear`, so that quantizing leaves it exact."""

    def __init__(self, width: int, experts: int, chosen: int, normalizes: bool, device: DeviceLike = None) -> None:
        super().__init__()
        self.chosen, self.normalizes = chosen, normalizes
        self.weight = nn.Parameter(nn.init.normal_(empty(experts, width, device=device), std=0.02))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        weights, experts = F.linear(x, self.weight).float().softmax(-1).topk(self.chosen)
        return (weights / weights.sum(-1, keepdim=True) if self.normalizes else weights).to(x.dtype), experts


class Experts(nn.Module):
    """Gated MLPs of one size. Each of the three matrices holds all of theirs, one under another."""

    def __init__(self, count: int, width: int, inner: int, activation: str, device: DeviceLike = None) -> None:
        super().__init__()
        self.count, self.activation = count, activation
        self.gate_proj = nn.Linear(width, count * inner, False, device)
        self.up_proj = nn.Linear(width, count * inner, False, device)
        self.down_proj = nn.Linear(inner, count * width, False, device)

    def forward(self, x: Tensor, experts: Tensor) -> Tensor:
        """From (tokens, width) and each token's experts, (tokens, chosen), to (tokens, chosen, width)."""
        tokens, chosen = experts.shape
        if tokens == 1:  # no value is read here, so a decode step can be traced
            return self._mlps(x, experts[0], None)[None]
        experts, order = experts.flatten().sort()  # so that each expert's weights are read once
        counts = F.one_hot(experts, self.count).sum(0).tolist()
        return self._mlps(x[order // chosen], experts, counts)[order.argsort()].view(tokens, chosen, -1)

    def _mlps(self, x: Tensor, experts: Tensor, counts: list[int] | None) -> Tensor:
        gate, up = (self._product(layer, x, experts, counts) for layer in (self.gate_proj, self.up_proj))
        return self._product(self.down_proj, gated(gate, up, self.activation), experts, counts)

    def _product(self, layer: nn.Module, x: Tensor, experts: Tensor, counts: list[int] | None) -> Tensor:
        """Row `i` of `x`, or its only row, times the matrix of `experts[i]`. `counts` says how many rows each has."""
        features = layer.out_features // self.count
        if isinstance(layer, quant.QuantizedLinear):
            whole = layer.matrix
            if counts is None or features % PANEL:
                return whole.linear_of_parts(x, self.count, experts)
            return cat([part.linear(rows) for rows, part in zip(x.split(counts), whole.parts(self.count)) if len(rows)])
        matrices = layer.weight.unflatten(0, (self.count, features))
        if counts is None:
            return (matrices[experts] * x[:, None, :]).sum(-1)
        return cat([F.linear(rows, matrix) for rows, matrix in zip(x.split(counts), matrices.unbind()) if len(rows)])


class MixtureOfExperts(nn.Module):
    """The weighted sum of the few experts that a router chooses for each token."""

    def __init__(self, router: Router, experts: Experts) -> None:
        super().__init__()
        self.gate, self.experts = router, experts

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.reshape(-1, x.shape[-1])
        weights, experts = self.gate(tokens)
        return (self.experts(tokens, experts) * weights[..., None]).sum(1).view(x.shape)
