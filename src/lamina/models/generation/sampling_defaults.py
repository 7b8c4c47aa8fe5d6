"""A model's `sampling_defaults`: `generation_config.json` as transformers reads it, and GGUF as llama.cpp does.

A setting that Lamina lacks is kept under its own name, so that it is refused when it would matter.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from lamina.models.generation.sampling import Sampling
from lamina.models.loading.config import option

Defaults = dict[str, Any]

# Settings that Lamina lacks, each with the value at which it does nothing.
_UNSUPPORTED: Defaults = {
    **dict.fromkeys(("num_beams", "guidance_scale", "encoder_repetition_penalty"), 1),
    **dict.fromkeys(("penalty_alpha", "encoder_no_repeat_ngram_size", "token_healing"), 0),
    **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id", "exponential_decay_length_penalty", "max_time")),
    **dict.fromkeys(("constraints", "force_words_ids", "dola_layers", "watermarking_config")),
}
# And those that act only on a random draw.
_UNSUPPORTED_IN_DRAWS: Defaults = {"typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0, "top_h": None}
_UNSUPPORTED_IN_DRAWS |= {"mirostat": 0, "xtc_probability": 0, "sequence": None}

_OF_GGUF = ("repetition_window", "is_temperature_last", "mirostat", "xtc_probability", "sequence")
_SAMPLING: Defaults = {field.name: field.default for field in fields(Sampling)}
# Older releases of transformers wrote their own `max_length` into every config.
_ENDINGS: Defaults = {"max_new_tokens": None, "max_length": 20, "stop_strings": None}
_NEUTRAL = _SAMPLING | _ENDINGS | _UNSUPPORTED | _UNSUPPORTED_IN_DRAWS
_CONFIG_KEYS = frozenset(_NEUTRAL.keys() - _OF_GGUF)
_CONFIG_TOP_K = 50

_PREFIX, _SUPPRESSED = "general.sampling.", "tokenizer.ggml.suppress_tokens"
_GGUF_NAMES = {"temperature": "temp", "repetition_penalty": "penalty_repeat", "repetition_window": "penalty_last_n"}
_LLAMA_CPP: Defaults = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05, "repetition_penalty": 1.0}
_LLAMA_CPP |= {"repetition_window": 64, "mirostat": 0, "xtc_probability": 0.0}
# The samplers that a `sequence` may list, without their "_" or "-", and the setting of each.
_STAGES = {"penalties": "repetition_penalty", "topk": "top_k", "topp": "top_p", "nucleus": "top_p", "minp": "min_p"}
_STAGES |= {"xtc": "xtc_probability", "temp": "temperature", "temperature": "temperature"}
_TEMPERATURE_FIRST = "penalties;temperature;top_k;top_p;min_p"
_TEMPERATURE_LAST = "penalties;top_k;top_p;min_p;xtc;temperature"


def choose_sampling(defaults: Mapping[str, Any], given: Mapping[str, Any], *, is_seeded: bool) -> Sampling:
    """What the caller gave, and else what the model recommends.

    If neither names a temperature, the choice is greedy, unless the caller gave something that only sampling uses.
    """
    given = {name: value for name, value in given.items() if value is not None}
    wants_sampling = is_seeded or not given.keys().isdisjoint(["top_k", "top_p", "min_p"])
    settings = {"temperature": float(wants_sampling), **_effective(defaults), **given}
    sampling = Sampling(**{name: value for name, value in settings.items() if name in _SAMPLING})
    harmless = {*_SAMPLING, *_ENDINGS, *(_UNSUPPORTED_IN_DRAWS if sampling.is_greedy else ())}
    if unsupported := sorted(settings.keys() - harmless):
        raise NotImplementedError(
            f"the model asks for {unsupported[0]} = {settings[unsupported[0]]!r:.80}, which Lamina lacks; to "
            "generate without it, remove it from the model's files or from model.sampling_defaults"
        )
    return sampling


def _effective(settings: Mapping[str, Any]) -> Defaults:
    """Those that do something. A temperature of 1 does: without a temperature, generation is greedy."""
    return {
        name: value
        for name, value in settings.items()
        if value is not None and (name == "temperature" or value != _NEUTRAL.get(name))
    }


def defaults_in_config(config: Mapping[str, Any]) -> Defaults:
    """The settings of a `generation_config.json`."""
    found = {"temperature": 1.0, "top_k": _CONFIG_TOP_K}
    found |= {name: value for name, value in config.items() if name in _CONFIG_KEYS and value is not None}
    if found["top_k"] == -1:  # as vLLM says "all"
        found["top_k"] = 0
    if config.get("do_sample"):
        found.pop("penalty_alpha", None)
    else:
        del found["temperature"]
    return _effective(found)


def defaults_as_config(defaults: Mapping[str, Any], original: Mapping[str, Any] | None) -> dict[str, Any]:
    """A `generation_config.json` with these settings, as far as it has keys for them, and the original's other keys."""
    config = {name: value for name, value in (original or {}).items() if name not in _CONFIG_KEYS}
    config |= {"top_k": 0} | {name: value for name, value in defaults.items() if name in _CONFIG_KEYS}
    return config | {"do_sample": bool(defaults.get("temperature"))}


def _gguf_key(setting: str) -> str:
    return _PREFIX + _GGUF_NAMES.get(setting, setting)


def defaults_in_gguf(metadata: Mapping[str, Any]) -> Defaults:
    """The settings of a GGUF file, with llama.cpp's own for those that it does not have."""
    keys = {key: np.asarray(x).tolist() for key, x in metadata.items() if key.startswith((_PREFIX, _SUPPRESSED))}
    found = {name: option(keys, _gguf_key(name), type(usual), usual) for name, usual in _LLAMA_CPP.items()}
    sequence = option(keys, _gguf_key("sequence"), str, "") or _TEMPERATURE_LAST
    order = _order(sequence)
    found |= {name: _NEUTRAL[name] for name in _STAGES.values() if name not in order}
    found["top_k"] = max(found["top_k"], 0)
    if found["temperature"] <= 0:
        del found["temperature"]
    if found["repetition_window"] < 0:
        del found["repetition_window"]
    found = _effective(found | {"suppress_tokens": keys.get(_SUPPRESSED)})
    if sequence != _TEMPERATURE_FIRST and _are_alike(order, _order(_TEMPERATURE_LAST), found):
        return found | {"is_temperature_last": True}
    return found if _are_alike(order, _order(_TEMPERATURE_FIRST), found) else found | {"sequence": sequence}


def _are_alike(order: list[str], other: list[str], settings: Defaults) -> bool:
    """`top_k` keeps the same tokens at any temperature, so those two may change places."""
    active = [name for name, value in settings.items() if value != _NEUTRAL[name]]
    return all(
        [name for name in order if name in active and name != left_out]
        == [name for name in other if name in active and name != left_out]
        for left_out in ("top_k", "temperature")
    )


def _order(sequence: str) -> list[str]:
    """The settings of a sequence's samplers. No key of a file turns on any other sampler."""
    names = sequence.lower().replace("_", "").replace("-", "").split(";")
    return [_STAGES[name] for name in names if name in _STAGES]


def defaults_as_gguf(defaults: Mapping[str, Any], context: int) -> tuple[dict[str, Any], list[str]]:
    """The keys with which llama.cpp samples by these settings, and the settings for which there is no key."""
    left = _effective(defaults)
    values = _NEUTRAL | {"temperature": 0.0, "repetition_window": context} | left
    keys: dict[str, Any] = {}
    for name, usual in _LLAMA_CPP.items():
        keys[_gguf_key(name)] = np.int32(values[name]) if type(usual) is int else float(values[name])
    order = _TEMPERATURE_LAST if values["is_temperature_last"] else _TEMPERATURE_FIRST
    keys[_gguf_key("sequence")] = values["sequence"] or order
    if values["suppress_tokens"]:
        keys[_SUPPRESSED] = np.array(values["suppress_tokens"], np.int32)
    return keys, sorted(left.keys() - {*_LLAMA_CPP, *_OF_GGUF, "suppress_tokens", "max_new_tokens", "max_length"})
