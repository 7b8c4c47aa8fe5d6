"""The MLP (feed-forward) half of a block, which works on each token by itself, and its activations."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from lamina import nn
from lamina.core.tensor import Tensor
from lamina.models.loading.config import ModelError
from lamina.nn import functional as F
from lamina.ops.array.creation import DeviceLike
from lamina.transforms.staging.fused import fused

_approximate_gelu = partial(F.gelu, approximate="tanh")

# By their names in config.json.
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": F.silu,
    "swish": F.silu,
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_new": _approximate_gelu,
    "gelu_fast": _approximate_gelu,
    "gelu_pytorch_tanh": _approximate_gelu,
}


def check_activation(option: str, name: str) -> None:
    if name not in ACTIVATIONS:
        raise ModelError(f"the config option {option} = {name!r} is not supported; Lamina has {', '.join(ACTIVATIONS)}")


@fused
def gated(gate: Tensor, up: Tensor, activation: str) -> Tensor:
    return ACTIVATIONS[activation](gate) * up


class GatedMLP(nn.Module):
    """`down(activation(gate(x)) * up(x))`. If it `is_fused`, one matrix holds the gate above the up projection."""

    def __init__(
        self, width: int, inner: int, activation: str, *, bias: bool, is_fused: bool, device: DeviceLike = None
    ) -> None:
        super().__init__()
        self.activation, self.is_fused = activation, is_fused
        if is_fused:
            self.gate_up_proj = nn.Linear(width, 2 * inner, bias, device)
        else:
            self.gate_proj = nn.Linear(width, inner, bias, device)
            self.up_proj = nn.Linear(width, inner, bias, device)
        self.down_proj = nn.Linear(inner, width, bias, device)

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.gate_up_proj(x).chunk(2, -1) if self.is_fused else (self.gate_proj(x), self.up_proj(x))
        return self.down_proj(gated(gate, up, self.activation))
