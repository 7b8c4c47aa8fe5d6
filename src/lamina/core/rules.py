"""Tables that higher floors fill: how each op behaves under each transform, and who keeps the tape."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

# rule(result, *operands, *tangents, **params) -> the result's tangent. A tangent of None is zero.
jvp: dict[Any, Callable[..., Any]] = {}

# rule(index, cotangent, *operands, **params) -> the cotangent of the operand at `index`, in which the op is linear.
transpose: dict[Any, Callable[..., Any]] = {}

# rule(operands, is_batched, **params) -> results. The batch is the first dimension, of operands and results alike.
batching: dict[Any, Callable[..., Any]] = {}

# rule(op, operands, params) -> an `Opaque` for the call. Its derivative depends on what becomes of its results.
choosing: dict[Any, Callable[..., Any]] = {}

# The ops that are linear in all their floating-point operands together. The tape calls their transposes as they are.
linear: set[Any] = set()


class Hooks:
    """What dispatch calls in the floors above it."""

    # record(op, operands, params, key as a list) -> results: run an op whose operands may have a history.
    record: Callable[..., Any]
    # record_write(op, operands, params, destinations) -> whether it did the write, which it does if it is tracked.
    record_write: Callable[..., bool]
    # record_opaque(op, operands) -> results: run an op that brings its own rules, once no observer is left to see it.
    record_opaque: Callable[..., Any]
    # dispatch_signed(op, operands, params, out) -> results: `dispatch`, if an operand is a view such as `z.conj()`.
    dispatch_signed: Callable[..., Any]
    # write_signed(op, operands, params, destinations): an untracked write, if a destination is such a view.
    write_signed: Callable[..., None]
    # derive(op, specs, params, needs) -> the forward and backward graphs of any other op, and their extents' values.
    derive: Callable[..., Any]


hooks = Hooks()
