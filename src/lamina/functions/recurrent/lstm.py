"""Long short-term memory. Its gates are the input gate, the forget gate, the candidate and the output gate."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from lamina.autodiff.tape import with_direct_vjp
from lamina.core import primitives as p
from lamina.core.tensor import Tensor
from lamina.functions.conversion import converted
from lamina.functions.creation import zeros_like
from lamina.functions.products import linear
from lamina.functions.recurrent.steps import gate_numbers, stacked, summed, unstacked, weight_gradient
from lamina.transforms.fused import fused


@fused
def _step(from_input: Tensor, hidden: Tensor, cell: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, ...]:
    """The new hidden and cell states, the tanh of the latter, and the gates."""
    total = from_input + p.reshape(linear(hidden, weight), shape=from_input._spec.shape)
    total = total if bias is None else total + p.reshape(bias, shape=from_input._spec.shape[1:])
    # sigmoid(x) is (1 + tanh(x / 2)) / 2, so that one tanh serves all four.
    half = converted(p.where(gate_numbers(4, total) == 2, 1.0, 0.5), total.dtype)
    gates = p.tanh(total * half) * half + (1 - half)
    cell = gates[:, 1] * cell + gates[:, 0] * gates[:, 2]
    return gates[:, 3] * p.tanh(cell), cell, p.tanh(cell), gates


@fused
def _step_back(
    of_output: Tensor | None,
    of_hidden: Tensor,
    of_cell: Tensor,
    weight: Tensor,
    old_cell: Tensor,
    squashed: Tensor,
    gates: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """The cotangents of the gates before their activations, and of the states before this step."""
    i, f, g, o = (gates[:, n] for n in range(4))
    of_hidden = of_hidden if of_output is None else of_hidden + of_output
    of_cell = of_cell + of_hidden * o * (1 - squashed * squashed)
    factors = [x[:, None] for x in (g, old_cell, i, squashed, of_cell, of_hidden)]
    number = gate_numbers(4, gates)
    partner = p.where(number < 2, p.where(number == 0, *factors[:2]), p.where(number == 2, *factors[2:4]))
    slope = (1 - gates) * p.where(number == 2, 1 + gates, gates)
    of_gates = (slope * partner * p.where(number < 3, *factors[4:])).flatten(1)
    return of_gates, of_gates @ weight, of_cell * f


def _run(operands: Sequence[Any], reverse: bool) -> tuple[tuple[Tensor, Tensor, Tensor], list[tuple[Tensor, ...]]]:
    """The layer's results, and the states and gates before the first step and after each."""
    input, hidden, cell, input_weight, hidden_weight, input_bias, hidden_bias, projection = operands
    bias = summed(input_bias, hidden_bias)
    states: list[tuple[Tensor, ...]] = [(hidden, cell)]
    for from_input in unstacked(linear(input, input_weight).unflatten(2, (4, cell.shape[1])), len(input), reverse):
        state = _step(from_input, *states[-1][:2], hidden_weight, bias)
        states.append(state if projection is None else (linear(state[0], projection), *state[1:], state[0]))
    output = stacked([state[0] for state in states[1:]], reverse)
    return (output, states[-1][0].clone(), states[-1][1].clone()), states


def _fast(needs: Any, *operands: Any, reverse: bool) -> tuple[tuple[Tensor, ...], Any]:
    results, states = _run(operands, reverse)
    input, hidden, cell, input_weight, hidden_weight, _, _, projection = operands

    def backward(cotangents: Any, wanted: tuple[bool, ...]) -> list[Tensor | None]:
        of_outputs = unstacked(cotangents[0], len(input), reverse)
        of_hidden, of_cell = (zeros_like(like) if x is None else x for x, like in zip(cotangents[1:], (hidden, cell)))
        steps, of_projected = [], []
        for t in reversed(range(len(input))):
            of_output = of_outputs[t]
            if projection is not None:
                of_projected.append(summed(of_hidden, of_output))
                of_output, of_hidden = None, of_projected[-1] @ projection
            of_step, of_hidden, of_cell = _step_back(
                of_output, of_hidden, of_cell, hidden_weight, states[t][1], *states[t + 1][2:4]
            )
            steps.append(of_step)
        of_gates = stacked(steps, not reverse)
        of_bias = of_gates.sum((0, 1)) if True in wanted[5:7] else None
        return [
            of_gates @ input_weight if wanted[0] else None,
            of_hidden,
            of_cell,
            weight_gradient(of_gates, input) if wanted[3] else None,
            weight_gradient(of_gates, stacked([x[0] for x in states[:-1]], reverse)) if wanted[4] else None,
            of_bias,
            of_bias,
            weight_gradient(stacked(of_projected, True), stacked([x[4] for x in states[1:]], False))
            if wanted[7]
            else None,
        ]

    return results, backward


def lstm_layer(input: Tensor, state: Sequence[Tensor], weights: Sequence[Any], reverse: bool) -> tuple[Tensor, ...]:
    """Every hidden state, and the last hidden and cell states."""
    operands = [input, *state, *weights]
    return with_direct_vjp("lstm", lambda *xs: _run(xs, reverse)[0], partial(_fast, reverse=reverse), operands)


def lstm_step(input: Tensor, state: Sequence[Tensor], weights: Sequence[Any]) -> tuple[Tensor, ...]:
    """The next hidden and cell states."""
    input_weight, hidden_weight, input_bias, hidden_bias = weights
    from_input = linear(input, input_weight, input_bias).unflatten(1, (4, state[1].shape[1]))
    return _step(from_input, *state, hidden_weight, hidden_bias)[:2]
