"""Choosing the next token from logits. It happens once a token, so nothing here sorts a vocabulary."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from lamina.core.device import resolve
from lamina.core.memory.numpy_views import Array, as_array, wrap_array
from lamina.core.tensor import Tensor
from lamina.models.generation.logits_processors import LogitsProcessor, LogitsSettings, check_count, check_number
from lamina.ops.random.generators import default_generator
from lamina.transforms.staging.fused import fused

# Long arrays are searched in two levels, in blocks of this many.
_BLOCK = 1024
# Past this many values, one fused kernel is worth its launch.
_NUMPY_EXP_LIMIT = 8192


@dataclass(frozen=True)
class Sampling(LogitsSettings):
    """How tokens are chosen. The defaults change nothing, and a temperature of 0 takes the likeliest token.

    After the logits processors come the temperature, `top_k`, `top_p` and `min_p`, as in transformers. llama.cpp has
    the temperature last.
    """

    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    is_temperature_last: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("top_k", self.top_k)
        for name in "temperature", "top_p", "min_p":
            check_number(name, getattr(self, name))
        ranges = {
            "temperature": (0 <= self.temperature < math.inf, "0 or more, and finite"),
            "top_p": (0 <= self.top_p <= 1, "from 0 to 1"),
            "min_p": (0 <= self.min_p <= 1, "from 0 to 1"),
        }
        for name, (holds, wanted) in ranges.items():
            if not holds:
                raise ValueError(f"{name} must be {wanted}, got {getattr(self, name)!r}")

    @property
    def is_greedy(self) -> bool:
        return self.temperature < 1e-30 or self.top_p == 0


class Sampler:
    """Chooses the tokens of one sequence. Without a seed, it takes one from the default generator, if it draws."""

    def __init__(
        self, sampling: Sampling, prompt: Iterable[int], seed: int | None, end_ids: Collection[int] = ()
    ) -> None:
        self._sampling, self._processor = sampling, LogitsProcessor(sampling, prompt, end_ids)
        if not sampling.is_greedy:
            entropy = [part % 2**64 for part in default_generator._advance(1)] if seed is None else seed
            self._random = np.random.default_rng(entropy).random

    def __call__(self, logits: Array) -> int:
        """The next token. `logits` is a float32 vector, and is overwritten."""
        self._processor.apply(logits)
        token = int(logits.argmax())  # of a NaN, if there is one
        if (largest := float(logits[token])) == -math.inf:
            raise FloatingPointError(
                "the logits are all -inf: the settings forbid every token, or the model overflowed"
            )
        if not math.isfinite(largest):
            raise FloatingPointError(f"the model's logits hold {largest}: its weights are damaged, or it overflowed")
        if not self._sampling.is_greedy:
            token = self._sample(logits, largest)
        self._processor.extend([token])
        return token

    def _sample(self, logits: Array, largest: float) -> int:
        sampling = self._sampling
        tokens = _largest(logits, sampling.top_k) if 0 < sampling.top_k < len(logits) else None
        logits = logits if tokens is None else logits[tokens]
        weights = _weights(logits, largest, max(1 / sampling.temperature, 1e-30))
        index = self._draw_within(weights, _weights(logits, largest, 1.0) if sampling.is_temperature_last else weights)
        return index if tokens is None else int(tokens[index])

    def _draw_within(self, weights: Array, odds: Array) -> int:
        """Draw by `weights` among the entries whose `odds` pass `top_p` and `min_p`, by drawing until one passes.

        A draw that is refused rules out every lighter entry as well, so about 1 + ln(1 / top_p) are needed.
        """
        top_p, min_p, sums = self._sampling.top_p, self._sampling.min_p, _block_sums(weights)
        nucleus = top_p * float((sums if odds is weights else odds).sum())
        while True:
            start = _BLOCK * self._draw(sums) if len(sums) > 1 else 0
            index = start + self._draw(weights[start : start + _BLOCK])
            own = float(odds[index])
            if own >= 1 or (own >= min_p and top_p == 1):
                return index
            are_left = odds > own if own >= min_p else odds >= min_p
            weights *= are_left
            sums = _block_sums(weights)
            if own >= min_p and (sums.sum() if odds is weights else odds @ are_left) < nucleus:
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
        return as_array(_scaled_exp(wrap_array(logits, resolve("cpu"), is_exposed=False), largest, scale))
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
