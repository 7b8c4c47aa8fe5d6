"""Convolutions over ([batch,] channels, *spatial), and their transposes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from lamina.core.dtypes import dtype as DType
from lamina.core.tensor import Tensor
from lamina.nn import functional as F
from lamina.nn.layers.parts import (
    Sizes,
    _reverse_repeat_tuple,
    listed,
    new_parameter,
    per_dimension,
    reset_by_fan_in,
    shown,
)
from lamina.nn.module import Module
from lamina.ops.array.creation import DeviceLike

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


def _reaches(kernel_size: Sequence[int], dilation: Sequence[int]) -> list[int]:
    """How far a window's last element is from its first, along each dimension."""
    return [gap * (size - 1) for size, gap in zip(kernel_size, dilation)]


def _sizes(layer: Module, **given: Sizes | str) -> list[Any]:
    return [x if isinstance(x, str) else per_dimension(layer, name, x, layer._rank) for name, x in given.items()]


class _ConvNd(Module):
    """The settings and parameters of any convolution. Each size is a tuple."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: tuple[int, ...],
        stride: tuple[int, ...],
        padding: tuple[int, ...] | str,
        dilation: tuple[int, ...],
        transposed: bool,
        output_padding: tuple[int, ...],
        groups: int,
        bias: bool,
        padding_mode: str,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation = kernel_size, stride, dilation
        self.padding: Any = padding
        self.transposed, self.output_padding, self.padding_mode = transposed, output_padding, padding_mode
        self._check_settings()
        self._reversed_padding_repeated_twice = self._margins()
        whole, grouped = (in_channels, out_channels) if transposed else (out_channels, in_channels)
        self.weight = new_parameter((whole, grouped // groups, *kernel_size), device, dtype)
        self.register_parameter("bias", new_parameter((out_channels,), device, dtype) if bias else None)
        self.reset_parameters()

    def _check_settings(self) -> None:
        name, channels = type(self).__name__, (self.in_channels, self.out_channels)
        if self.groups < 1 or any(count % self.groups for count in channels):
            raise ValueError(f"{name}: the channels {channels} must be divisible into {self.groups} groups")
        if self.padding_mode not in _PADDING_MODES:
            raise ValueError(f"{name}: padding_mode must be one of {_PADDING_MODES}, got {self.padding_mode!r}")
        if isinstance(self.padding, str) and self.padding not in ("same", "valid"):
            raise ValueError(f"{name}: padding must be 'same', 'valid' or sizes, got {self.padding!r}")
        if self.padding == "same" and set(self.stride) != {1}:
            raise ValueError(f"{name}: padding='same' needs a stride of 1, got {self.stride}")

    def reset_parameters(self) -> None:
        reset_by_fan_in(self.weight, self.bias)

    def _margins(self) -> Sequence[int]:
        """The padding as `pad` takes it: before and after each dimension, from the last to the first."""
        if not isinstance(self.padding, str):
            return _reverse_repeat_tuple(self.padding, 2)
        totals = [reach if self.padding == "same" else 0 for reach in _reaches(self.kernel_size, self.dilation)]
        return [margin for total in reversed(totals) for margin in (total // 2, total - total // 2)]

    def extra_repr(self) -> str:
        zeros, ones = (0,) * len(self.kernel_size), (1,) * len(self.kernel_size)
        sizes = shown(self, "kernel_size", "stride", padding=zeros, dilation=ones, output_padding=zeros, groups=1)
        bias = "bias=False" if self.bias is None else ""
        text = listed(self.in_channels, self.out_channels, sizes, bias, shown(self, padding_mode="zeros"))
        return text.replace("'", "")


class _Convolution(_ConvNd):
    _rank: ClassVar[int]
    _convolve: ClassVar[Callable[..., Tensor]]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        taps, steps, margins, gaps = _sizes(
            self, kernel_size=kernel_size, stride=stride, padding=padding, dilation=dilation
        )
        rest = False, (0,) * self._rank, groups, bias, padding_mode, device, dtype
        super().__init__(in_channels, out_channels, taps, steps, margins, gaps, *rest)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._reversed_padding_repeated_twice, self.padding_mode), 0
        return type(self)._convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class Conv1d(_Convolution):
    """Cross-correlation of ([batch,] in_channels, length) with learned filters.

    `weight` is (out_channels, in_channels / groups, kernel_size). It and `bias` start uniform in ±1/sqrt(n), where n is
    the size of `weight[0]`. `padding` is a size, "valid" for none, or "same" to keep the length.
    """

    _rank, _convolve = 1, F.conv1d


class Conv2d(_Convolution):
    """Cross-correlation of ([batch,] in_channels, height, width) with learned filters.

    `weight` is (out_channels, in_channels / groups, *kernel_size). It and `bias` start uniform in ±1/sqrt(n), where n
    is the size of `weight[0]`. `padding` is sizes, "valid" for none, or "same" to keep the height and width.
    """

    _rank, _convolve = 2, F.conv2d


class Conv3d(_Convolution):
    """`Conv2d`, for ([batch,] in_channels, depth, height, width)."""

    _rank, _convolve = 3, F.conv3d


class _ConvTransposeNd(_ConvNd):
    def _check_settings(self) -> None:
        if self.padding_mode != "zeros" or isinstance(self.padding, str):
            given = f"{self.padding!r} of {self.padding_mode!r}"
            raise ValueError(f"{type(self).__name__}: padding must be sizes of 'zeros', got {given}")
        super()._check_settings()

    def _output_padding(
        self,
        input: Tensor,
        output_size: Sequence[int] | None,
        stride: Sequence[int],
        padding: Sequence[int],
        kernel_size: Sequence[int],
        num_spatial_dims: int,
        dilation: Sequence[int] | None = None,
    ) -> Sequence[int]:
        """The output padding that gives `output_size`, or without one the layer's own."""
        if output_size is None:
            return self.output_padding
        name, rank = type(self).__name__, num_spatial_dims
        if len(output_size) not in (rank, input.ndim):
            raise ValueError(f"{name}: output_size needs {rank} or {input.ndim} sizes, got {tuple(output_size)}")
        settings = zip(input.shape[-rank:], stride, padding, _reaches(kernel_size, dilation or [1] * rank))
        least = tuple([(size - 1) * step - 2 * margin + reach + 1 for size, step, margin, reach in settings])
        most, wanted = tuple([size + step - 1 for size, step in zip(least, stride)]), tuple(output_size[-rank:])
        if not all(low <= size <= high for low, size, high in zip(least, wanted, most)):
            raise ValueError(
                f"{name}: an input of {tuple(input.shape)} gives sizes from {least} to {most}, not {wanted}"
            )
        return [size - low for size, low in zip(wanted, least)]


class _TransposedConvolution(_ConvTransposeNd):
    _rank: ClassVar[int]
    _convolve: ClassVar[Callable[..., Tensor]]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        taps, steps, margins, gaps = _sizes(
            self, kernel_size=kernel_size, stride=stride, padding=padding, dilation=dilation
        )
        rest = True, per_dimension(self, "output_padding", output_padding, self._rank), groups, bias, padding_mode
        super().__init__(in_channels, out_channels, taps, steps, margins, gaps, *rest, device, dtype)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """Under a stride, several sizes of output fit one input. `output_size` picks one."""
        extra = self._output_padding(
            input, output_size, self.stride, self.padding, self.kernel_size, self._rank, self.dilation
        )
        return type(self)._convolve(
            input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )


class ConvTranspose1d(_TransposedConvolution):
    """The transpose of `Conv1d`, which a stride makes longer.

    `weight` is (in_channels, out_channels / groups, kernel_size), and starts as that of `Conv1d` does.
    """

    _rank, _convolve = 1, F.conv_transpose1d


class ConvTranspose2d(_TransposedConvolution):
    """The transpose of `Conv2d`, which a stride makes larger.

    `weight` is (in_channels, out_channels / groups, *kernel_size), and starts as that of `Conv2d` does.
    """

    _rank, _convolve = 2, F.conv_transpose2d


class ConvTranspose3d(_TransposedConvolution):
    """The transpose of `Conv3d`."""

    _rank, _convolve = 3, F.conv_transpose3d
