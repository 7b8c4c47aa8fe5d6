"""Connectionist temporal classification: the likelihood of a transcript, summed over its alignments with the frames.

An alignment walks through the states blank, label 1, blank, label 2, ..., blank. At each frame it stays, moves on by
one, or skips the blank between two labels that differ.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from typing import TypeAlias

from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.autocast import in_full_precision
from lamina.core.errors import ShapeError
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted, widened
from lamina.ops.array.creation import tensor
from lamina.ops.array.ranges import arange
from lamina.ops.checks import require_floats
from lamina.ops.nn.losses.elementwise import reduced, reduction_of
from lamina.ops.nn.padding import pad
from lamina.transforms.staging.fused import fused

Lengths: TypeAlias = Tensor | Sequence[int] | int

# A frame is little work, so one op takes several.
_FRAMES_AT_ONCE = 8


def _log_of_sum(*terms: Tensor) -> Tensor:
    """`logsumexp` of the terms, with a slope of zero, not NaN, where they are all -inf."""
    peak = p.detach(reduce(p.maximum, terms))
    is_impossible = peak == -math.inf
    total = sum(p.exp(term - p.where(is_impossible, 0, peak)) for term in terms)
    return peak + p.log(p.where(is_impossible, 1, total))


@fused
def _advance(reached: Tensor, emitted: Tensor, can_skip: Tensor, is_running: Tensor) -> Tensor:
    """The log-probability of being in each state (batch, states), some frames later."""
    for frame, runs in zip(emitted.unbind(), is_running.unbind()):
        earlier = pad(reached, (2, 0), value=-math.inf)
        arriving = _log_of_sum(reached, earlier[:, 1:-1], p.where(can_skip, earlier[:, :-2], -math.inf))
        reached = p.where(runs, arriving + frame, reached)
    return reached


@fused
def _as_if_normalized(losses: Tensor, log_probs: Tensor, is_running: Tensor, zero_infinity: bool) -> Tensor:
    return p.where(losses == math.inf, 0.0 if zero_infinity else math.inf, losses)


@_as_if_normalized.jvp
def _(
    result: Tensor,
    losses: Tensor,
    log_probs: Tensor,
    is_running: Tensor,
    zero_infinity: bool,
    losses_dot: Tensor | None,
    dot: Tensor,
    _: None,
) -> Tensor:
    """PyTorch's gradient is that by the logits of a `log_softmax`. Behind a real one, the added term cancels."""
    is_infinite = losses == math.inf
    slopes = p.where(is_infinite[:, None], 0.0 if zero_infinity else math.nan, p.exp(log_probs))
    added = (p.where(is_running, slopes, 0) * dot).sum((0, 2))
    return added if losses_dot is None else added + p.where(is_infinite, 0, losses_dot)


def _listed(role: str, lengths: Lengths, batch: int, longest: int) -> list[int]:
    if isinstance(lengths, Tensor):
        dtypes.require(f"ctc_loss's {role}", lengths.dtype, (dtypes.INTEGER,))
        lengths = lengths.flatten().tolist()
    values = [operator.index(n) for n in (lengths if isinstance(lengths, Sequence) else [lengths])]
    if len(values) != batch or not all(0 <= n <= longest for n in values):
        raise ShapeError(f"ctc_loss: expected {batch} {role} from 0 to {longest}, got {values}")
    return values


def _in_rows(targets: Tensor, lengths: list[int]) -> Tensor:
    """A row for each transcript, as long as the longest. What lies beyond its end is arbitrary."""
    if targets.ndim == 2:
        return targets[:, : max(lengths)]
    if sum(lengths) != len(targets):
        raise ShapeError(f"ctc_loss: the target_lengths add up to {sum(lengths)}, but there are {len(targets)} targets")
    starts = tensor([0, *accumulate(lengths[:-1])], device=targets.device)
    return targets[(starts[:, None] + arange(max(lengths), device=targets.device)).clamp_max(len(targets) - 1)]


@shortcut
def _losses(
    scores: Tensor, labels: Tensor, lengths: Tensor, durations: Tensor, longest: int, blank: int, zero_infinity: bool
) -> Tensor:
    """Each transcript's loss. The `longest` duration is given, so that no value is read."""
    (frames, batch, _), device = scores.shape, scores.device
    labels = p.where(arange(labels.shape[1], device=device) < lengths[:, None], labels, blank)
    # The class of each state. Those beyond a transcript's end are blanks.
    states = pad(pad(labels[..., None], (1, 0), value=blank).flatten(1), (0, 1), value=blank)
    can_skip = states != pad(states, (2, 0), value=blank)[:, :-2]
    is_running = (arange(frames, device=device)[:, None] < durations)[..., None]
    emitted = scores.gather(2, states.expand(frames, -1, -1))

    reached = pad(scores.new_zeros(batch, 1), (0, states.shape[1] - 1), value=-math.inf)
    whole, rest = divmod(longest, _FRAMES_AT_ONCE)
    sizes = [*[_FRAMES_AT_ONCE] * whole, *[1] * rest, frames - longest]
    for stretch, runs in zip(emitted.split(sizes)[:-1], is_running.split(sizes)):
        reached = _advance(reached, stretch, can_skip, runs)

    # An alignment ends in the last label or in the blank after it.
    ends = pad(reached, (1, 0), value=-math.inf).gather(1, 2 * lengths[:, None] + arange(2, device=device))
    return _as_if_normalized(-_log_of_sum(*ends.unbind(1)), scores, is_running, zero_infinity)


@in_full_precision
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Minus the log-likelihood of each transcript, given `log_probs` of shape (frames, [batch,] classes).

    `targets` has a padded row for each transcript, or all of them end to end. "mean" first divides each loss by its
    transcript's length. One that cannot be aligned has an infinite loss, or with `zero_infinity` none.
    """
    require_floats("ctc_loss", log_probs)
    reduction, device = reduction_of("ctc_loss", None, None, reduction), log_probs.device
    scores = log_probs[:, None] if log_probs.ndim == 2 else log_probs
    if scores.ndim != 3 or not scores.numel() or not 0 <= blank < scores.shape[2]:
        raise ShapeError(
            f"ctc_loss: expected (frames, [batch,] classes) with class {blank}, got {log_probs._spec.shape}"
        )
    frames, batch, _ = scores.shape
    if targets.ndim != 1 and targets._spec.shape[:-1] != (batch,):
        raise ShapeError(f"ctc_loss: expected targets in one row or in {batch}, got shape {targets._spec.shape}")
    durations = _listed("input_lengths", input_lengths, batch, frames)
    lengths = _listed("target_lengths", target_lengths, batch, targets.shape[-1])
    labels = _in_rows(targets.to(device, dtypes.int64), lengths)
    counts, spans = tensor([lengths, durations], device=device).unbind()
    losses = _losses(widened(scores), labels, counts, spans, max(durations), blank, bool(zero_infinity))
    losses = losses / counts.clamp_min(1) if reduction == "mean" else losses
    return converted(reduced(losses.reshape(log_probs.shape[1:-1]), reduction), log_probs.dtype)
