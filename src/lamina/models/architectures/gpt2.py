"""GPT-2: learned positions, layer norm, and an MLP without a gate."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Self

from lamina import nn
from lamina.core.tensor import Tensor
from lamina.models.architectures.gpt2_config import GPT2Config
from lamina.models.generation.language_model import LanguageModel
from lamina.models.layers.attention_spans import Span
from lamina.models.layers.mlp import ACTIVATIONS
from lamina.models.loading.weights import Weight, has_own_head, weights_of
from lamina.ops.array.creation import DeviceLike

if TYPE_CHECKING:
    from lamina.models.loading.checkpoint import Checkpoint


class Attention(nn.Module):
    def __init__(self, config: GPT2Config, layer: int, device: DeviceLike = None) -> None:
        super().__init__()
        self.layer, self.heads, self.dropout = layer, config.n_head, config.attn_pdrop
        self.scale = (config.n_embd // config.n_head) ** -0.5 if config.scale_attn_weights else 1.0
        self.scale /= layer + 1 if config.scale_attn_by_inverse_layer_idx else 1
        self.c_attn = nn.Linear(config.n_embd, 3 * config.n_embd, device=device)
        self.c_proj = nn.Linear(config.n_embd, config.n_embd, device=device)

    def forward(self, x: Tensor, span: Span) -> Tensor:
        query, key, value = self.c_attn(x).unflatten(-1, (3, self.heads, -1)).unbind(-3)
        dropout = self.dropout if self.training else 0.0
        mixed = span.attend(self.layer, query, key, value, scale=self.scale, dropout=dropout)
        return self.c_proj(span.needed_after(self.layer, mixed).flatten(-2))


class MLP(nn.Module):
    def __init__(self, config: GPT2Config, device: DeviceLike = None) -> None:
        super().__init__()
        self.activation = config.activation_function
        self.c_fc = nn.Linear(config.n_embd, config.inner_size, device=device)
        self.c_proj = nn.Linear(config.inner_size, config.n_embd, device=device)

    def forward(self, x: Tensor) -> Tensor:
        return self.c_proj(ACTIVATIONS[self.activation](self.c_fc(x)))


class Block(nn.Module):
    """Attention and then an MLP. Each reads a normalized input and adds its result to it."""

    def __init__(self, config: GPT2Config, layer: int, device: DeviceLike = None) -> None:
        super().__init__()
        self.layer = layer
        self.ln_1 = nn.LayerNorm(config.n_embd, config.layer_norm_epsilon, device=device)
        self.attn = Attention(config, layer, device)
        self.ln_2 = nn.LayerNorm(config.n_embd, config.layer_norm_epsilon, device=device)
        self.mlp = MLP(config, device)
        self.drop = nn.Dropout(config.resid_pdrop)

    def forward(self, x: Tensor, span: Span) -> Tensor:
        x = span.needed_after(self.layer, x) + self.drop(self.attn(self.ln_1(x), span))
        return x + self.drop(self.mlp(self.ln_2(x)))


class Stack(nn.Module):
    """From ids to the last layer's normalized states."""

    def __init__(self, config: GPT2Config, device: DeviceLike = None) -> None:
        super().__init__()
        self.wte = nn.Embedding(config.vocab_size, config.n_embd, device=device)
        self.wpe = nn.Embedding(config.n_positions, config.n_embd, device=device)
        self.drop = nn.Dropout(config.embd_pdrop)
        self.h = nn.ModuleList([Block(config, layer, device) for layer in range(config.n_layer)])
        self.ln_f = nn.LayerNorm(config.n_embd, config.layer_norm_epsilon, device=device)

    def forward(self, ids: Tensor, span: Span) -> Tensor:
        x = self.drop(self.wte(ids) + self.wpe(span.positions))
        for block in self.h:
            x = span.through(block, x)
        return self.ln_f(x)


class GPT2(LanguageModel):
    """GPT-2. Built from a config, it has random weights. Its matrices are `nn.Linear`s, which files hold transposed."""

    config: GPT2Config

    def __init__(self, config: GPT2Config, device: DeviceLike = None) -> None:
        heads, head_dim = config.n_head, config.n_embd // config.n_head
        super().__init__(config, layers=config.n_layer, key_heads=heads, head_dim=head_dim, longest=config.n_positions)
        self.transformer = Stack(config, device)
        self._add_lm_head(self.transformer.wte, device)
        self.initialize()

    def hidden_states(self, ids: Tensor, span: Span) -> Tensor:
        return self.transformer(ids, span)

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        config = GPT2Config.from_json(checkpoint.config)
        checkpoint.check_count("n_layer", config.n_layer)
        weights = checkpoint.weights(_own_name)
        weights = _transposed(weights) if checkpoint.source.gguf is None else weights
        if config.tie_word_embeddings and has_own_head(weights, "transformer.wte.weight"):
            config = replace(config, tie_word_embeddings=False)
        return checkpoint.fill(checkpoint.build(cls, config), weights)

    def published_weights(self) -> dict[str, Weight]:
        return _transposed(weights_of(self))


def _own_name(name: str) -> str | None:
    """Leave out the causal masks that old checkpoints stored, and add the prefix that the original ones lack."""
    if name.endswith((".attn.bias", ".attn.masked_bias")):
        return None
    return f"transformer.{name}" if name.startswith(("wte.", "wpe.", "h.", "ln_f.")) else name


def _transposed(weights: Mapping[str, Weight]) -> dict[str, Weight]:
    return {name: x.transposed() if re.search(r"\.c_\w+\.weight$", name) else x for name, x in weights.items()}
