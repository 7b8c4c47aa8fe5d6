"""The configuration of Llama and of its variants: what each fixes, and the older spellings of its `config.json`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Self

from lamina.models.layers.mlp import check_activation
from lamina.models.layers.rotary import Rope
from lamina.models.loading.config import Config, ModelError, option, refuse_unless

FULL, SLIDING = "full_attention", "sliding_attention"


@dataclass(frozen=True)
class Variant:
    """What a `model_type` fixes. `options` are those of `_OPTIONS` that it has, with what their absence means."""

    prefix: str  # of its classes in transformers
    options: Mapping[str, Any] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)  # for the settings that every variant has
    biases_qkv: bool = False
    normalizes_heads: bool = False
    is_fused: bool = False  # one matrix for queries, keys and values, and one for gate and up
    is_gemma: bool = False  # scaled embeddings, four norms a block, and norms that scale by 1 + weight


_BIASES = {"attention_bias": False, "mlp_bias": False}
_WINDOWS = {"sliding_window": 4096, "layer_types": None}
_EXPERTS = {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768, "norm_topk_prob": False}
_GEMMA_OPTIONS = {**_WINDOWS, "attention_bias": False, "query_pre_attn_scalar": 256}
_GEMMA = {"hidden_act": "gelu_pytorch_tanh", "tie_word_embeddings": True, "head_dim": 256}
_GEMMA |= {"num_attention_heads": 8, "num_key_value_heads": 4, "max_position_embeddings": 8192}
_QWEN = {"max_position_embeddings": 32768}

VARIANTS = {
    "llama": Variant("Llama", _BIASES),
    "mistral": Variant(
        "Mistral", {"sliding_window": 4096}, {"num_key_value_heads": 8, "max_position_embeddings": 2**17}
    ),
    "qwen2": Variant("Qwen2", _WINDOWS, _QWEN, biases_qkv=True),
    "qwen3": Variant("Qwen3", {**_WINDOWS, "attention_bias": False}, {**_QWEN, "head_dim": 128}, normalizes_heads=True),
    "qwen3_moe": Variant(
        "Qwen3Moe",
        {**_EXPERTS, "decoder_sparse_step": 1, "mlp_only_layers": (), "sliding_window": 4096, "attention_bias": False},
        {**_QWEN, "num_key_value_heads": 4},
        normalizes_heads=True,
    ),
    "smollm3": Variant(
        "SmolLM3",
        {**_BIASES, "sliding_window": None, "layer_types": None, "no_rope_layers": None},
        {**_QWEN, "num_key_value_heads": 4, "rope_theta": 2e6, "tie_word_embeddings": True},
    ),
    "phi3": Variant(
        "Phi3",
        {"sliding_window": None, "partial_rotary_factor": 1.0},
        {"rms_norm_eps": 1e-5, "max_position_embeddings": 4096, "original_max_position_embeddings": 4096},
        is_fused=True,
    ),
    "gemma2": Variant(
        "Gemma2",
        {**_GEMMA_OPTIONS, "attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0},
        _GEMMA,
        is_gemma=True,
    ),
    "gemma3_text": Variant(
        "Gemma3",
        {**_GEMMA_OPTIONS, "final_logit_softcapping": None, "rope_local_base_freq": 1e4},
        {**_GEMMA, "vocab_size": 262208, "rope_theta": 1e6, "max_position_embeddings": 2**17},
        normalizes_heads=True,
        is_gemma=True,
    ),
}
_OPTIONS = {name for variant in VARIANTS.values() for name in variant.options}

# Where a variant lacks these, they change nothing in transformers either, and published configs do carry them.
_IGNORED_IF_ABSENT = ("sliding_window", "attention_bias", "mlp_bias")
# Options of forks and of other programs, and the only value of each that is supported.
_FOREIGN = {"rope_interleaved": False, "rope_traditional": False, "use_bidirectional_attention": False}
_FOREIGN |= {"is_causal": True, "alibi": False, "clip_qkv": False}
# The variants whose window counts only with `use_sliding_window`.
_WINDOW_SWITCHES = ("qwen2", "qwen3", "qwen3_moe", "smollm3")
_MOST_LAYERS = 10_000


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
            if each.name in _OPTIONS and each.name not in self.variant.options and value != each.default:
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
        return _variant_named(self.model_type)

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
        return super().from_json(_normalized(raw), original=raw, **known)

    def to_json(self) -> dict[str, Any]:
        """RoPE is written as `rope_theta` and `rope_scaling`, which every version of transformers reads."""
        variant = self.variant
        dropped = {"rope_parameters", "num_local_experts", "auto_map", *(_OPTIONS - variant.options.keys())}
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
        if self.model_type in _WINDOW_SWITCHES:
            written["use_sliding_window"] = self.sliding_window is not None
        if original := (self.rope_scaling or {}).get("original_max_position_embeddings"):
            written["original_max_position_embeddings"] = original
        return written


def _variant_named(model_type: str) -> Variant:
    if model_type not in VARIANTS:
        raise ModelError(f"the architecture {model_type!r} is not a kind of Llama; those are {', '.join(VARIANTS)}")
    return VARIANTS[model_type]


def _normalized(raw: Mapping[str, Any]) -> dict[str, Any]:
    """A config with its variant's defaults filled in, and its options under the names of `LlamaConfig`."""
    model_type = option(raw, "model_type", str, "llama")
    variant = _variant_named(model_type)
    for name, supported in _FOREIGN.items():
        refuse_unless(raw, name, supported)
    values = {**variant.defaults, **variant.options, **raw}
    if variant.is_gemma:
        values["hidden_act"] = raw.get("hidden_activation") or variant.defaults["hidden_act"]
    if "num_local_experts" in raw:
        values["num_experts"] = raw["num_local_experts"]
    for name in _IGNORED_IF_ABSENT:
        if name not in variant.options:
            values.pop(name, None)
    values |= _rope_options(values)
    values |= _layer_options(model_type, values)
    return values


def _rope_options(values: Mapping[str, Any]) -> dict[str, Any]:
    """RoPE's settings, from wherever some version of transformers wrote them."""
    parameters = option(values, "rope_parameters", dict, {})
    found: dict[str, Any] = {}
    if FULL in parameters or SLIDING in parameters:
        local = option(parameters, SLIDING, dict, {})
        refuse_unless(local, "rope_type", "default")
        found["rope_local_base_freq"] = local.get("rope_theta", values.get("rope_local_base_freq"))
        parameters = option(parameters, FULL, dict, {})
    newer, older = dict(parameters), dict(option(values, "rope_scaling", dict, {}))
    for each in (newer, older):
        found |= {name: each.pop(name) for name in ("rope_theta", "partial_rotary_factor") if name in each}
    scaling = {name: value for name, value in (older or newer).items() if value is not None}
    kind = scaling.pop("type", "default")
    kind = scaling.setdefault("rope_type", kind)
    if values.get("model_type") == "phi3" and kind in ("su", "yarn"):  # LongRoPE's first names
        kind = scaling["rope_type"] = "longrope"
    if kind in ("llama3", "yarn", "longrope") and values.get("original_max_position_embeddings"):
        scaling["original_max_position_embeddings"] = values["original_max_position_embeddings"]
    return {**found, "rope_scaling": None if scaling == {"rope_type": "default"} else scaling}


def _layer_options(model_type: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Which layers slide and which have no positions, where the config gives a rule and no list."""
    if (count := option(values, "num_hidden_layers", int)) > _MOST_LAYERS:
        raise ModelError(f"the config's num_hidden_layers is {count:,}, which is more than {_MOST_LAYERS:,}")

    def all_but_every(name: str, usual: int) -> list[int]:
        period = max(option(values, name, int, usual), 1)
        return [int((layer + 1) % period != 0) for layer in range(count)]

    found: dict[str, Any] = {}
    has_window = model_type not in _WINDOW_SWITCHES or option(values, "use_sliding_window", bool, False)
    if not has_window:
        found["sliding_window"] = None
    slides: list[Any] | None = None
    if model_type == "smollm3":
        rotates = option(values, "no_rope_layers", tuple[int, ...], ()) or all_but_every("no_rope_layer_interval", 4)
        found["no_rope_layers"], slides = rotates, [has_window and not each for each in rotates]
    elif model_type in ("qwen2", "qwen3"):
        slides = [has_window and layer >= option(values, "max_window_layers", int, 28) for layer in range(count)]
    elif model_type in ("gemma2", "gemma3_text"):
        slides = all_but_every("sliding_window_pattern", 2 if model_type == "gemma2" else 6)

    listed = option(values, "layer_types", tuple[str, ...] | None, None)
    if slides is not None:
        found["layer_types"] = listed or [SLIDING if each else FULL for each in slides]
    elif set(listed or ()) == {SLIDING if has_window and values.get("sliding_window") else FULL}:
        found["layer_types"] = None  # the list says what would hold without it
    return found
