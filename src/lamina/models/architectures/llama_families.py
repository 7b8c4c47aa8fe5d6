"""The families that are kinds of Llama: what each fixes, and how its `config.json` has been written over the years."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lamina.models.loading.config import ModelError, option, refuse_unless

FULL, SLIDING = "full_attention", "sliding_attention"


@dataclass(frozen=True)
class Variant:
    """What a `model_type` fixes. `options` are those of `OPTIONS` that it has, with what their absence means."""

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
OPTIONS = {name for variant in VARIANTS.values() for name in variant.options}

# Where a variant lacks these, they change nothing in transformers either, and published configs do carry them.
_IGNORED_IF_ABSENT = ("sliding_window", "attention_bias", "mlp_bias")
# Options of forks and of other programs, and the only value of each that is supported.
_FOREIGN = {"rope_interleaved": False, "rope_traditional": False, "use_bidirectional_attention": False}
_FOREIGN |= {"is_causal": True, "alibi": False, "clip_qkv": False}
# The variants whose window counts only with `use_sliding_window`.
WINDOW_SWITCHES = ("qwen2", "qwen3", "qwen3_moe", "smollm3")
_MOST_LAYERS = 10_000


def variant_named(model_type: str) -> Variant:
    if model_type not in VARIANTS:
        raise ModelError(f"the architecture {model_type!r} is not a kind of Llama; those are {', '.join(VARIANTS)}")
    return VARIANTS[model_type]


def in_current_terms(raw: Mapping[str, Any]) -> dict[str, Any]:
    """A config with its variant's defaults filled in, and its options under the names of `LlamaConfig`."""
    model_type = option(raw, "model_type", str, "llama")
    variant = variant_named(model_type)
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
    has_window = model_type not in WINDOW_SWITCHES or option(values, "use_sliding_window", bool, False)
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
