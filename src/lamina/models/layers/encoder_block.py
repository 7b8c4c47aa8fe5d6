"""The transformer block in which every position sees every other. BERT and ViT are stacks of it."""

from __future__ import annotations

from dataclasses import dataclass

from lamina import nn
from lamina.core.tensor import Tensor
from lamina.models.encoders.encoder import EncoderConfig
from lamina.models.encoders.text_batches import Packing
from lamina.models.layers.attention_spans import attend_by_token
from lamina.models.layers.mlp import ACTIVATIONS, check_activation
from lamina.models.loading.config import ModelError, refuse_unless
from lamina.ops.array.creation import DeviceLike


@dataclass(frozen=True, kw_only=True)
class BlockConfig(EncoderConfig):
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu"
    layer_norm_eps: float = 1e-12
    hidden_dropout_prob: float = 0.0
    attention_probs_dropout_prob: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size")
        self.require_positive("layer_norm_eps")
        if self.hidden_size % self.num_attention_heads:
            raise ModelError(
                f"the config's hidden_size of {self.hidden_size} does not divide into {self.num_attention_heads} heads"
            )
        for name in ("hidden_dropout_prob", "attention_probs_dropout_prob"):
            if not 0 <= getattr(self, name) <= 1:
                raise ModelError(f"the config's {name} should be from 0 to 1, but is {getattr(self, name)}")
        check_activation("hidden_act", self.hidden_act)
        refuse_unless(self.original, "head_dim", self.hidden_size // self.num_attention_heads)
        refuse_unless(self.original, "pruned_heads", {})


class EncoderBlock(nn.Module):
    """Self-attention and then an MLP, each added to its input, on (batch, positions, width).

    With `norm_first` each reads a normalized input, as in ViT. Otherwise each sum is normalized, as in BERT.
    """

    drops_after_attention = True

    def __init__(self, config: BlockConfig, *, norm_first: bool, bias: bool = True, device: DeviceLike = None) -> None:
        super().__init__()
        width = config.hidden_size
        self.heads, self.norm_first = config.num_attention_heads, norm_first
        self.attention_dropout = config.attention_probs_dropout_prob
        self.query, self.key, self.value = (nn.Linear(width, width, bias, device) for _ in range(3))
        self.output = nn.Linear(width, width, device=device)
        self.attention_norm = nn.LayerNorm(width, config.layer_norm_eps, device=device)
        self.up = nn.Linear(width, config.intermediate_size, device=device)
        self.activation = ACTIVATIONS[config.hidden_act]
        self.down = nn.Linear(config.intermediate_size, width, device=device)
        self.perceptron_norm = nn.LayerNorm(width, config.layer_norm_eps, device=device)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)

    def attend(self, x: Tensor, mask: Tensor | Packing | None) -> Tensor:
        query, key, value = (layer(x).unflatten(2, (self.heads, -1)) for layer in (self.query, self.key, self.value))
        bounds = {"first": mask.first, "last": mask.last} if isinstance(mask, Packing) else {}
        scale, dropout = query.shape[3] ** -0.5, self.attention_dropout * self.training
        mixed = attend_by_token(
            query, key, value, mask if isinstance(mask, Tensor) else True, scale, dropout, is_causal=False, **bounds
        )
        output = self.output(mixed.flatten(2))
        return self.dropout(output) if self.drops_after_attention else output

    def mlp(self, x: Tensor) -> Tensor:
        return self.dropout(self.down(self.activation(self.up(x))))

    def forward(self, x: Tensor, mask: Tensor | Packing | None = None) -> Tensor:
        """`mask` is (batch, 1, 1, positions), and False at padding; or it says which texts lie end to end in `x`."""
        if self.norm_first:
            x = x + self.attend(self.attention_norm(x), mask)
            return x + self.mlp(self.perceptron_norm(x))
        x = self.attention_norm(x + self.attend(x, mask))
        return self.perceptron_norm(x + self.mlp(x))
