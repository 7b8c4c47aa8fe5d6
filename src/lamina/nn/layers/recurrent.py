"""Recurrent layers."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

from lamina.core.dtypes import dtype as DType
from lamina.core.errors import ShapeError
from lamina.core.tensor import Tensor
from lamina.functions.creation import DeviceLike
from lamina.functions.joining import cat, stack
from lamina.functions.recurrent import lstm_layer
from lamina.nn import functional as F
from lamina.nn import init
from lamina.nn.layers.parts import listed, new_parameter, shown
from lamina.nn.module import Module

# The hidden state and the cell state.
State: TypeAlias = tuple[Tensor, Tensor]


class LSTM(Module):
    """A stack of long short-term memory layers. At each step, each computes

        i, f, g, o = (x @ weight_ih.T + bias_ih + h @ weight_hh.T + bias_hh).chunk(4, -1)
        c = sigmoid(f) * c + sigmoid(i) * tanh(g)
        h = sigmoid(o) * tanh(c)

    The input is (time, [batch,] input_size), or (batch, time, input_size) if `batch_first`. The result is
    `output, (h, c)`: the top layer's `h` at every step, with the directions side by side, and the last state. Each part
    of a state is (num_layers * directions, [batch,] hidden_size), and the first is zeros unless it is given.

    `dropout` acts between layers. Parameters are named like `weight_ih_l0` and `bias_hh_l1_reverse`, and start uniform
    in ±1/sqrt(hidden_size).
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.bias, self.batch_first, self.dropout = bias, batch_first, dropout
        self.bidirectional, self.proj_size = bidirectional, proj_size
        self._check_settings()
        self._directions, gates = (False, True) if bidirectional else (False,), 4 * hidden_size
        for layer in range(num_layers):
            inputs = hidden_size * len(self._directions) if layer else input_size
            shapes = [(gates, inputs), (gates, hidden_size), *([(gates,), (gates,)] if bias else [])]
            for reverse in self._directions:
                for name, shape in zip(_weight_names(layer, reverse), shapes):
                    self.register_parameter(name, new_parameter(shape, device, dtype))
        self.reset_parameters()

    def _check_settings(self) -> None:
        if self.proj_size:
            raise NotImplementedError(f"LSTM: Lamina lacks projections, so proj_size must be 0, not {self.proj_size}")
        if min(self.input_size, self.hidden_size, self.num_layers) < 1:
            raise ValueError(
                f"LSTM: sizes must be positive, got {shown(self, 'input_size', 'hidden_size', 'num_layers')}"
            )
        if isinstance(self.dropout, bool) or not 0 <= self.dropout <= 1:
            raise ValueError(f"LSTM: dropout must be a probability between 0 and 1, got {self.dropout}")

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.hidden_size)
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def flatten_parameters(self) -> None:
        """Does nothing: the weights are used wherever they lie."""

    def forward(self, input: Tensor, hx: State | None = None) -> tuple[Tensor, State]:
        if input.ndim not in (2, 3):
            raise ValueError(f"LSTM: expected 2D or 3D input, got shape {tuple(input.shape)}")
        if input.shape[-1] != self.input_size:
            raise ShapeError(f"LSTM: input_size is {self.input_size}, but the input has shape {tuple(input.shape)}")
        if input.ndim == 2:
            h, c = self._first_state(input, hx)
            output, (h, c) = self._run(input.unsqueeze(1), h.unsqueeze(1), c.unsqueeze(1))
            return output.squeeze(1), (h.squeeze(1), c.squeeze(1))
        steps = input.transpose(0, 1) if self.batch_first else input
        output, state = self._run(steps, *self._first_state(steps, hx))
        return output.transpose(0, 1) if self.batch_first else output, state

    def _first_state(self, steps: Tensor, given: State | None) -> State:
        shape = (self.num_layers * len(self._directions), *steps.shape[1:-1], self.hidden_size)
        if given is None:
            zeros = steps.new_zeros(shape)
            return zeros, zeros
        if not isinstance(given, tuple | list) or len(given) != 2:
            raise ShapeError(f"LSTM: the state must be a pair (h, c) of shape {shape}, got {type(given).__name__}")
        if any(part.shape != shape for part in given):
            raise ShapeError(f"LSTM: expected h and c of shape {shape}, got {[tuple(part.shape) for part in given]}")
        return given

    def _weights(self, layer: int, reverse: bool) -> list[Any]:
        return [getattr(self, name, None) for name in _weight_names(layer, reverse)]

    def _run(self, steps: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, State]:
        """Take (time, batch, features) through every layer."""
        if not len(steps):
            raise ShapeError("LSTM: the sequence needs at least one step")
        first_states, last_h, last_c = zip(h.unbind(), c.unbind()), [], []
        for layer in range(self.num_layers):
            if layer and self.dropout:
                steps = F.dropout(steps, self.dropout, self.training)
            outputs = []
            for reverse in self._directions:
                weight_ih, weight_hh, bias_ih, bias_hh = self._weights(layer, reverse)
                h, c = next(first_states)
                output, h, c = lstm_layer(steps, h, c, weight_ih, weight_hh, bias_ih, bias_hh, reverse)
                outputs.append(output)
                last_h.append(h)
                last_c.append(c)
            steps = cat(outputs, -1) if self.bidirectional else outputs[0]
        return steps, (stack(last_h), stack(last_c))

    def extra_repr(self) -> str:
        options = shown(self, num_layers=1, bias=True, batch_first=False, dropout=0, bidirectional=False)
        return listed(self.input_size, self.hidden_size, options)


def _weight_names(layer: int, reverse: bool) -> list[str]:
    suffix = f"_l{layer}_reverse" if reverse else f"_l{layer}"
    return [kind + suffix for kind in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")]
