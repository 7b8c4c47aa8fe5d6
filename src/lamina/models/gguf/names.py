"""The names of a model's metadata keys and tensors in GGUF, as tables that are read in both directions.

`config_from` and `weights_from` read a file, and `to_gguf` gives what to write. Names on this side are those of the
modules, which are transformers' too.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lamina.models.architectures.gpt2_config import GPT2Config
from lamina.models.architectures.llama_config import VARIANTS, LlamaConfig
from lamina.models.gguf import rope
from lamina.models.layers.mlp import ACTIVATIONS
from lamina.models.loading.config import ModelError, option
from lamina.models.loading.weights import Weight

Weights = Mapping[str, Weight]


def _layers(own: str, names: Mapping[str, str]) -> dict[str, str]:
    return {f"blk.#.{theirs}": f"{own}.#.{ours}" for theirs, ours in names.items()}


# Tensors, without ".weight" or ".bias". # is the layer's number.
_LLAMA_NAMES = {"token_embd": "model.embed_tokens", "output_norm": "model.norm", "output": "lm_head"}
_LLAMA_NAMES |= _layers(
    "model.layers",
    {
        "attn_norm": "input_layernorm",
        **{f"attn_{part}": f"self_attn.{part}_proj" for part in ("q", "k", "v", "qkv")},
        **{f"attn_{part}_norm": f"self_attn.{part}_norm" for part in ("q", "k")},
        "attn_output": "self_attn.o_proj",
        "ffn_norm": "post_attention_layernorm",
        **{f"ffn_{part}": f"mlp.{part}_proj" for part in ("gate", "up", "down")},
        **{f"ffn_{part}_exps": f"mlp.experts.{part}_proj" for part in ("gate", "up", "down")},
        "ffn_gate_inp": "mlp.gate",
    },
)
_PHI_NAMES = _LLAMA_NAMES | _layers("model.layers", {"ffn_up": "mlp.gate_up_proj"})
_GEMMA_NAMES = _LLAMA_NAMES | _layers(
    "model.layers",
    {
        "post_attention_norm": "post_attention_layernorm",
        "ffn_norm": "pre_feedforward_layernorm",
        "post_ffw_norm": "post_feedforward_layernorm",
    },
)
_GPT2_NAMES = {"token_embd": "transformer.wte", "position_embd": "transformer.wpe"}
_GPT2_NAMES |= {"output_norm": "transformer.ln_f", "output": "lm_head"}
_GPT2_NAMES |= _layers("transformer.h", {"attn_norm": "ln_1", "attn_qkv": "attn.c_attn", "attn_output": "attn.c_proj"})
_GPT2_NAMES |= _layers("transformer.h", {"ffn_norm": "ln_2", "ffn_up": "mlp.c_fc", "ffn_down": "mlp.c_proj"})

# Metadata, without the architecture in front, and the option of config.json that each key is.
_LLAMA_KEYS = {
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "block_count": "num_hidden_layers",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "rope.freq_base": "rope_theta",
}
_WINDOW_KEYS = _LLAMA_KEYS | {"attention.sliding_window": "sliding_window"}
_GEMMA_KEYS = _WINDOW_KEYS | {"final_logit_softcapping": "final_logit_softcapping"}
_EXPERT_KEYS = _LLAMA_KEYS | {"expert_count": "num_experts", "expert_used_count": "num_experts_per_tok"}
_EXPERT_KEYS |= {"expert_feed_forward_length": "moe_intermediate_size"}
_GPT2_KEYS = {
    "context_length": "n_positions",
    "embedding_length": "n_embd",
    "block_count": "n_layer",
    "feed_forward_length": "n_inner",
    "attention.head_count": "n_head",
    "attention.layer_norm_epsilon": "layer_norm_epsilon",
}
_REQUIRED_KEYS = ("context_length", "embedding_length", "block_count", "feed_forward_length", "attention.head_count")


@dataclass(frozen=True)
class Architecture:
    model_type: str
    names: Mapping[str, str]
    keys: Mapping[str, str]
    # Options that llama.cpp takes for granted, where they are not transformers' defaults.
    implied: Mapping[str, Any] = field(default_factory=dict)
    # RoPE pairs neighbours and not the halves of a head, so the rows of queries and keys are in another order.
    interleaves: bool = False
    # The depth of Gemma's 27B model, which alone scales its scores by width over heads.
    largest_depth: int | None = None


ARCHITECTURES = {
    "llama": Architecture("llama", _LLAMA_NAMES, _WINDOW_KEYS, interleaves=True),
    "qwen2": Architecture("qwen2", _LLAMA_NAMES, _LLAMA_KEYS),
    "qwen3": Architecture("qwen3", _LLAMA_NAMES, _LLAMA_KEYS),
    "qwen3moe": Architecture("qwen3_moe", _LLAMA_NAMES, _EXPERT_KEYS, {"norm_topk_prob": True}),
    "smollm3": Architecture("smollm3", _LLAMA_NAMES, _LLAMA_KEYS, interleaves=True),
    "phi3": Architecture("phi3", _PHI_NAMES, _WINDOW_KEYS),
    "gemma2": Architecture(
        "gemma2", _GEMMA_NAMES, _GEMMA_KEYS | {"attn_logit_softcapping": "attn_logit_softcapping"}, largest_depth=46
    ),
    "gemma3": Architecture(
        "gemma3_text",
        _GEMMA_NAMES,
        _GEMMA_KEYS | {"rope.freq_base_swa": "rope_local_base_freq"},
        {"sliding_window": None},
        largest_depth=62,
    ),
    "gpt2": Architecture("gpt2", _GPT2_NAMES, _GPT2_KEYS),
}
_BY_MODEL_TYPE = {each.model_type: name for name, each in ARCHITECTURES.items()} | {"mistral": "llama"}
# Keys that change nothing if they have this value.
_NEUTRAL: dict[str, Any] = {"attention.causal": True, "expert_count": 0, "expert_used_count": 0, "pooling_type": 0}
_NEUTRAL |= {"attention.sliding_window": 0, "attention.clamp_kqv": 0, "attention.max_alibi_bias": 0}
_NEUTRAL |= {"attn_logit_softcapping": 0, "final_logit_softcapping": 0, "expert_shared_feed_forward_length": 0}
_NEUTRAL |= {"tensor_data_layout": "Meta AI original pth"}


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def config_from(metadata: Mapping[str, Any], weights: Weights) -> dict[str, Any]:
    """The `config.json` that a file's metadata and tensors amount to."""
    if (name := metadata.get("general.architecture")) is None:
        raise ModelError("the GGUF file has no general.architecture, so it is not a model that can be loaded")
    if not isinstance(name, str) or name not in ARCHITECTURES:
        raise ModelError(f"the GGUF architecture {name!r:.80} is not supported; Lamina has {', '.join(ARCHITECTURES)}")
    if (kind := metadata.get("general.type", "model")) != "model":
        raise ModelError(f"the GGUF file's general.type is {kind!r:.80}, and only a whole model can be loaded")
    architecture = ARCHITECTURES[name]
    keys = {key.removeprefix(f"{name}."): _plain(x) for key, x in metadata.items() if key.startswith(f"{name}.")}
    for key in _REQUIRED_KEYS:
        if type(keys.get(key)) is not int or keys[key] <= 0:
            raise ModelError(f"the GGUF key {name}.{key} should be one positive number, but is {keys.get(key)!r:.80}")
    if len(getattr(weights.get("token_embd.weight"), "shape", ())) != 2:
        raise ModelError("the GGUF file lacks the matrix token_embd.weight")

    keys.pop("vocab_size", None)
    config = {"model_type": architecture.model_type, **architecture.implied}
    config |= {
        "vocab_size": weights["token_embd.weight"].shape[0],
        "tie_word_embeddings": "output.weight" not in weights,
    }
    config |= {ours: value for key, ours in architecture.keys.items() if (value := keys.pop(key, None))}
    for token in ("bos", "eos"):
        config[f"{token}_token_id"] = _plain(metadata.get(f"tokenizer.ggml.{token}_token_id"))
    config["pad_token_id"] = None
    if name != "gpt2":
        config |= _llama_options(architecture, config, keys, weights)
    for key, value in keys.items():
        if key not in _NEUTRAL or value != _NEUTRAL[key]:
            raise ModelError(f"the GGUF key {name}.{key} = {value!r:.80} is not supported")
    return config


def _llama_options(
    architecture: Architecture, config: Mapping[str, Any], keys: dict[str, Any], weights: Weights
) -> dict[str, Any]:
    """The options that are not simply one key. The keys that they come from are removed."""
    heads, width = config["num_attention_heads"], config["hidden_size"]
    head_dim = option(config, "head_dim", int, max(width // heads, 1))
    found = {"head_dim": head_dim, "num_key_value_heads": config.get("num_key_value_heads", heads)}
    found["rope_theta"] = config.get("rope_theta", 1e4)
    if keys.get("attention.value_length") == head_dim:
        del keys["attention.value_length"]
    found["partial_rotary_factor"] = option(keys, "rope.dimension_count", int, head_dim) / head_dim
    keys.pop("rope.dimension_count", None)
    found |= rope.options_from(keys, weights, config["max_position_embeddings"])
    if isinstance(turns := keys.get("attention.rope_pattern"), list):
        if architecture.model_type == "smollm3":
            found["no_rope_layers"] = [int(bool(each)) for each in turns]
        if architecture.model_type == "smollm3" or all(turns):
            del keys["attention.rope_pattern"]
    if architecture.interleaves:
        found["attention_bias"], found["mlp_bias"] = (f"blk.0.{x}.bias" in weights for x in ("attn_q", "ffn_up"))
    if architecture.model_type == "llama" and "sliding_window" in config:
        found["model_type"] = "mistral"
    if architecture.largest_depth is not None:
        is_largest = config["num_hidden_layers"] == architecture.largest_depth
        found["query_pre_attn_scalar"] = width // heads if is_largest else head_dim
        if type(keys.get("attention.sliding_window_pattern")) is int:
            found["sliding_window_pattern"] = keys.pop("attention.sliding_window_pattern")
        if config.get("sliding_window", 0) is None:  # Gemma 3 without a window has global layers only
            found["sliding_window_pattern"] = 1
    return found


def _renamed(name: str, table: Mapping[str, str]) -> str | None:
    stem, _, suffix = name.rpartition(".")
    layer = re.search(r"\.[0-9]+\.", stem)
    if layer is None:
        return f"{table[stem]}.{suffix}" if stem in table else None
    new = table.get(stem.replace(layer[0], ".#.", 1))
    return new and f"{new.replace('.#.', layer[0])}.{suffix}"


def _rearranged(name: str, weight: Weight, config: Mapping[str, Any], *, is_reading: bool) -> Weight:
    """A weight, under the name that its module gives it, as the other side holds it."""
    architecture = ARCHITECTURES[_BY_MODEL_TYPE[config["model_type"]]]
    if architecture.model_type == "gpt2":
        return weight
    if VARIANTS[architecture.model_type].is_gemma and name.endswith("norm.weight"):
        return weight.plus(-1 if is_reading else 1)
    if architecture.interleaves and re.search(r"\.[qk]_proj\.", name) and weight.shape[0] % config["head_dim"] == 0:
        pairs = config["head_dim"] // 2
        rows = np.arange(weight.shape[0]).reshape(-1, *((pairs, 2) if is_reading else (2, pairs)))
        return weight.with_rows(rows.swapaxes(1, 2).ravel())
    if ".experts." in name and not is_reading:
        return weight.reshaped(config["num_experts"], weight.shape[0] // config["num_experts"], weight.shape[1])
    return weight


def weights_from(config: Mapping[str, Any], weights: Weights) -> dict[str, Weight]:
    """A file's tensors as the modules name and order them. An unknown one keeps its name, to be refused by it."""
    table = ARCHITECTURES[_BY_MODEL_TYPE[config["model_type"]]].names
    named = {_renamed(name, table) or name: x for name, x in weights.items() if name not in rope.TENSORS}
    return {name: _rearranged(name, x, config, is_reading=True) if x.shape else x for name, x in named.items()}


def to_gguf(config: Any, weights: Weights) -> tuple[dict[str, Any], dict[str, Weight]]:
    """The metadata, less the tokenizer's, and the tensors of a file for `model.config` and `weights_of(model)`.

    A model is refused if the file would not compute what it does.
    """
    if config.model_type not in _BY_MODEL_TYPE:
        raise ModelError(
            f"a {config.model_type} cannot be written as GGUF; those that can are {', '.join(_BY_MODEL_TYPE)}"
        )
    name = _BY_MODEL_TYPE[config.model_type]
    architecture, options = ARCHITECTURES[name], config.to_json()
    keys = {key: options[ours] for key, ours in architecture.keys.items() if options.get(ours) is not None}
    keys |= {key: float(value) for key, value in keys.items() if re.search("freq_base|softcapping", key)}
    tensors: dict[str, Weight] = {}
    if isinstance(config, GPT2Config):
        keys["feed_forward_length"] = config.inner_size
    else:
        rope_keys, tensors = rope.to_gguf(config, name)
        keys |= {"attention.value_length": config.head_size, "rope.dimension_count": config.rotated, **rope_keys}
        keys |= {"vocab_size": config.vocab_size, "context_length": config.longest}
    table = {ours: theirs for theirs, ours in architecture.names.items()}
    for own, weight in weights.items():
        if (theirs := _renamed(own, table)) is None:
            raise ModelError(f"GGUF's architecture {name} has no place for {own}")
        tensors[theirs] = _rearranged(own, weight, options, is_reading=False)
    metadata = {"general.architecture": name, **{f"{name}.{key}": value for key, value in keys.items()}}

    before, after = _behaviour(config), _behaviour(type(config).from_json(config_from(metadata, tensors)))
    if lost := [setting for setting, value in before.items() if value != after[setting]]:
        raise ModelError(f"GGUF's architecture {name} cannot express this model's {' and '.join(lost)}")
    return metadata, tensors


def _behaviour(config: LlamaConfig | GPT2Config) -> dict[str, Any]:
    """What the options that have no key of their own come to."""
    if isinstance(config, GPT2Config):
        names = ["scale_attn_weights", "scale_attn_by_inverse_layer_idx"]
        found: dict[str, Any] = {"activation_function": ACTIVATIONS[config.activation_function]}
    else:
        layers = range(config.num_hidden_layers)
        names = ["attention_bias", "mlp_bias", "norm_topk_prob", "rope_local_base_freq"]
        names += ["attn_logit_softcapping", "final_logit_softcapping"]
        found = {
            "hidden_act": ACTIVATIONS[config.hidden_act],
            "query_pre_attn_scalar": config.attention_scale,
            "sliding_window": [config.window_of(layer) for layer in layers],
            "no_rope_layers": [config.rope_of(layer) is None for layer in layers],
            "mlp_only_layers": [config.has_experts(layer) for layer in layers],
        }
    return found | {name: getattr(config, name) for name in names}
