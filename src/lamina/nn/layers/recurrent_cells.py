"""Single steps of the recurrent layers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lamina.core.dtypes import dtype as DType
from lamina.core.errors import ShapeError
from lamina.core.tensor import Tensor
from lamina.nn import init
from lamina.nn.layers.parts import listed, new_parameter, shown
from lamina.nn.layers.recurrent import elman_mode
from lamina.nn.module import Module
from lamina.ops.array.creation import DeviceLike
from lamina.ops.nn.recurrent.kinds import KINDS


class RNNCellBase(Module):
    """One step, from an input of ([batch,] input_size) and a state of ([batch,] hidden_size) to the next state.

    The state is zeros unless it is given. The weights have `num_chunks` gates, and start uniform in
    ±1/sqrt(hidden_size).
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool,
        num_chunks: int,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        gates = num_chunks * hidden_size
        self.weight_ih = new_parameter((gates, input_size), device, dtype)
        self.weight_hh = new_parameter((gates, hidden_size), device, dtype)
        for name in ("bias_ih", "bias_hh"):
            self.register_parameter(name, new_parameter((gates,), device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.hidden_size) if self.hidden_size else 0
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def _step(self, mode: str, input: Tensor, given: Sequence[Tensor | None]) -> tuple[Tensor, ...]:
        name, shape = type(self).__name__, (*input.shape[:-1], self.hidden_size)
        state = [input.new_zeros(shape) if x is None else x for x in given]
        shapes = [tuple(x.shape) for x in (input, *state)]
        if any(len(each) not in (1, 2) for each in shapes):
            raise ValueError(f"{name}: expected a 1D or 2D input and state, got shapes {shapes}")
        if input.shape[-1] != self.input_size or any(x.shape != shape for x in state):
            raise ShapeError(f"{name}: expected {self.input_size} inputs and a state of {shape}, got shapes {shapes}")
        step, weights = KINDS[mode].step, (self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh)
        if input.ndim == 2:
            return step(input, state, weights)
        return tuple([x.squeeze(0) for x in step(input.unsqueeze(0), [x.unsqueeze(0) for x in state], weights)])

    def extra_repr(self) -> str:
        nonlinearity = getattr(self, "nonlinearity", "tanh")
        chosen = "" if nonlinearity == "tanh" else f"nonlinearity={nonlinearity}"
        return listed(self.input_size, self.hidden_size, shown(self, bias=True), chosen)


class RNNCell(RNNCellBase):
    """One step of an `RNN`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step(elman_mode(self.nonlinearity, RuntimeError), input, [hx])[0]


class GRUCell(RNNCellBase):
    """One step of a `GRU`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 3, device, dtype)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step("GRU", input, [hx])[0]


class LSTMCell(RNNCellBase):
    """One step of an `LSTM`. Its state is the pair `(h, c)`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 4, device, dtype)

    def forward(self, input: Tensor, hx: Sequence[Tensor] | None = None) -> tuple[Tensor, ...]:
        if hx is not None and (isinstance(hx, Tensor) or len(hx) != 2):
            raise ShapeError(f"LSTMCell: the state must be a pair (h, c), got {type(hx).__name__} of length {len(hx)}")
        return self._step("LSTM", input, (None, None) if hx is None else hx)
