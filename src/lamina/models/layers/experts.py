"""A mixture of experts: many perceptrons, of which each token uses a few."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np

from lamina import nn, quant
from lamina.core.block_formats import PANEL
from lamina.core.tensor import Tensor
from lamina.models.layers.mlp import gated
from lamina.models.loading.config import ModelError
from lamina.models.loading.weights import Weight, stacked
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
    """Gated perceptrons of one size. Each of the three matrices holds all of theirs, one under another."""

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
            return self._perceptrons(x, experts[0], None)[None]
        experts, order = experts.flatten().sort()  # so that each expert's weights are read once
        counts = F.one_hot(experts, self.count).sum(0).tolist()
        return self._perceptrons(x[order // chosen], experts, counts)[order.argsort()].view(tokens, chosen, -1)

    def _perceptrons(self, x: Tensor, experts: Tensor, counts: list[int] | None) -> Tensor:
        gate, up = (self._product(layer, x, experts, counts) for layer in (self.gate_proj, self.up_proj))
        return self._product(self.down_proj, gated(gate, up, self.activation), experts, counts)

    def _product(self, layer: nn.Module, x: Tensor, experts: Tensor, counts: list[int] | None) -> Tensor:
        """Row `i` of `x`, or its only row, times the matrix of `experts[i]`. `counts` says how many rows each has."""
        features = layer.out_features // self.count
        if isinstance(layer, quant.QuantizedLinear):
            whole = layer.matrix
            if counts is None or features % PANEL:
                return whole.linear_of_parts(x, self.count, experts)
            parts = zip(x.split(counts), whole.packed.chunk(self.count))
            return cat(
                [quant.QuantizedMatrix(part, whole.type, features).linear(rows) for rows, part in parts if len(rows)]
            )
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


def join_experts(weights: Mapping[str, Weight]) -> dict[str, Weight]:
    """Stack the experts as `Experts` holds them. Files have a matrix for each, or arrays of three dimensions."""
    joined: dict[str, Weight] = {}
    numbered: dict[str, dict[int, Weight]] = {}
    for name, weight in weights.items():
        if match := re.fullmatch(r"(.*\.experts)\.([0-9]{1,9})(\..*)", name):
            numbered.setdefault(match[1] + match[3], {})[int(match[2])] = weight
        elif ".experts." not in name or len(weight.shape) != 3:
            joined[name] = weight
        else:
            count, rows, columns = weight.shape
            matrix, name = weight.reshaped(count * rows, columns), name.removesuffix(".weight") + ".weight"
            if "gate_up_proj" in name:
                gate, up = np.array_split(np.arange(count * rows).reshape(count, rows), 2, axis=1)
                joined[name.replace("gate_up", "gate")] = matrix.with_rows(gate.ravel())
                joined[name.replace("gate_up", "up")] = matrix.with_rows(up.ravel())
            else:
                joined[name] = matrix
    for name, parts in numbered.items():
        if absent := [number for number in range(len(parts)) if number not in parts]:
            raise ModelError(f"the checkpoint lacks expert {absent[0]} of {name}")
        joined[name] = stacked(name, [parts[number] for number in range(len(parts))])
    return joined


def split_experts(weights: Mapping[str, Weight], count: int) -> dict[str, Weight]:
    """A matrix for each of `count` experts, as they are published."""
    split = {}
    for name, weight in weights.items():
        if ".experts." not in name:
            split[name] = weight
            continue
        for number, part in enumerate(np.split(weight.values(), count)):
            split[name.replace(".experts.", f".experts.{number}.")] = Weight.of(part)
    return split
