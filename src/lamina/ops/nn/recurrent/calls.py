"""Recurrent layers and cells as functions of their weights."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from lamina.autodiff.shortcuts import shortcut
from lamina.core.errors import ShapeError
from lamina.core.tensor import Tensor
from lamina.ops.nn.recurrent.kinds import KINDS, packed_layer, run_stack


def _layers(mode: str, input: Tensor, args: tuple[Any, ...]) -> tuple[Tensor, ...]:
    if len(args) != 8:
        raise TypeError(f"{mode.lower()}: expected 9 positional arguments, got {len(args) + 1}")
    if isinstance(args[2], Sequence):
        batch_sizes, hx, params, has_biases, num_layers, dropout, train, bidirectional = args
        layer, batch_first = partial(packed_layer, KINDS[mode], batch_sizes.tolist()), False
    else:
        hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first = args
        layer = partial(KINDS[mode].layer)
    state, count = list(hx) if mode == "LSTM" else [hx], num_layers * (1 + bidirectional)
    each = 2 + 2 * has_biases + (state[0].shape[-1] != state[-1].shape[-1])
    if len(params) != count * each or any(x.shape[0] != count for x in state):
        raise ShapeError(
            f"{mode.lower()}: expected {count * each} weights and states for {count} layers and directions, "
            f"got {len(params)} and {[tuple(x.shape) for x in state]}"
        )
    groups = [params[start : start + each] for start in range(0, len(params), each)]
    weights = [[*x[:2], *[None, None] * (not has_biases), *x[2:], None][:5] for x in groups]
    steps = input.transpose(0, 1) if batch_first else input
    output, state = run_stack(layer, steps, state, weights, bidirectional, dropout if train else 0)
    return output.transpose(0, 1) if batch_first else output, *state


@shortcut
def lstm(input: Tensor, /, *args: Any) -> tuple[Tensor, ...]:
    """What `nn.LSTM` computes: the output, `h` and `c`. `params` is its weights, in order. The two forms are

    lstm(input, hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first)
    lstm(data, batch_sizes, hx, params, has_biases, num_layers, dropout, train, bidirectional)
    """
    return _layers("LSTM", input, args)


@shortcut
def gru(input: Tensor, /, *args: Any) -> tuple[Tensor, ...]:
    """What `nn.GRU` computes: the output and `h`. The arguments are `lstm`'s."""
    return _layers("GRU", input, args)


@shortcut
def rnn_tanh(input: Tensor, /, *args: Any) -> tuple[Tensor, ...]:
    """What `nn.RNN` computes: the output and `h`. The arguments are `lstm`'s."""
    return _layers("RNN_TANH", input, args)


@shortcut
def rnn_relu(input: Tensor, /, *args: Any) -> tuple[Tensor, ...]:
    """What `nn.RNN` computes with ReLU: the output and `h`. The arguments are `lstm`'s."""
    return _layers("RNN_RELU", input, args)


@shortcut
def lstm_cell(
    input: Tensor,
    hx: Sequence[Tensor],
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """What `nn.LSTMCell` computes for a batch."""
    return KINDS["LSTM"].step(input, hx, (w_ih, w_hh, b_ih, b_hh))


@shortcut
def gru_cell(
    input: Tensor, hx: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor | None = None, b_hh: Tensor | None = None
) -> Tensor:
    """What `nn.GRUCell` computes for a batch."""
    return KINDS["GRU"].step(input, [hx], (w_ih, w_hh, b_ih, b_hh))[0]


@shortcut
def rnn_tanh_cell(
    input: Tensor, hx: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor | None = None, b_hh: Tensor | None = None
) -> Tensor:
    """What `nn.RNNCell` computes for a batch."""
    return KINDS["RNN_TANH"].step(input, [hx], (w_ih, w_hh, b_ih, b_hh))[0]


@shortcut
def rnn_relu_cell(
    input: Tensor, hx: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor | None = None, b_hh: Tensor | None = None
) -> Tensor:
    """What `nn.RNNCell` computes for a batch, with ReLU."""
    return KINDS["RNN_RELU"].step(input, [hx], (w_ih, w_hh, b_ih, b_hh))[0]
