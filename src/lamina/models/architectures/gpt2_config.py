"""The configuration of GPT-2."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from lamina.models.layers.mlp import check_activation
from lamina.models.loading.config import Config, ModelError, refuse_unless


@dataclass(frozen=True, kw_only=True)
class GPT2Config(Config):
    """The fields are those of `config.json`, and the defaults those of the smallest GPT-2."""

    model_type: str = "gpt2"
    vocab_size: int = 50257
    n_positions: int = 1024
    n_embd: int = 768
    n_layer: int = 12
    n_head: int = 12
    n_inner: int | None = None
    activation_function: str = "gelu_new"
    layer_norm_epsilon: float = 1e-5
    scale_attn_weights: bool = True
    scale_attn_by_inverse_layer_idx: bool = False
    tie_word_embeddings: bool = True
    embd_pdrop: float = 0.1
    attn_pdrop: float = 0.1
    resid_pdrop: float = 0.1

    def __post_init__(self) -> None:
        self.require_positive("vocab_size", "n_positions", "n_embd", "n_layer", "n_head", "n_inner")
        check_activation("activation_function", self.activation_function)
        refuse_unless(self.original, "add_cross_attention", False)
        if self.n_embd % self.n_head:
            raise ModelError(f"the config's n_embd of {self.n_embd} is no multiple of its n_head of {self.n_head}")

    @property
    def inner_size(self) -> int:
        return self.n_inner or 4 * self.n_embd

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "architectures": ["GPT2LMHeadModel"]}
