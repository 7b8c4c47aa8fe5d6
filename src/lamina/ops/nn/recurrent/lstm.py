"""Long short-term memory. Its gates are the input gate, the forget gate, the candidate and the output gate."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any

from lamina.autodiff.tape.recording import with_direct_vjp
from lamina.core import primitives as p
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted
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
def _step(from_input: Tensor, hidden: Tensor, cell: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, ...]:
    """The new hidden and cell states, the tanh of the latter, and the gates."""
    total = from_input + p.reshape(linear(hidden, weight), shape=from_input._spec.shape)
    total = total if bias is None else total + p.reshape(bias, shape=from_input._spec.shape[1:])
    # sigmoid(x) is (1 + tanh(x / 2)) / 2, so that one tanh serves all four.
    half = converted(p.where(gate_numbers(4, total) == 2, 1.0, 0.5), total.dtype)
    gates = p.tanh(total * half) * half + (1 - half)
    cell = gates[:, 1] * cell + gates[:, 0] * gates[:, 2]
    return gates[:, 3] * p.tanh(cell), cell, p.tanh(cell), gates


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
    of_hidden = summed(of_hidden, of_output)
    of_cell = of_cell + of_hidden * o * (1 - squashed * squashed)
    factors = [x[:, None] for x in (g, old_cell, i, squashed, of_cell, of_hidden)]
    number = gate_numbers(4, gates)
    partner = p.where(number < 2, p.where(number == 0, *factors[:2]), p.where(number == 2, *factors[2:4]))
    slope = (1 - gates) * p.where(number == 2, 1 + gates, gates)
    of_gates = (slope * partner * p.where(number < 3, *factors[4:])).flatten(1)
    return of_gates, of_gates @ weight, of_cell * f


@fused
def _steps(
    from_inputs: Tensor,
    hidden: Tensor,
    cell: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    projection: Tensor | None,
    reverse: bool,
    saves: bool,
) -> tuple[Tensor, ...]:
    """The last states and every hidden state. If it `saves`, also what `_step` gave, stacked as it ran."""
    outputs, steps = [], []
    for from_input in in_order(each_step(from_inputs), reverse):
        steps.append(_step(from_input, hidden, cell, weight, bias))
        hidden, cell = steps[-1][0] if projection is None else linear(steps[-1][0], projection), steps[-1][1]
        outputs.append(hidden)
    unprojected, *others = zip(*steps)
    saved = [*others, *([] if projection is None else [unprojected])] if saves else []
    return hidden, cell, stacked(outputs, reverse), *map(stack, saved)


@fused
def _steps_back(
    of_outputs: Tensor | None,
    of_hidden: Tensor,
    of_cell: Tensor,
    weight: Tensor,
    projection: Tensor | None,
    first_cell: Tensor,
    cells: Tensor,
    squashed: Tensor,
    gates: Tensor,
    reverse: bool,
) -> tuple[Tensor, ...]:
    """The cotangents of the first states and of every step's gates; and with a projection, of its results."""
    old_cells, of_steps, of_projected = [first_cell, *each_step(cells)], [], []
    given: Sequence[Any] = [None] * len(cells) if of_outputs is None else in_order(each_step(of_outputs), reverse)
    for t in reversed(range(len(given))):
        of_output = given[t]
        if projection is not None:
            of_projected.append(summed(of_hidden, of_output))
            of_output, of_hidden = None, of_projected[-1] @ projection
        of_step, of_hidden, of_cell = _step_back(
            of_output, of_hidden, of_cell, weight, old_cells[t], squashed[t], gates[t]
        )
        of_steps.append(of_step)
    results = of_hidden, of_cell, stacked(of_steps, not reverse)
    return (*results, stacked(of_projected, True)) if of_projected else results


def _run(operands: Sequence[Any], reverse: bool, saves: bool) -> tuple[tuple[Tensor, ...], list[tuple[Any, ...]]]:
    """The layer's results, and for each stretch of steps, its first cell state, its outputs and what it saved."""
    input, hidden, cell, input_weight, hidden_weight, input_bias, hidden_bias, projection = operands
    weights, stretches = (hidden_weight, summed(input_bias, hidden_bias), projection), []
    for from_inputs in stretches_of(linear(input, input_weight).unflatten(2, (4, cell.shape[1])), reverse):
        first_cell, (hidden, cell, *rest) = cell, _steps(from_inputs, hidden, cell, *weights, reverse, saves)
        stretches.append((first_cell, *rest))
    return (cat(in_order([x[1] for x in stretches], reverse)), hidden, cell), stretches


def _fast(needs: Any, *operands: Any, reverse: bool) -> tuple[tuple[Tensor, ...], Any]:
    results, stretches = _run(operands, reverse, True in needs)
    return results, (_backward, reverse, *operands[:5], operands[7], *chain(*stretches))


def _backward(cotangents: Any, wanted: tuple[bool, ...], reverse: bool, *kept: Any) -> list[Tensor | None]:
    input, hidden, cell, input_weight, hidden_weight, projection = kept[:6]
    stretches = in_groups(kept[6:], 5 if projection is None else 6)  # as `_run` gave them

    of_outputs = [None] * len(stretches) if cotangents[0] is None else stretches_of(cotangents[0], reverse)
    of_hidden, of_cell = (zeros_like(like) if x is None else x for x, like in zip(cotangents[1:], (hidden, cell)))
    parts = []
    for of_output, (first_cell, _, *saved) in zip(of_outputs[::-1], stretches[::-1]):
        of_hidden, of_cell, *part = _steps_back(
            of_output, of_hidden, of_cell, hidden_weight, projection, first_cell, *saved[:3], reverse
        )
        parts.append(part)
    of_gates = cat(in_order([x[0] for x in parts], not reverse))
    of_bias = of_gates.sum((0, 1)) if True in wanted[5:7] else None
    return [
        of_gates @ input_weight if wanted[0] else None,
        of_hidden,
        of_cell,
        weight_gradient(of_gates, input) if wanted[3] else None,
        weight_gradient(of_gates, before_each_step(hidden, [x[1] for x in stretches], reverse)) if wanted[4] else None,
        of_bias,
        of_bias,
        weight_gradient(cat([x[1] for x in parts[::-1]]), cat([x[5] for x in stretches])) if wanted[7] else None,
    ]


def lstm_layer(input: Tensor, state: Sequence[Tensor], weights: Sequence[Any], reverse: bool) -> tuple[Tensor, ...]:
    """Every hidden state, and the last hidden and cell states."""
    operands, fast = [input, *state, *weights], partial(_fast, reverse=reverse)
    return with_direct_vjp("lstm", lambda *xs: _run(xs, reverse, False)[0], fast, operands)


def lstm_step(input: Tensor, state: Sequence[Tensor], weights: Sequence[Any]) -> tuple[Tensor, ...]:
    """The next hidden and cell states."""
    input_weight, hidden_weight, input_bias, hidden_bias = weights
    from_input = linear(input, input_weight, input_bias).unflatten(1, (4, state[1].shape[1]))
    return _step(from_input, *state, hidden_weight, hidden_bias)[:2]
