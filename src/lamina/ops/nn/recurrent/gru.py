"""The gated recurrent unit. Its gates are the reset gate, the update gate and the candidate."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any

from lamina.autodiff.tape.recording import with_direct_vjp
from lamina.core import primitives as p
from lamina.core.tensor import Tensor
from lamina.ops.array.creation import zeros_like
from lamina.ops.nn.recurrent.steps import gate_numbers, in_groups, stacked, summed, unstacked, weight_gradient
from lamina.ops.products.matmul import linear
from lamina.transforms.staging.fused import fused


@fused
def _step(from_input: Tensor, hidden: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, ...]:
    """The new state, the three gates, and what the old state gave to them."""
    from_hidden = p.reshape(linear(hidden, weight, bias), shape=from_input._spec.shape)
    reset, update = ((from_input[:, n] + from_hidden[:, n]).sigmoid() for n in range(2))
    candidate = p.tanh(from_input[:, 2] + reset * from_hidden[:, 2])
    return candidate + update * (hidden - candidate), reset, update, candidate, from_hidden


@fused
def _step_back(
    of_output: Tensor | None,
    of_hidden: Tensor,
    weight: Tensor,
    old_hidden: Tensor,
    reset: Tensor,
    update: Tensor,
    candidate: Tensor,
    from_hidden: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """The cotangents of what the input and the old state gave to the gates, and of the old state."""
    of_hidden = summed(of_hidden, of_output)
    of_candidate = of_hidden * (1 - update) * (1 - candidate * candidate)
    of_update = of_hidden * (old_hidden - candidate) * update * (1 - update)
    of_reset = of_candidate * from_hidden[:, 2] * reset * (1 - reset)
    number = gate_numbers(3, reset)
    of_from_input = p.where(
        number < 2, p.where(number == 0, of_reset[:, None], of_update[:, None]), of_candidate[:, None]
    )
    of_from_hidden = p.where(number < 2, of_from_input, of_from_input * reset[:, None]).flatten(1)
    return of_from_input, of_from_hidden, of_from_hidden @ weight + of_hidden * update


def _run(operands: Sequence[Any], reverse: bool) -> tuple[tuple[Tensor, Tensor], list[tuple[Tensor, ...]]]:
    """The layer's results, and the state and gates before the first step and after each."""
    from_inputs, hidden, weight, bias = operands
    states: list[tuple[Tensor, ...]] = [(hidden,)]
    for from_input in unstacked(from_inputs, len(from_inputs), reverse):
        states.append(_step(from_input, states[-1][0], weight, bias))
    return (stacked([state[0] for state in states[1:]], reverse), states[-1][0].clone()), states


def _fast(needs: Any, *operands: Any, reverse: bool) -> tuple[tuple[Tensor, ...], Any]:
    results, states = _run(operands, reverse)
    return results, (_backward, reverse, operands[2], *chain(*states))


def _backward(
    cotangents: Any, wanted: tuple[bool, ...], reverse: bool, weight: Tensor, hidden: Tensor, *kept: Tensor
) -> list[Tensor | None]:
    states = [(hidden,), *in_groups(kept, 5)]  # as `_step` gave them
    length = len(states) - 1
    of_outputs = unstacked(cotangents[0], length, reverse)
    of_hidden, steps = zeros_like(hidden) if cotangents[1] is None else cotangents[1], []
    for t in reversed(range(length)):
        *of_step, of_hidden = _step_back(of_outputs[t], of_hidden, weight, states[t][0], *states[t + 1][1:])
        steps.append(of_step)
    of_from_inputs, of_from_hidden = (stacked(parts, not reverse) for parts in zip(*steps))
    return [
        of_from_inputs,
        of_hidden,
        weight_gradient(of_from_hidden, stacked([x[0] for x in states[:-1]], reverse)) if wanted[2] else None,
        of_from_hidden.sum((0, 1)) if wanted[3] else None,
    ]


def _operands(input: Tensor, state: Sequence[Tensor], weights: Sequence[Any]) -> list[Any]:
    input_weight, hidden_weight, input_bias, hidden_bias = weights[:4]
    from_input = linear(input, input_weight, input_bias).unflatten(-1, (3, state[0].shape[1]))
    return [from_input, state[0], hidden_weight, hidden_bias]


def gru_layer(input: Tensor, state: Sequence[Tensor], weights: Sequence[Any], reverse: bool) -> tuple[Tensor, ...]:
    """Every state, and the last."""
    operands = _operands(input, state, weights)
    return with_direct_vjp("gru", lambda *xs: _run(xs, reverse)[0], partial(_fast, reverse=reverse), operands)


def gru_step(input: Tensor, state: Sequence[Tensor], weights: Sequence[Any]) -> tuple[Tensor, ...]:
    """The next state."""
    return _step(*_operands(input, state, weights))[:1]
