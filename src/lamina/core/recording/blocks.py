"""Recording many ops as one step, so that the Python which calls them runs only the first time."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

from lamina.core.dispatch import state
from lamina.core.recording.tracing import active_traces

# From operands to results. Both are tensors, numbers, and constants such as None.
BlockFunction: TypeAlias = Callable[[Sequence[Any]], Sequence[Any]]


def takes_blocks() -> bool:
    """Whether this thread's ops go straight to a recorder that keeps blocks, with no tape or observer on the way."""
    return getattr(state.executor, "takes_blocks", False) and not (
        state.grad_enabled or state.observer or active_traces
    )


def record_block(key: Hashable, function: BlockFunction, operands: Sequence[Any]) -> Sequence[Any] | None:
    """Record the ops of `function(operands)` in one go, and give its results. None if they must be called one by one.

    The function is called on stand-ins, once for a key that recurs and operands of the same layouts. So it must do
    nothing but call ops, and the key must hold all else that decides which. It may pass an `int`, `float` or `complex`
    operand to an op on tensors, but not look at it or compute with it. Other operands, such as a `bool`, join the key.
    """
    return state.executor.record_block(key, function, operands) if takes_blocks() else None  # type: ignore[union-attr]


def as_one_step(key: Hashable, function: BlockFunction, operands: Sequence[Any]) -> Sequence[Any]:
    """`function(operands)`, by way of `record_block` where that can be."""
    results = record_block(key, function, operands)
    return function(operands) if results is None else results
