"""A layer of an LSTM over a whole sequence, as one node of the tape."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from lamina.autodiff.tape import with_direct_vjp
from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.errors import ShapeError
from lamina.core.tensor import Tensor
from lamina.functions.conversion import converted
from lamina.functions.creation import zeros_like
from lamina.functions.joining import stack
from lamina.functions.products import linear
from lamina.transforms.fused import fused


def _gate_numbers(like: Tensor) -> Tensor:
    """Gates lie as (batch, 4, hidden): the input gate, the forget gate, the candidate and the output gate."""
    return p.convert(p.positions(shape=(4, 1), device=like.device), dtype=dtypes.int32)


@fused
def _step(from_input: Tensor, hidden: Tensor, cell: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, ...]:
    """The new hidden and cell states, the tanh of the latter, and the gates."""
    total = from_input + p.reshape(linear(hidden, weight), shape=from_input._spec.shape)
    total = total if bias is None else total + p.reshape(bias, shape=from_input._spec.shape[1:])
    # sigmoid(x) is (1 + tanh(x / 2)) / 2, so that one tanh serves all four.
    half = converted(p.where(_gate_numbers(total) == 2, 1.0, 0.5), total.dtype)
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
    number = _gate_numbers(gates)
    partner = p.where(number < 2, p.where(number == 0, *factors[:2]), p.where(number == 2, *factors[2:4]))
    slope = (1 - gates) * p.where(number == 2, 1 + gates, gates)
    of_gates = (slope * partner * p.where(number < 3, *factors[4:])).flatten(1)
    return of_gates, of_gates @ weight, of_cell * f


def _in_order(steps: Sequence[Any], reverse: bool) -> Sequence[Any]:
    return steps[::-1] if reverse else steps


def _run(operands: Sequence[Any], reverse: bool) -> tuple[tuple[Tensor, Tensor, Tensor], list[tuple[Tensor, ...]]]:
    """The layer's results, and the states and gates before the first step and after each."""
    input, hidden, cell, input_weight, hidden_weight, input_bias, hidden_bias = operands
    bias = (
        input_bias + hidden_bias
        if input_bias is not None and hidden_bias is not None
        else input_bias
        if hidden_bias is None
        else hidden_bias
    )
    states: list[tuple[Tensor, ...]] = [(hidden, cell)]
    for from_input in _in_order(linear(input, input_weight).unflatten(2, (4, hidden.shape[1])).unbind(), reverse):
        states.append(_step(from_input, *states[-1][:2], hidden_weight, bias))
    output = stack(_in_order([state[0] for state in states[1:]], reverse))
    return (output, states[-1][0].clone(), states[-1][1].clone()), states


def _fast(needs: Any, *operands: Any, reverse: bool) -> tuple[tuple[Tensor, ...], Any]:
    results, states = _run(operands, reverse)
    input, hidden, _, input_weight, hidden_weight = operands[:5]

    def backward(cotangents: Any, wanted: tuple[bool, ...]) -> list[Tensor | None]:
        of_outputs = [None] * len(input) if cotangents[0] is None else _in_order(cotangents[0].unbind(), reverse)
        of_hidden, of_cell = (zeros_like(hidden) if x is None else x for x in cotangents[1:])
        steps = []
        for t in reversed(range(len(input))):
            of_step, of_hidden, of_cell = _step_back(
                of_outputs[t], of_hidden, of_cell, hidden_weight, states[t][1], *states[t + 1][2:]
            )
            steps.append(of_step)
        # Each weight's gradient is one product over all the steps.
        of_gates = stack(_in_order(steps, not reverse))
        over_steps = partial(p.contract, of_gates, labels=((0, 1, 2), (0, 1, 3), (2, 3)), name="lstm")
        of_bias = of_gates.sum((0, 1)) if True in wanted[5:] else None
        return [
            of_gates @ input_weight if wanted[0] else None,
            of_hidden,
            of_cell,
            over_steps(input) if wanted[3] else None,
            over_steps(stack(_in_order([state[0] for state in states[:-1]], reverse))) if wanted[4] else None,
            of_bias,
            of_bias,
        ]

    return results, backward


def lstm_layer(
    input: Tensor,
    h0: Tensor,
    c0: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor | None,
    bias_hh: Tensor | None,
    reverse: bool,
) -> tuple[Tensor, ...]:
    """From (time, batch, features) and states (batch, hidden): every hidden state, and the last two states."""
    if not len(input) or h0.shape != c0.shape or h0.shape != (input.shape[1], weight_hh.shape[1]):
        shapes = f"{input._spec.shape} with states {h0._spec.shape} and {c0._spec.shape}"
        raise ShapeError(f"LSTM of {shapes}: expected at least one step, and states of (batch, hidden)")
    operands = [input, h0, c0, weight_ih, weight_hh, bias_ih, bias_hh]
    return with_direct_vjp("lstm", lambda *xs: _run(xs, reverse)[0], partial(_fast, reverse=reverse), operands)
