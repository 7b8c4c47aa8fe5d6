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
from lamina.ops.array.joining import cat, stack
from lamina.ops.nn.recurrent.steps import (
    before_each_step,
    each_step,
    gate_numbers,
    in_groups,
    in_order,
    stacked,
    stretches_of,
    summed,
    weight_gradient,
)
from lamina.ops.products.matmul import linear
from lamina.transforms.staging.fused import fused


@fused
def _step(from_input: Tensor, hidden: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, ...]:
    """The new state, the three gates, and what the old state gave to them."""
    from_hidden = p.reshape(linear(hidden, weight, bias), shape=from_input._spec.shape)
    reset, update = ((from_input[:, n] + from_hidden[:, n]).sigmoid() for n in range(2))
    candidate = p.tanh(from_input[:, 2] + reset * from_hidden[:, 2])
    return candidate + update * (hidden - candidate), reset, update, candidate, from_hidden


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


@fused
def _steps(
    from_inputs: Tensor, hidden: Tensor, weight: Tensor, bias: Tensor | None, reverse: bool, saves: bool
) -> tuple[Tensor, ...]:
    """The last state and every state. If it `saves`, also the rest of what `_step` gave, stacked as it ran."""
    steps = []
    for from_input in in_order(each_step(from_inputs), reverse):
        steps.append(_step(from_input, hidden, weight, bias))
        hidden = steps[-1][0]
    outputs, *others = zip(*steps)
    return hidden, stacked(outputs, reverse), *map(stack, others if saves else ())


@fused
def _steps_back(
    of_outputs: Tensor | None,
    of_hidden: Tensor,
    weight: Tensor,
    first: Tensor,
    outputs: Tensor,
    reset: Tensor,
    update: Tensor,
    candidate: Tensor,
    from_hidden: Tensor,
    reverse: bool,
) -> tuple[Tensor, ...]:
    """The cotangents of the first state, and of what every step's input and old state gave to the gates."""
    states, steps = [first, *in_order(each_step(outputs), reverse)], []
    given: Sequence[Any] = [None] * len(outputs) if of_outputs is None else in_order(each_step(of_outputs), reverse)
    for t in reversed(range(len(given))):
        gates = [x[t] for x in (reset, update, candidate, from_hidden)]
        *of_step, of_hidden = _step_back(given[t], of_hidden, weight, states[t], *gates)
        steps.append(of_step)
    return of_hidden, *[stacked(parts, not reverse) for parts in zip(*steps)]


def _run(operands: Sequence[Any], reverse: bool, saves: bool) -> tuple[tuple[Tensor, ...], list[tuple[Any, ...]]]:
    """The layer's results, and for each stretch of steps, its first state, its outputs and what it saved."""
    (from_inputs, hidden, weight, bias), stretches = operands, []
    for stretch in stretches_of(from_inputs, reverse):
        first, (hidden, *rest) = hidden, _steps(stretch, hidden, weight, bias, reverse, saves)
        stretches.append((first, *rest))
    return (cat(in_order([x[1] for x in stretches], reverse)), hidden), stretches


def _fast(needs: Any, *operands: Any, reverse: bool) -> tuple[tuple[Tensor, ...], Any]:
    results, stretches = _run(operands, reverse, True in needs)
    return results, (_backward, reverse, operands[2], *chain(*stretches))


def _backward(
    cotangents: Any, wanted: tuple[bool, ...], reverse: bool, weight: Tensor, *kept: Tensor
) -> list[Tensor | None]:
    stretches, parts = in_groups(kept, 6), []  # as `_run` gave them
    of_outputs = [None] * len(stretches) if cotangents[0] is None else stretches_of(cotangents[0], reverse)
    of_hidden = zeros_like(kept[0]) if cotangents[1] is None else cotangents[1]
    for of_output, saved in zip(of_outputs[::-1], stretches[::-1]):
        of_hidden, *part = _steps_back(of_output, of_hidden, weight, *saved, reverse)
        parts.append(part)
    of_from_inputs, of_from_hidden = (cat(in_order(each, not reverse)) for each in zip(*parts))
    states = before_each_step(kept[0], [x[1] for x in stretches], reverse) if wanted[2] else None
    return [
        of_from_inputs,
        of_hidden,
        None if states is None else weight_gradient(of_from_hidden, states),
        of_from_hidden.sum((0, 1)) if wanted[3] else None,
    ]


def _operands(input: Tensor, state: Sequence[Tensor], weights: Sequence[Any]) -> list[Any]:
    input_weight, hidden_weight, input_bias, hidden_bias = weights[:4]
    from_input = linear(input, input_weight, input_bias).unflatten(-1, (3, state[0].shape[1]))
    return [from_input, state[0], hidden_weight, hidden_bias]


def gru_layer(input: Tensor, state: Sequence[Tensor], weights: Sequence[Any], reverse: bool) -> tuple[Tensor, ...]:
    """Every state, and the last."""
    operands = _operands(input, state, weights)
    return with_direct_vjp("gru", lambda *xs: _run(xs, reverse, False)[0], partial(_fast, reverse=reverse), operands)


def gru_step(input: Tensor, state: Sequence[Tensor], weights: Sequence[Any]) -> tuple[Tensor, ...]:
    """The next state."""
    return _step(*_operands(input, state, weights))[:1]
