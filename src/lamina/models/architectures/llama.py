"""Llama. Mistral, Qwen2, Qwen3 and its mixture of experts, SmolLM, Phi-3 and Gemma 2 and 3 are configurations of it."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING, Self

from lamina import nn
from lamina.core.tensor import Tensor
from lamina.models.architectures.llama_config import LlamaConfig
from lamina.models.generation.language_model import LanguageModel
from lamina.models.layers.attention_spans import Span
from lamina.models.layers.experts import Experts, MixtureOfExperts, Router
from lamina.models.layers.mlp import GatedMLP
from lamina.models.layers.rotary import Rotation
from lamina.models.loading.weights import Weight, has_own_head, join_experts, split_experts, weights_of
from lamina.ops.array.creation import DeviceLike, zeros
from lamina.transforms.staging.fused import fused

if TYPE_CHECKING:
    from lamina.models.loading.checkpoint import Checkpoint


@fused
def _gemma_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return x * ((x * x).mean(-1, keepdim=True) + eps).rsqrt() * (1 + weight)


@fused
def _soft_capped(x: Tensor, cap: float) -> Tensor:
    """`x` where it is small, and never beyond ±`cap`."""
    return (x / cap).tanh() * cap


class GemmaNorm(nn.Module):
    """RMS normalization that scales by `1 + weight`."""

    def __init__(self, width: int, eps: float, device: DeviceLike = None) -> None:
        super().__init__()
        self.weight, self.eps = nn.Parameter(zeros(width, device=device)), eps

    def forward(self, x: Tensor) -> Tensor:
        return _gemma_norm(x, self.weight, self.eps)


def _norm(config: LlamaConfig, width: int, device: DeviceLike) -> nn.Module:
    return (GemmaNorm if config.variant.is_gemma else nn.RMSNorm)(width, config.rms_norm_eps, device=device)


class Attention(nn.Module):
    """Causal self-attention, in which groups of query heads share a key head."""

    def __init__(self, config: LlamaConfig, layer: int, device: DeviceLike = None) -> None:
        super().__init__()
        self.layer, self.variant, self.head_dim = layer, config.variant, config.head_size
        self.scale, self.window = config.attention_scale, config.window_of(layer)
        self.softcap, self.dropout = config.attn_logit_softcapping or 0.0, config.attention_dropout
        self.widths = [n * self.head_dim for n in (config.num_attention_heads, config.key_heads, config.key_heads)]
        width, bias = config.hidden_size, config.attention_bias or self.variant.biases_qkv
        if self.variant.is_fused:
            self.qkv_proj = nn.Linear(width, sum(self.widths), bias, device)
        else:
            self.q_proj, self.k_proj, self.v_proj = (nn.Linear(width, each, bias, device) for each in self.widths)
        self.o_proj = nn.Linear(self.widths[0], width, config.attention_bias, device)
        if self.variant.normalizes_heads:
            self.q_norm, self.k_norm = _norm(config, self.head_dim, device), _norm(config, self.head_dim, device)

    def forward(self, x: Tensor, span: Span, rotation: Rotation | None) -> Tensor:
        if self.variant.is_fused:
            projected = self.qkv_proj(x).split(self.widths, -1)
        else:
            projected = self.q_proj(x), self.k_proj(x), self.v_proj(x)
        query, key, value = (each.unflatten(-1, (-1, self.head_dim)) for each in projected)
        if self.variant.normalizes_heads:
            query, key = self.q_norm(query), self.k_norm(key)
        if rotation is not None:
            query, key = rotation(query), rotation(key)
        dropout = self.dropout if self.training else 0.0
        mixed = span.attend(
            self.layer, query, key, value, scale=self.scale, window=self.window, softcap=self.softcap, dropout=dropout
        )
        return self.o_proj(span.needed_after(self.layer, mixed).flatten(-2))


def _mlp(config: LlamaConfig, layer: int, device: DeviceLike) -> nn.Module:
    width, activation = config.hidden_size, config.hidden_act
    if not config.has_experts(layer):
        inner, is_fused = config.intermediate_size, config.variant.is_fused
        return GatedMLP(width, inner, activation, bias=config.mlp_bias, is_fused=is_fused, device=device)
    router = Router(width, config.num_experts, config.num_experts_per_tok, config.norm_topk_prob, device)
    return MixtureOfExperts(
        router, Experts(config.num_experts, width, config.moe_intermediate_size, activation, device)
    )


class Block(nn.Module):
    """Attention and then an MLP. Each reads a normalized input and adds its result to it."""

    def __init__(self, config: LlamaConfig, layer: int, device: DeviceLike = None) -> None:
        super().__init__()
        self.layer, self.rope = layer, config.rope_of(layer)
        self.input_layernorm = _norm(config, config.hidden_size, device)
        self.self_attn = Attention(config, layer, device)
        self.post_attention_layernorm = _norm(config, config.hidden_size, device)
        self.mlp = _mlp(config, layer, device)

    def forward(self, x: Tensor, span: Span, rotation: Rotation | None) -> Tensor:
        x = span.needed_after(self.layer, x) + self.self_attn(self.input_layernorm(x), span, rotation)
        return x + self.mlp(self.post_attention_layernorm(x))


class GemmaBlock(Block):
    """It normalizes the two results as well."""

    def __init__(self, config: LlamaConfig, layer: int, device: DeviceLike = None) -> None:
        super().__init__(config, layer, device)
        self.pre_feedforward_layernorm = _norm(config, config.hidden_size, device)
        self.post_feedforward_layernorm = _norm(config, config.hidden_size, device)

    def forward(self, x: Tensor, span: Span, rotation: Rotation | None) -> Tensor:
        attended = self.self_attn(self.input_layernorm(x), span, rotation)
        x = span.needed_after(self.layer, x) + self.post_attention_layernorm(attended)
        return x + self.post_feedforward_layernorm(self.mlp(self.pre_feedforward_layernorm(x)))


class Stack(nn.Module):
    """From ids to the last layer's normalized states."""

    def __init__(self, config: LlamaConfig, device: DeviceLike = None) -> None:
        super().__init__()
        block = GemmaBlock if config.variant.is_gemma else Block
        self.embedding_scale = config.hidden_size**0.5 if config.variant.is_gemma else None
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size, device=device)
        self.layers = nn.ModuleList([block(config, layer, device) for layer in range(config.num_hidden_layers)])
        self.norm = _norm(config, config.hidden_size, device)

    def forward(self, ids: Tensor, span: Span) -> Tensor:
        x = self.embed_tokens(ids)
        if self.embedding_scale is not None:
            x = x * self.embedding_scale
        ropes = dict.fromkeys(block.rope for block in self.layers)
        rotations = {rope: rope and rope.at(span) for rope in ropes}
        for block in self.layers:
            x = span.through(block, x, rotations[block.rope])
        return self.norm(x)


class Llama(LanguageModel):
    """A language model of the Llama kind. Built from a config, it has random weights."""

    config: LlamaConfig

    def __init__(self, config: LlamaConfig, device: DeviceLike = None) -> None:
        layers, longest = config.num_hidden_layers, config.longest
        super().__init__(config, layers=layers, key_heads=config.key_heads, head_dim=config.head_size, longest=longest)
        # A text that outgrows LongRoPE's short divisors must be read again, so that takes a larger `context`.
        self.context = min(config.rope.short_context or longest, longest)
        self.model = Stack(config, device)
        self._add_lm_head(self.model.embed_tokens, device)
        self.initialize()

    def _context_for(self, length: int) -> int:
        short = self.config.rope.short_context or self.context
        return min(short, self.context) if length <= short else self.context

    def hidden_states(self, ids: Tensor, span: Span) -> Tensor:
        return self.model(ids, span)

    def logits(self, hidden: Tensor) -> Tensor:
        logits, cap = self.lm_head(hidden), self.config.final_logit_softcapping
        return logits if cap is None else _soft_capped(logits, cap)

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        config = LlamaConfig.from_json(checkpoint.config)
        checkpoint.check_count("num_hidden_layers", config.num_hidden_layers)
        weights = join_experts(checkpoint.weights(own_name))
        if config.tie_word_embeddings and has_own_head(weights, "model.embed_tokens.weight"):
            config = replace(config, tie_word_embeddings=False)
        return checkpoint.fill(checkpoint.build(cls, config), weights)

    def published_weights(self) -> dict[str, Weight]:
        return split_experts(weights_of(self), self.config.num_experts)


def own_name(name: str) -> str | None:
    """Leave out tables that old checkpoints stored and Gemma 3's vision tower, and add or remove prefixes."""
    if re.search(r"rotary_emb\.inv_freq$|^(model\.)?(vision_tower|multi_modal_projector)\.", name):
        return None
    name = name.removeprefix("language_model.").replace("model.language_model.", "model.")
    return f"model.{name}" if name.startswith(("embed_tokens.", "layers.", "norm.")) else name
