"""Choosing the next token from logits. It happens once a token, so nothing here sorts a vocabulary."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

import numpy as np

from lamina.core.device import resolve
from lamina.core.host import Array, as_array, wrap_array
from lamina.core.tensor import Tensor
from lamina.transforms.fused import fused

# Long arrays are searched in two levels, in blocks of this many.
_BLOCK = 1024
# Past this many values, one fused kernel is worth its launch.
_NUMPY_EXP_LIMIT = 8192
GGUF_KEYS = {
    "temperature": "general.sampling.temp",
    "top_k": "general.sampling.top_k",
    "top_p": "general.sampling.top_p",
    "min_p": "general.sampling.min_p",
    "repetition_penalty": "general.sampling.penalty_repeat",
}


def check_count(name: str, value: Any) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be a whole number, got {value!r}")
    if int(value) < 0:
        raise ValueError(f"{name} must be 0 or more, got {value!r}")


@dataclass(frozen=True)
class Sampling:
    """How tokens are chosen. The defaults change nothing, and a temperature of 0 takes the likeliest token.

    They apply in transformers' order: the penalty, the temperature, `top_k`, `top_p`, `min_p`.
    """

    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0

    def __post_init__(self) -> None:
        check_count("top_k", self.top_k)
        for name, value in vars(self).items():
            if not isinstance(value, Real) or isinstance(value, bool):
                raise TypeError(f"{name} must be a number, got {value!r}")
        ranges = {
            "temperature": (0 <= self.temperature < math.inf, "0 or more, and finite"),
            "top_p": (0 <= self.top_p <= 1, "from 0 to 1"),
            "min_p": (0 <= self.min_p <= 1, "from 0 to 1"),
            "repetition_penalty": (0 < self.repetition_penalty < math.inf, "above 0, and finite"),
        }
        for name, (holds, wanted) in ranges.items():
            if not holds:
                raise ValueError(f"{name} must be {wanted}, got {getattr(self, name)!r}")


def defaults_in_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that a `generation_config.json` recommends."""
    found = {field.name: config[field.name] for field in fields(Sampling) if config.get(field.name) is not None}
    if config.get("do_sample"):
        found.setdefault("temperature", 1.0)
    elif config.get("do_sample") is False:
        found.pop("temperature", None)
    return _with_top_k_off_as_zero(found)


def defaults_in_gguf(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that a GGUF file's `general.sampling` keys recommend."""
    found = {name: metadata.get(key) for name, key in GGUF_KEYS.items()}
    return _with_top_k_off_as_zero({name: value for name, value in found.items() if value is not None})


def _with_top_k_off_as_zero(found: dict[str, Any]) -> dict[str, Any]:
    return found | {"top_k": 0} if found.get("top_k") == -1 else found


def choose_sampling(defaults: Mapping[str, Any], given: Mapping[str, Any], *, is_seeded: bool) -> Sampling:
    """What the caller gave, and else what the model recommends.

    If neither names a temperature, the choice is greedy, unless the caller gave something that only sampling uses.
    """
    given = {name: value for name, value in given.items() if value is not None}
    wants_sampling = is_seeded or not given.keys().isdisjoint(["top_k", "top_p", "min_p"])
    return Sampling(**{"temperature": float(wants_sampling), **defaults, **given})


class Sampler:
    """Chooses the tokens of one sequence, and remembers them for the repetition penalty."""

    def __init__(self, sampling: Sampling, prompt: Iterable[int], seed: int | None) -> None:
        self._sampling = sampling
        self._is_greedy = sampling.temperature < 1e-30 or sampling.top_p == 0
        self._random = np.random.default_rng(seed).random
        self._seen = np.unique(np.fromiter(prompt, np.int64)) if sampling.repetition_penalty != 1 else None

    def __call__(self, logits: Array) -> int:
        """The next token. `logits` is a float32 vector, and is overwritten."""
        if self._seen is not None:
            penalty, repeated = self._sampling.repetition_penalty, logits[self._seen]
            logits[self._seen] = np.where(repeated > 0, repeated / penalty, repeated * penalty)
        token = int(logits.argmax())  # of a NaN, if there is one
        if not math.isfinite(largest := float(logits[token])):
            raise FloatingPointError(f"the model's logits hold {largest}: its weights are damaged, or it overflowed")
        if not self._is_greedy:
            token = self._sample(logits, largest)
        if self._seen is not None and token not in self._seen:
            self._seen = np.append(self._seen, token)
        return token

    def _sample(self, logits: Array, largest: float) -> int:
        sampling = self._sampling
        tokens = _largest(logits, sampling.top_k) if 0 < sampling.top_k < len(logits) else None
        weights = _weights(logits if tokens is None else logits[tokens], largest, max(1 / sampling.temperature, 1e-30))
        index = self._draw_within(weights)
        return index if tokens is None else int(tokens[index])

    def _draw_within(self, weights: Array) -> int:
        """Draw among the entries that `top_p` and `min_p` allow, by drawing among all until one is allowed.

        A draw that is refused rules out every lighter entry as well, so about 1 + ln(1 / top_p) are needed.
        """
        top_p, min_p, sums = self._sampling.top_p, self._sampling.min_p, _block_sums(weights)
        nucleus = top_p * float(sums.sum())
        while True:
            start = _BLOCK * self._draw(sums) if len(sums) > 1 else 0
            index = start + self._draw(weights[start : start + _BLOCK])
            weight = float(weights[index])
            if weight >= 1 or (weight >= min_p and top_p == 1):
                return index
            weights *= weights > weight if weight >= min_p else weights >= min_p
            sums = _block_sums(weights)
            if weight >= min_p and sums.sum() < nucleus:
                return index

    def _draw(self, weights: Array) -> int:
        """An index, with a probability in proportion to its weight."""
        totals = weights.cumsum(dtype=np.float64)
        return int(totals.searchsorted((1 - self._random()) * totals[-1]))


@fused
def _scaled_exp(logits: Tensor, largest: float, scale: float) -> Tensor:
    return ((logits - largest) * scale).exp()


def _weights(logits: Array, largest: float, scale: float) -> Array:
    """Probabilities, but for a factor that makes the largest 1."""
    if len(logits) > _NUMPY_EXP_LIMIT:
        return as_array(_scaled_exp(wrap_array(logits, resolve("cpu"), is_shared=False), largest, scale))
    with np.errstate(over="ignore"):
        return np.exp((logits - largest) * scale)


def _block_sums(weights: Array) -> Array:
    whole = len(weights) // _BLOCK * _BLOCK
    return np.append(np.einsum("ij->i", weights[:whole].reshape(-1, _BLOCK)), weights[whole:].sum())


def _largest(values: Array, count: int) -> Array:
    """The indices of the `count` largest values, and of any that tie with the last of them."""
    if count <= _BLOCK <= len(values):
        # Each column's maximum is a value of its own, so the count-th largest of them is a floor that few pass.
        maxima = values[: len(values) // _BLOCK * _BLOCK].reshape(-1, _BLOCK).max(axis=0)
        indices = np.flatnonzero(values >= np.partition(maxima, -count)[-count])
        return indices[values[indices] >= np.partition(values[indices], -count)[-count]]
    return np.flatnonzero(values >= np.partition(values, -count)[-count])
