"""Rotary position embeddings: each pair of a head's elements is turned by an angle that grows with the position."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.memory.numpy_views import Array
from lamina.core.tensor import Tensor
from lamina.models.layers.attention_spans import Span
from lamina.models.loading.config import ModelError, option
from lamina.ops.array.creation import tensor
from lamina.ops.array.joining import cat
from lamina.transforms.staging.fused import fused

Scaling = Mapping[str, Any]


@fused
def _cosine_and_sine(positions: Tensor, frequencies: Tensor, magnitude: float) -> tuple[Tensor, Tensor]:
    angles = positions[..., None, None, None].to(dtypes.float32) * frequencies
    return angles.cos() * magnitude, angles.sin() * magnitude


@fused
def _rotated(halves: Tensor, cosine: Tensor, sine: Tensor) -> Tensor:
    *leading, _, last = [(0, size, 1) for size in halves._spec.shape]
    swapped = p.slice(halves, index=(*leading, (1, 2, -1), last))  # a view, where `flip` would copy
    return halves * cosine + swapped * sine


class Rotation(NamedTuple):
    """The angles at some positions, each (..., tokens, 1, 2, pairs). The sine is negative for the first half."""

    cosine: Tensor
    sine: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        """Turn (..., tokens, heads, head_dim). Element `i` is paired with element `i + pairs`; any others stay."""
        *leading, head_dim = x.shape
        pairs = self.cosine.shape[-1]
        if 2 * pairs < head_dim:
            return cat([self(x[..., : 2 * pairs]), x[..., 2 * pairs :]], -1)
        return _rotated(x.view(*leading, 2, pairs), *self).reshape(*leading, head_dim)


@dataclass(frozen=True, eq=False)
class Rope:
    """How fast each pair turns: `frequencies / divisors`, in radians per token.

    LongRoPE has other divisors for a sequence of more than `short_context` tokens.
    """

    frequencies: Array
    divisors: Array
    magnitude: float = 1.0
    long_divisors: Array | None = None
    short_context: int | None = None

    @classmethod
    def scaled(cls, theta: float, dimensions: int, scaling: Scaling | None, context: int) -> Rope:
        """From a config's `rope_theta` and `rope_scaling`, for a model that was trained on `context` tokens."""
        scaling = scaling or {}
        kind = option(scaling, "rope_type", str, "default")
        if kind not in _SCALINGS:
            raise ModelError(f"the RoPE scaling {kind!r} is not supported; Lamina has {', '.join(_SCALINGS)}")
        scale, names = _SCALINGS[kind]
        for name, value in scaling.items():
            if name not in ("rope_type", "factor", "original_max_position_embeddings", "finetuned", *names):
                raise ModelError(f"the option {name} = {value!r:.80} of the RoPE scaling {kind!r} is not supported")
        if theta <= 1:
            raise ModelError(f"the config's rope_theta should be more than 1, but is {theta}")
        return scale(theta ** -(np.arange(0, dimensions, 2) / dimensions), theta, scaling, context)

    def speeds(self, length: int) -> Array:
        """The radians per token of each pair, in a sequence of `length` tokens."""
        is_long = self.short_context is not None and length > self.short_context
        return self.frequencies / (self.long_divisors if is_long else self.divisors)

    def at(self, span: Span) -> Rotation:
        """The angles of a span's tokens. Each sequence in it gets the divisors for its own length."""

        def signed(length: int) -> Tensor:
            speeds = self.speeds(length).astype(np.float32)
            return tensor(np.stack([-speeds, speeds]), device=span.positions.device)

        speeds, short = signed(span.length), self.short_context
        if short is not None and span.length > short and (lengths := span.lengths()) is not None:
            speeds = speeds.where(lengths[..., None, None, None] > short, signed(short))
        return Rotation(*_cosine_and_sine(span.positions, speeds, self.magnitude))


def _positive(scaling: Scaling, name: str, *default: float) -> float:
    if (value := option(scaling, name, float, *default)) <= 0:
        raise ModelError(f"the RoPE scaling's {name} should be positive, but is {value}")
    return value


def _unscaled(frequencies: Array, theta: float, scaling: Scaling, context: int) -> Rope:
    return Rope(frequencies, np.ones_like(frequencies))


def _linear(frequencies: Array, theta: float, scaling: Scaling, context: int) -> Rope:
    return Rope(frequencies, np.full_like(frequencies, _positive(scaling, "factor")))


def _blend(slowed: Array, factor: float) -> Array:
    """The divisors that mix each frequency with a share `slowed` of itself over `factor`."""
    share = np.clip(slowed, 0, 1)
    return 1 / (1 - share + share / factor)


def _llama3(frequencies: Array, theta: float, scaling: Scaling, context: int) -> Rope:
    """Pairs that made few turns within the original context are slowed, and those that made many are not."""
    few, many = _positive(scaling, "low_freq_factor"), _positive(scaling, "high_freq_factor")
    turns = frequencies * _positive(scaling, "original_max_position_embeddings", context) / math.tau
    return Rope(frequencies, _blend((many - turns) / max(many - few, 1e-9), _positive(scaling, "factor")))


def yarn_magnitude(factor: float, weight: float = 1.0) -> float:
    return 1 + 0.1 * weight * math.log(max(factor, 1))


def _yarn(frequencies: Array, theta: float, scaling: Scaling, context: int) -> Rope:
    """As `_llama3`, but the blend is linear in the pair's index, and the scores grow a little."""
    original = _positive(scaling, "original_max_position_embeddings", context)
    factor, pairs = _positive(scaling, "factor", context / original), len(frequencies)
    first, last = (
        pairs * math.log(original / (math.tau * _positive(scaling, name, turns)), theta)
        for name, turns in (("beta_fast", 32), ("beta_slow", 1))
    )
    if option(scaling, "truncate", bool, True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    above, below = (option(scaling, name, float, 0) for name in ("mscale", "mscale_all_dim"))
    usual = yarn_magnitude(factor, above) / yarn_magnitude(factor, below) if above and below else yarn_magnitude(factor)
    divisors = _blend((np.arange(pairs) - first) / (last - first or 1e-3), factor)
    return Rope(frequencies, divisors, _positive(scaling, "attention_factor", usual))


def _longrope(frequencies: Array, theta: float, scaling: Scaling, context: int) -> Rope:
    """The divisors are listed."""
    short, long = (np.array(option(scaling, name, tuple[float, ...])) for name in ("short_factor", "long_factor"))
    if any(each.shape != frequencies.shape or each.min() <= 0 for each in (short, long)):
        raise ModelError(f"RoPE's short_factor and long_factor should each hold {len(frequencies)} positive numbers")
    original = _positive(scaling, "original_max_position_embeddings", context)
    factor = _positive(scaling, "factor", context / original)
    usual = math.sqrt(1 + math.log(max(factor, 1), max(original, 2)))
    magnitude = _positive(scaling, "attention_factor", usual)
    if np.array_equal(short, long):
        return Rope(frequencies, short, magnitude)
    return Rope(frequencies, short, magnitude, long, int(original))


_YARN_OPTIONS = ("attention_factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim", "truncate")
# Configs have these for other programs, and transformers passes over them.
_UNREAD_YARN_OPTIONS = ("attn_factor", "extrapolation_factor")

# Each kind of scaling, and the options that it reads.
_SCALINGS: dict[str, tuple[Callable[[Array, float, Scaling, int], Rope], tuple[str, ...]]] = {
    "default": (_unscaled, ()),
    "linear": (_linear, ()),
    "dynamic": (_unscaled, ()),  # it changes only what lies past the trained context, which a model refuses
    "llama3": (_llama3, ("low_freq_factor", "high_freq_factor")),
    "yarn": (_yarn, (*_YARN_OPTIONS, *_UNREAD_YARN_OPTIONS)),
    "longrope": (_longrope, ("attention_factor", "short_factor", "long_factor")),
}
