"""The configuration of Llama, and of the families that differ from it only in options."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

from lamina.models.architectures.llama_families import (
    FULL,
    OPTIONS,
    SLIDING,
    WINDOW_SWITCHES,
    Variant,
    in_current_terms,
    variant_named,
)
from lamina.models.layers.mlp import check_activation
from lamina.models.layers.rotary import Rope
from lamina.models.loading.config import Config, ModelError, option, refuse_unless


@dataclass(frozen=True, kw_only=True)
class LlamaConfig(Config):
    """The fields are those of `config.json`. `from_json` also knows each `model_type`'s defaults and older names."""

    model_type: str = "llama"
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int | None = None
    head_dim: int | None = None
    max_position_embeddings: int = 2048
    hidden_act: str = "silu"
    rms_norm_eps: float = 1e-6
    tie_word_embeddings: bool = False
    attention_dropout: float = 0.0
    rope_theta: float = 1e4
    rope_scaling: dict[str, Any] | None = None

    # Only some variants have these.
    attention_bias: bool = False
    mlp_bias: bool = False
    partial_rotary_factor: float = 1.0
    rope_local_base_freq: float | None = None  # the theta of sliding layers, which are not scaled
    no_rope_layers: tuple[int, ...] | None = None  # 0 for each layer that has no positions, and 1 for the others
    sliding_window: int | None = None
    layer_types: tuple[str, ...] | None = None  # without it, every layer has the window
    query_pre_attn_scalar: int | float | None = None
    attn_logit_softcapping: float | None = None
    final_logit_softcapping: float | None = None
    num_experts: int = 0
    num_experts_per_tok: int = 0
    moe_intermediate_size: int = 0
    norm_topk_prob: bool = False
    decoder_sparse_step: int = 1
    mlp_only_layers: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            if each.name in OPTIONS and each.name not in self.variant.options and value != each.default:
                raise ModelError(f"the config option {each.name} = {value!r:.80} is not one of {self.model_type}")
        self.require_positive(
            *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"),
            *("num_key_value_heads", "head_dim", "max_position_embeddings", "sliding_window", "rms_norm_eps"),
            *("query_pre_attn_scalar", "attn_logit_softcapping", "final_logit_softcapping", "decoder_sparse_step"),
        )
        check_activation("hidden_activation" if self.variant.is_gemma else "hidden_act", self.hidden_act)
        if self.num_attention_heads % self.key_heads:
            raise ModelError(f"{self.num_attention_heads} attention heads cannot share {self.key_heads} key heads")
        if self.rotated % 2 or not 0 < self.rotated <= self.head_size <= 2**16:
            raise ModelError(f"RoPE cannot turn {self.rotated} of a head's {self.head_size} elements (head_dim)")
        for name in ("layer_types", "no_rope_layers"):
            if (listed := getattr(self, name)) is not None and len(listed) < self.num_hidden_layers:
                raise ModelError(f"the config's {name} has {len(listed)} entries for {self.num_hidden_layers} layers")
        for kind in self.layer_types or ():
            refuse_unless({"layer_types": kind}, "layer_types", FULL, SLIDING)
        if self.num_experts and not (
            self.moe_intermediate_size > 0 and 0 < self.num_experts_per_tok <= self.num_experts
        ):
            raise ModelError("experts need a moe_intermediate_size, and a num_experts_per_tok of at most num_experts")
        self.rope  # noqa: B018  (an unknown scaling is refused now)

    @property
    def variant(self) -> Variant:
        return variant_named(self.model_type)

    @property
    def key_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def rotated(self) -> int:
        """How many of a head's elements RoPE turns."""
        return int(self.head_size * self.partial_rotary_factor + 1e-6)

    @property
    def attention_scale(self) -> float:
        return (self.query_pre_attn_scalar or self.head_size) ** -0.5

    @property
    def longest(self) -> int:
        """The most tokens in a sequence. Turning YaRN on extends a model without changing `max_position_embeddings`."""
        scaling, trained = self.rope_scaling or {}, self.max_position_embeddings
        if scaling.get("rope_type") != "yarn":
            return trained
        original = scaling.get("original_max_position_embeddings") or trained
        return max(trained, int(original * (scaling.get("factor") or 1)))

    @cached_property
    def rope(self) -> Rope:
        return Rope.scaled(self.rope_theta, self.rotated, self.rope_scaling, self.max_position_embeddings)

    @cached_property
    def local_rope(self) -> Rope:
        theta = self.rope_local_base_freq
        return self.rope if theta is None else Rope.scaled(theta, self.rotated, None, self.max_position_embeddings)

    def _slides(self, layer: int) -> bool:
        return self.sliding_window is not None if self.layer_types is None else self.layer_types[layer] == SLIDING

    def window_of(self, layer: int) -> int:
        """How many tokens a layer attends to, or 0 for all."""
        return (self.sliding_window or 0) if self._slides(layer) else 0

    def rope_of(self, layer: int) -> Rope | None:
        if self.no_rope_layers is not None and not self.no_rope_layers[layer]:
            return None
        return self.local_rope if self._slides(layer) else self.rope

    def has_experts(self, layer: int) -> bool:
        is_sparse = layer not in self.mlp_only_layers and (layer + 1) % self.decoder_sparse_step == 0
        return is_sparse and self.num_experts > 0

    @classmethod
    def from_json(cls, raw: Mapping[str, Any], **known: Any) -> Self:
        if raw.get("model_type") == "gemma3":  # its language model; the vision tower is left out
            raw = {**option(raw, "text_config", dict), "model_type": "gemma3_text"}
        return super().from_json(in_current_terms(raw), original=raw, **known)

    def to_json(self) -> dict[str, Any]:
        """RoPE is written as `rope_theta` and `rope_scaling`, which every version of transformers reads."""
        variant = self.variant
        dropped = {"rope_parameters", "num_local_experts", "auto_map", *(OPTIONS - variant.options.keys())}
        written = {name: value for name, value in super().to_json().items() if name not in dropped}
        written |= {"num_key_value_heads": self.key_heads, "head_dim": self.head_size}
        written["architectures"] = [f"{variant.prefix}ForCausalLM"]
        if variant.is_gemma:
            written["hidden_activation"] = self.hidden_act
            written["query_pre_attn_scalar"] = self.query_pre_attn_scalar or self.head_size
        if "layer_types" in variant.options:
            written["layer_types"] = [SLIDING if self._slides(n) else FULL for n in range(self.num_hidden_layers)]
        if "no_rope_layers" in variant.options:
            written["no_rope_layers"] = self.no_rope_layers or [1] * self.num_hidden_layers
        if self.model_type in WINDOW_SWITCHES:
            written["use_sliding_window"] = self.sliding_window is not None
        if original := (self.rope_scaling or {}).get("original_max_position_embeddings"):
            written["original_max_position_embeddings"] = original
        return written
