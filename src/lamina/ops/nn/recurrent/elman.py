"""The plain recurrent layer, whose state is the tanh or the ReLU of a linear map."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from lamina.autodiff.tape.recording import with_direct_vjp
from lamina.core import primitives as p
from lamina.core.tensor import Tensor
from lamina.ops.array.creation import zeros_like
from lamina.ops.nn.recurrent.steps import stacked, summed, unstacked, weight_gradient
from lamina.ops.products.matmul import linear
from lamina.transforms.staging.fused import fused


@fused
def _step(from_input: Tensor, hidden: Tensor, weight: Tensor, is_relu: bool) -> Tensor:
    total = from_input + linear(hidden, weight)
    return total.relu() if is_relu else p.tanh(total)


@fused
def _step_back(
    of_output: Tensor | None, of_hidden: Tensor, weight: Tensor, hidden: Tensor, is_relu: bool
) -> tuple[Tensor, Tensor]:
    """The cotangents of the sum before its activation, and of the state before this step."""
    of_hidden = summed(of_hidden, of_output)
    of_total = p.where(hidden <= 0, 0, of_hidden) if is_relu else of_hidden * (1 - hidden * hidden)
    return of_total, of_total @ weight


def _run(operands: Sequence[Any], reverse: bool, is_relu: bool) -> tuple[tuple[Tensor, Tensor], list[Tensor]]:
    """The layer's results, and the state before the first step and after each."""
    from_inputs, hidden, weight = operands
    states = [hidden]
    for from_input in unstacked(from_inputs, len(from_inputs), reverse):
        states.append(_step(from_input, states[-1], weight, is_relu))
    return (stacked(states[1:], reverse), states[-1].clone()), states


def _fast(needs: Any, *operands: Any, reverse: bool, is_relu: bool) -> tuple[tuple[Tensor, ...], Any]:
    results, states = _run(operands, reverse, is_relu)
    return results, (_backward, reverse, is_relu, operands[2], *states)


def _backward(
    cotangents: Any, wanted: tuple[bool, ...], reverse: bool, is_relu: bool, weight: Tensor, *states: Tensor
) -> list[Tensor | None]:
    length, hidden = len(states) - 1, states[0]
    of_outputs = unstacked(cotangents[0], length, reverse)
    of_hidden, steps = zeros_like(hidden) if cotangents[1] is None else cotangents[1], []
    for t in reversed(range(length)):
        of_step, of_hidden = _step_back(of_outputs[t], of_hidden, weight, states[t + 1], is_relu)
        steps.append(of_step)
    of_totals = stacked(steps, not reverse)
    return [of_totals, of_hidden, weight_gradient(of_totals, stacked(states[:-1], reverse)) if wanted[2] else None]


def _operands(input: Tensor, state: Sequence[Tensor], weights: Sequence[Any]) -> list[Any]:
    input_weight, hidden_weight, input_bias, hidden_bias = weights[:4]
    return [linear(input, input_weight, summed(input_bias, hidden_bias)), state[0], hidden_weight]


def elman_layer(
    input: Tensor, state: Sequence[Tensor], weights: Sequence[Any], reverse: bool, *, is_relu: bool
) -> tuple[Tensor, ...]:
    """Every state, and the last."""
    fast = partial(_fast, reverse=reverse, is_relu=is_relu)
    return with_direct_vjp("rnn", lambda *xs: _run(xs, reverse, is_relu)[0], fast, _operands(input, state, weights))


def elman_step(input: Tensor, state: Sequence[Tensor], weights: Sequence[Any], *, is_relu: bool) -> tuple[Tensor, ...]:
    """The next state."""
    return (_step(*_operands(input, state, weights), is_relu),)
