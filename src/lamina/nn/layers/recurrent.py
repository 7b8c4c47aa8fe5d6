"""Recurrent layers over whole sequences, and their cells, which take a single step."""

from __future__ import annotations

import math
import numbers
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from lamina.core.dtypes import dtype as DType
from lamina.core.errors import ShapeError
from lamina.core.tensor import Tensor
from lamina.nn import init
from lamina.nn.layers.parts import listed, new_parameter, shown
from lamina.nn.module import Module
from lamina.nn.utils.rnn import PackedSequence
from lamina.ops.array.creation import DeviceLike
from lamina.ops.nn.recurrent.kinds import KINDS, packed_layer, run_stack


class RNNBase(Module):
    """A stack of recurrent layers of one `mode`: "LSTM", "GRU", "RNN_TANH" or "RNN_RELU".

    The input is (time, [batch,] input_size), (batch, time, input_size) if `batch_first`, or a `PackedSequence`. The
    result is the top layer's `h` at every step, with the directions side by side, and the last state. A state is
    (num_layers * directions, [batch,] hidden_size), and the first is zeros unless it is given.

    `dropout` acts between layers. Parameters are named like `weight_ih_l0` and `bias_hh_l1_reverse`, and start uniform
    in ±1/sqrt(hidden_size).
    """

    def __init__(
        self,
        mode: str,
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
        self.mode, self.input_size, self.hidden_size, self.num_layers = mode, input_size, hidden_size, num_layers
        self.bias, self.batch_first, self.dropout = bias, batch_first, dropout
        self.bidirectional, self.proj_size = bidirectional, proj_size
        self._check_settings()
        self.dropout = float(dropout)
        gates, outputs = KINDS[mode].gates * hidden_size, proj_size or hidden_size
        self._all_weights: list[list[str]] = []
        for layer in range(num_layers):
            inputs = outputs * len(self._directions) if layer else input_size
            biases, projection = (gates,) if bias else None, (proj_size, hidden_size) if proj_size else None
            for reverse in self._directions:
                shapes = zip(_names(layer, reverse), [(gates, inputs), (gates, outputs), biases, biases, projection])
                present = {name: shape for name, shape in shapes if shape}
                for name, shape in present.items():
                    self.register_parameter(name, new_parameter(shape, device, dtype))
                self._all_weights.append(list(present))
        self._flat_weights_names = [name for names in self._all_weights for name in names]
        self.reset_parameters()

    def _check_settings(self) -> None:
        name, sizes = type(self).__name__, shown(self, "input_size", "hidden_size", "num_layers")
        if self.mode not in KINDS:
            raise ValueError(f"{name}: mode must be one of {', '.join(KINDS)}, got {self.mode!r}")
        if not all(isinstance(size, numbers.Integral) for size in (self.input_size, self.hidden_size, self.num_layers)):
            raise TypeError(f"{name}: sizes must be integers, got {sizes}")
        if min(self.input_size, self.hidden_size, self.num_layers) < 1:
            raise ValueError(f"{name}: sizes must be positive, got {sizes}")
        if self.proj_size and self.mode != "LSTM":
            raise ValueError(f"{name}: proj_size is only supported for LSTM, not RNN or GRU")
        if not 0 <= self.proj_size < self.hidden_size:
            raise ValueError(f"{name}: proj_size must be in [0, {self.hidden_size}), got {self.proj_size}")
        if isinstance(self.dropout, bool) or not isinstance(self.dropout, numbers.Real) or not 0 <= self.dropout <= 1:
            raise ValueError(f"{name}: dropout must be a probability between 0 and 1, got {self.dropout!r}")
        if self.dropout and self.num_layers == 1:
            warnings.warn(f"{name}: dropout acts between layers, so it does nothing with num_layers=1", stacklevel=4)

    @property
    def _directions(self) -> tuple[bool, ...]:
        return (False, True) if self.bidirectional else (False,)

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The weights of each layer and direction."""
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    @property
    def _flat_weights(self) -> list[Any]:
        return [getattr(self, name, None) for name in self._flat_weights_names]

    @_flat_weights.setter
    def _flat_weights(self, weights: Sequence[Any]) -> None:
        """PyTorch runs on this list, so code that drops weights assigns to it."""
        for name, old, new in zip(self._flat_weights_names, self._flat_weights, weights):
            if new is not old:
                vars(self)[name] = new

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.hidden_size)
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def flatten_parameters(self) -> None:
        """Does nothing: the weights are used wherever they lie."""

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        run = self._run_packed if isinstance(input, PackedSequence) else self._run_padded
        output, state = run(input, hx)
        return output, tuple(state) if self.mode == "LSTM" else state[0]

    def _run_padded(self, input: Tensor, hx: Any) -> tuple[Tensor, list[Tensor]]:
        if input.ndim not in (2, 3):
            raise ValueError(f"{type(self).__name__}: expected 2D or 3D input, got shape {tuple(input.shape)}")
        self.check_input(input, None)
        layer, swaps = KINDS[self.mode].layer, self.batch_first and input.ndim == 3
        steps = input.transpose(0, 1) if swaps else input
        state = self._first_state(steps, steps.shape[1:-1], hx)
        if not len(steps):
            raise ShapeError(f"{type(self).__name__}: the sequence needs at least one step")
        if input.ndim == 2:
            output, state = self._run(layer, steps.unsqueeze(1), [x.unsqueeze(1) for x in state])
            return output.squeeze(1), [x.squeeze(1) for x in state]
        output, state = self._run(layer, steps, state)
        return output.transpose(0, 1) if swaps else output, state

    def _run_packed(self, input: PackedSequence, hx: Any) -> tuple[PackedSequence, list[Tensor]]:
        self.check_input(input.data, input.batch_sizes)
        sizes = input.batch_sizes.tolist()
        state = [_permuted(x, input.sorted_indices) for x in self._first_state(input.data, sizes[:1], hx)]
        output, state = self._run(partial(packed_layer, KINDS[self.mode], sizes), input.data, state)
        return input._replace(data=output), [_permuted(x, input.unsorted_indices) for x in state]

    def check_input(self, input: Tensor, batch_sizes: Tensor | None) -> None:
        """Raise unless a padded input, or the data of a packed one, fits the layer."""
        name, shape = type(self).__name__, tuple(input.shape)
        if batch_sizes is not None and input.ndim != 2:
            raise ShapeError(f"{name}: the data of a packed sequence must have 2 dimensions, got shape {shape}")
        if shape[-1] != self.input_size:
            raise ShapeError(f"{name}: input_size is {self.input_size}, but the input has shape {shape}")

    def check_forward_args(self, input: Tensor, hidden: Any, batch_sizes: Tensor | None) -> None:
        """Raise unless a batch and its first state fit the layer."""
        self.check_input(input, batch_sizes)
        batch = input.size(0 if self.batch_first else 1) if batch_sizes is None else int(batch_sizes[0])
        self._first_state(input, [batch], hidden)

    def permute_hidden(self, hx: Any, permutation: Tensor | None) -> Any:
        """A state with its batch in another order."""
        return _permuted(hx, permutation) if isinstance(hx, Tensor) else tuple([_permuted(x, permutation) for x in hx])

    def _first_state(self, input: Tensor, batch: Sequence[int], given: Any) -> list[Tensor]:
        name, is_pair = type(self).__name__, self.mode == "LSTM"
        sizes = (self.proj_size or self.hidden_size, self.hidden_size) if is_pair else (self.hidden_size,)
        shapes = [(self.num_layers * len(self._directions), *batch, size) for size in sizes]
        if given is None:
            return [input.new_zeros(shape) for shape in shapes]
        parts = list(given) if is_pair and isinstance(given, tuple | list) else [given]
        found = [tuple(x.shape) if isinstance(x, Tensor) else type(x).__name__ for x in parts]
        if found != shapes:
            wanted, got = (" and ".join(map(str, each)) for each in (shapes, found))
            raise ShapeError(f"{name}: expected {'a pair (h, c)' if is_pair else 'a state'} of {wanted}, got {got}")
        return parts

    def _run(self, run_layer: Callable[..., Any], steps: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        names = [_names(layer, reverse) for layer in range(self.num_layers) for reverse in self._directions]
        weights = [[getattr(self, name, None) for name in each] for each in names]
        return run_stack(run_layer, steps, state, weights, self.bidirectional, self.dropout if self.training else 0)

    def extra_repr(self) -> str:
        options = shown(self, proj_size=0, num_layers=1, bias=True, batch_first=False, dropout=0, bidirectional=False)
        return listed(self.input_size, self.hidden_size, options)


def _names(layer: int, reverse: bool) -> list[str]:
    suffix = f"_l{layer}_reverse" if reverse else f"_l{layer}"
    return [kind + suffix for kind in ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")]


def _permuted(state: Tensor, order: Tensor | None) -> Tensor:
    return state if order is None else state.index_select(1, order)


def elman_mode(nonlinearity: str, error: type[Exception]) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise error(f"RNN: nonlinearity must be 'tanh' or 'relu', got {nonlinearity!r}")
    return f"RNN_{nonlinearity.upper()}"


class RNN(RNNBase):
    """`h = nonlinearity(x @ weight_ih.T + bias_ih + h @ weight_hh.T + bias_hh)` at each step. See `RNNBase`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(elman_mode(nonlinearity, ValueError), input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity


class GRU(RNNBase):
    """Gated recurrent units. The arguments are those of `RNNBase` after `mode`. At each step, a layer computes

    xr, xz, xn = (x @ weight_ih.T + bias_ih).chunk(3, -1)
    hr, hz, hn = (h @ weight_hh.T + bias_hh).chunk(3, -1)
    h = lerp(tanh(xn + sigmoid(xr + hr) * hn), h, sigmoid(xz + hz))
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", *args, **kwargs)


class LSTM(RNNBase):
    """Long short-term memory. The arguments are those of `RNNBase` after `mode`. At each step, a layer computes

        i, f, g, o = (x @ weight_ih.T + bias_ih + h @ weight_hh.T + bias_hh).chunk(4, -1)
        c = sigmoid(f) * c + sigmoid(i) * tanh(g)
        h = sigmoid(o) * tanh(c)

    Its state is the pair `(h, c)`. With `proj_size`, `h` is then multiplied by `weight_hr.T`, and has that size.
    """

    mode = "LSTM"  # Lamina's earliest files lack it

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", *args, **kwargs)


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
