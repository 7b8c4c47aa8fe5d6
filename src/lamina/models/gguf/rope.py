"""How a GGUF file spells RoPE's scalings: in keys, or as tensors that hold a divisor for each pair."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from lamina.core.memory.numpy_views import Array
from lamina.models.architectures.llama_config import LlamaConfig
from lamina.models.layers.rotary import yarn_magnitude
from lamina.models.loading.config import ModelError, option
from lamina.models.loading.weights import Weight

TENSORS = _FIXED, _SHORT, _LONG = "rope_freqs.weight", "rope_factors_short.weight", "rope_factors_long.weight"
_PREFIX = "rope.scaling."
_YARN_OPTIONS = {"beta_fast": float, "beta_slow": float, "truncate": bool}
# llama.cpp's converter copies these from a config, and llama.cpp reads none of them for the architectures here.
_UNREAD = ("yarn_attn_factor", "yarn_ext_factor", "yarn_log_multiplier")
# llama.cpp takes these for granted, even in a file that has keys for the betas.
_USUAL_YARN = {"beta_fast": 32, "beta_slow": 1, "truncate": True}


def options_from(keys: dict[str, Any], weights: Mapping[str, Weight], context: int) -> dict[str, Any]:
    """The config's options for scaling. The keys that they come from are removed."""

    def take(name: str, kind: Any, default: Any) -> Any:
        value = option(keys, _PREFIX + name, kind, default)
        keys.pop(_PREFIX + name, None)
        return value if kind is bool else value or default

    take("finetuned", bool, False)
    for name in _UNREAD:
        take(name, float, None)
    yarn = {name: x for name, kind in _YARN_OPTIONS.items() if (x := take(f"yarn_{name}", kind, None)) is not None}
    kind, factor = take("type", str, "linear"), take("factor", float, keys.pop("rope.scale_linear", None) or 1.0)
    original, magnitude = take("original_context_length", int, context), take("attn_factor", float, 1.0)
    is_scaled = kind not in ("none", "longrope") and (kind, factor) != ("linear", 1.0)
    scaling: dict[str, Any] = {"rope_type": kind, "factor": factor}
    if listed := [name for name in TENSORS if name in weights]:
        if is_scaled or listed not in ([_FIXED], [_SHORT, _LONG]):
            raise ModelError(f"the RoPE scaling {kind!r} together with {' and '.join(listed)} is not supported")
        # Llama 3's scaling is stored as its divisors, and LongRoPE is the form in which a config can list them.
        short, long = (weights[name].floats().ravel().tolist() for name in (listed[0], listed[-1]))
        scaling = {"rope_type": "longrope", "factor": max(context / original, 1.0), "attention_factor": magnitude}
        scaling |= {"short_factor": short, "long_factor": long}
    elif kind == "longrope":
        raise ModelError(f"the GGUF file has the RoPE scaling 'longrope', but lacks {_SHORT} and {_LONG}")
    elif kind == "yarn":
        scaling |= yarn
        scaling["attention_factor"] = magnitude * yarn_magnitude(option(scaling, "factor", float))
    elif magnitude != 1:
        raise ModelError(f"the GGUF key {_PREFIX}attn_factor is not supported with the RoPE scaling {kind!r}")
    elif not is_scaled:
        return {}
    return {"rope_scaling": scaling, "original_max_position_embeddings": original}


def _tensor(divisors: Array) -> Weight:
    return Weight.of(divisors.astype(np.float32))


def to_gguf(config: LlamaConfig, architecture: str) -> tuple[dict[str, Any], dict[str, Weight]]:
    """The keys and the tensors for a config's scaling."""
    rope, scaling = config.rope, config.rope_scaling or {}
    kind = scaling.get("rope_type", "default")
    original = int(scaling.get("original_max_position_embeddings") or config.max_position_embeddings)
    keys: dict[str, Any] = {}
    tensors = {}
    if kind == "linear":
        keys = {"type": kind, "factor": float(scaling["factor"])}
    elif kind == "yarn" and all(scaling.get(name, usual) == usual for name, usual in _USUAL_YARN.items()):
        factor = float(scaling.get("factor") or config.max_position_embeddings / original)
        keys = {"type": kind, "factor": factor, "original_context_length": original}
        if (magnitude := rope.magnitude / yarn_magnitude(factor)) != 1:
            keys["attn_factor"] = magnitude
    elif kind == "longrope" and architecture == "phi3":
        keys = {"original_context_length": original, "attn_factor": float(rope.magnitude)}
        long = rope.divisors if rope.long_divisors is None else rope.long_divisors
        tensors = {_SHORT: _tensor(rope.divisors), _LONG: _tensor(long)}
    elif kind in ("llama3", "longrope") and architecture == "llama" and rope.long_divisors is None:
        keys = {} if rope.magnitude == 1 else {"attn_factor": float(rope.magnitude)}
        tensors = {_FIXED: _tensor(rope.divisors)}
    elif kind not in ("default", "dynamic"):
        raise ModelError(f"GGUF's architecture {architecture} cannot express this model's RoPE scaling, {kind!r}")
    return {_PREFIX + key: value for key, value in keys.items()}, tensors
