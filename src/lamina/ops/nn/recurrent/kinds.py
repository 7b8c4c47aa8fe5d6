"""The kinds of recurrent layer under PyTorch's names for them, and running them in stacks and on packed batches.

A state is a sequence of tensors of (batch, features): two for an LSTM, and one otherwise. Weights are the input's and
the state's matrices, their biases or None and, for a whole layer, an LSTM's projection or None.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from lamina.core.autocast import in_full_precision, in_low_precision
from lamina.core.tensor import Tensor
from lamina.ops.array.joining import cat, stack
from lamina.ops.nn.dropout import dropout
from lamina.ops.nn.recurrent.elman import elman_layer, elman_step
from lamina.ops.nn.recurrent.gru import gru_layer, gru_step
from lamina.ops.nn.recurrent.lstm import lstm_layer, lstm_step
from lamina.ops.nn.recurrent.steps import in_order


class Kind(NamedTuple):
    gates: int
    # From (input, state, weights, reverse), with an input of (time, batch, features): the outputs, then the last state.
    layer: Callable[..., tuple[Tensor, ...]]
    # From (input, state, weights), with an input of (batch, features): the next state.
    step: Callable[..., tuple[Tensor, ...]]


def _in_dtype_of_state(function: Callable[..., Any]) -> Callable[..., Any]:
    low, full = in_low_precision(function), in_full_precision(function)
    return lambda input, state, *rest: (low if state[-1].dtype.itemsize == 2 else full)(input, state, *rest)


def _elman(is_relu: bool) -> Kind:
    return Kind(1, *[in_low_precision(partial(function, is_relu=is_relu)) for function in (elman_layer, elman_step)])


# Under autocast, each runs wholly in the dtype that its result has in PyTorch.
KINDS = {
    "LSTM": Kind(4, in_low_precision(lstm_layer), _in_dtype_of_state(lstm_step)),
    "GRU": Kind(3, _in_dtype_of_state(gru_layer), _in_dtype_of_state(gru_step)),
    "RNN_TANH": _elman(is_relu=False),
    "RNN_RELU": _elman(is_relu=True),
}


def packed_layer(
    kind: Kind, batch_sizes: Sequence[int], data: Tensor, state: Sequence[Tensor], weights: Sequence[Any], reverse: bool
) -> tuple[Tensor, ...]:
    """`kind.layer` for the rows of a packed batch. Each stretch of steps with one batch size is a dense sequence."""
    shapes = [(len(list(steps)), batch) for batch, steps in groupby(batch_sizes)]
    stretches = data.split([length * batch for length, batch in shapes])
    outputs = []
    for stretch, (length, batch) in in_order(list(zip(stretches, shapes)), reverse):
        output, *last = kind.layer(stretch.unflatten(0, (length, batch)), [x[:batch] for x in state], weights, reverse)
        outputs.append(output.flatten(0, 1))
        # The other sequences have ended or, in reverse, not begun. They keep their state.
        state = [new if batch == len(old) else cat([new, old[batch:]]) for new, old in zip(last, state)]
    return cat(in_order(outputs, reverse)), *state


def run_stack(
    layer: Callable[..., tuple[Tensor, ...]],
    steps: Tensor,
    state: Sequence[Tensor],
    weights: Sequence[Sequence[Any]],
    bidirectional: bool,
    dropout_p: float,
) -> tuple[Tensor, list[Tensor]]:
    """The top layer's outputs and the last state. `weights` and each part of `state` go by layer and direction."""
    directions, outputs, last_states = 1 + bidirectional, [], []
    for number, (first, own) in enumerate(zip(zip(*[x.unbind() for x in state]), weights)):
        reverse = number % directions == 1
        if number and not reverse:
            steps = dropout(steps, dropout_p)
        output, *last = layer(steps, first, own, reverse)
        outputs.append(output)
        last_states.append(last)
        if reverse or not bidirectional:
            steps = cat(outputs[-2:], -1) if bidirectional else output
    return steps, [stack(parts) for parts in zip(*last_states)]
