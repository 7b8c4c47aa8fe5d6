"""What the kinds of recurrent layer share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.tensor import Tensor
from lamina.ops.array.joining import cat, stack

# This many steps are one op, which shares out what Python spends on an op. Each count up to it has its own trace.
_STEPS_PER_OP = 8


def gate_numbers(count: int, like: Tensor) -> Tensor:
    """Which gate each element belongs to, where they lie as (batch, gate, hidden)."""
    return p.convert(p.positions(shape=(count, 1), device=like.device), dtype=dtypes.int32)


def in_order(steps: Sequence[Any], reverse: bool) -> Sequence[Any]:
    """From the order of time to the order in which a layer runs, or back."""
    return steps[::-1] if reverse else steps


def in_groups(items: Sequence[Any], size: int) -> list[Sequence[Any]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def stretches_of(sequence: Tensor, reverse: bool) -> Sequence[Tensor]:
    """The pieces that are one op each, in the order in which they run."""
    return in_order(sequence.split(_STEPS_PER_OP), reverse)


def each_step(stretch: Tensor) -> list[Tensor]:
    return [stretch[t] for t in range(len(stretch))]


def before_each_step(first: Tensor, outputs: Sequence[Tensor], reverse: bool) -> Tensor:
    """The state that each step began with, from the first state and each stretch's outputs."""
    last = outputs[-1][1:] if reverse else outputs[-1][:-1]
    return cat(in_order([first[None], *outputs[:-1], last], reverse))


def unstacked(sequence: Tensor | None, length: int, reverse: bool) -> Sequence[Any]:
    """The steps of a sequence, or of a cotangent that may be absent, in the order in which they run."""
    return [None] * length if sequence is None else in_order(sequence.unbind(), reverse)


def stacked(steps: Sequence[Tensor], reverse: bool) -> Tensor:
    """The inverse of `unstacked`."""
    return stack(in_order(steps, reverse))


def weight_gradient(of_results: Tensor, inputs: Tensor) -> Tensor:
    """One product over all steps, of two tensors of (time, batch, features)."""
    return p.contract(of_results, inputs, labels=((0, 1, 2), (0, 1, 3), (2, 3)), name="recurrent layer")


def summed(first: Tensor | None, second: Tensor | None) -> Any:
    """The sum of those that are there."""
    return second if first is None else first if second is None else first + second
