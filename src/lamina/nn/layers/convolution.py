"""Convolutions over ([batch,] channels, *spatial), and their transposes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from lamina.core.dtypes import dtype as DType
from lamina.core.tensor import Tensor
from lamina.functions.creation import DeviceLike
from lamina.nn import functional as F
from lamina.nn.layers.parts import Sizes, listed, new_parameter, per_dimension, reset_by_fan_in, shown
from lamina.nn.module import Module

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _Convolution(Module):
    _rank: ClassVar[int]
    _convolve: ClassVar[Callable[..., Tensor]]
    transposed: ClassVar[bool] = False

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
        super().__init__()
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = per_dimension(self, "kernel_size", kernel_size, self._rank)
        self.stride = per_dimension(self, "stride", stride, self._rank)
        self.dilation = per_dimension(self, "dilation", dilation, self._rank)
        self.padding: Any = padding if isinstance(padding, str) else per_dimension(self, "padding", padding, self._rank)
        self.output_padding, self.padding_mode = (0,) * self._rank, padding_mode
        self._check_settings()
        whole, grouped = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        self.weight = new_parameter((whole, grouped // groups, *self.kernel_size), device, dtype)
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

    def _reaches(self) -> list[int]:
        """How far a window's last element is from its first, along each dimension."""
        return [dilation * (size - 1) for size, dilation in zip(self.kernel_size, self.dilation)]

    def _margins(self) -> list[int]:
        """The padding as `pad` takes it: before and after each dimension, from the last to the first."""
        if isinstance(self.padding, str):
            totals = [reach if self.padding == "same" else 0 for reach in self._reaches()]
        else:
            totals = [2 * margin for margin in self.padding]
        return [margin for total in reversed(totals) for margin in (total // 2, total - total // 2)]

    def forward(self, input: Tensor) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._margins(), self.padding_mode), 0
        return type(self)._convolve(input, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * self._rank, (1,) * self._rank
        sizes = shown(self, "kernel_size", "stride", padding=zeros, dilation=ones, output_padding=zeros, groups=1)
        bias = "bias=False" if self.bias is None else ""
        return listed(self.in_channels, self.out_channels, sizes, bias, shown(self, padding_mode="zeros")).replace(
            "'", ""
        )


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


class _TransposedConvolution(_Convolution):
    transposed = True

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
        if padding_mode != "zeros" or isinstance(padding, str):
            raise ValueError(
                f"{type(self).__name__}: padding must be sizes of 'zeros', got {padding!r} of {padding_mode!r}"
            )
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, padding_mode, device, dtype
        )
        self.output_padding = per_dimension(self, "output_padding", output_padding, self._rank)

    def _output_padding_for(self, input: Tensor, output_size: Sequence[int]) -> tuple[int, ...]:
        name, rank = type(self).__name__, self._rank
        if len(output_size) not in (rank, input.ndim):
            raise ValueError(f"{name}: output_size needs {rank} or {input.ndim} sizes, got {tuple(output_size)}")
        wanted, settings = (
            tuple(output_size[-rank:]),
            zip(input.shape[-rank:], self.stride, self.padding, self._reaches()),
        )
        least = tuple([(size - 1) * stride - 2 * padding + reach + 1 for size, stride, padding, reach in settings])
        most = tuple([size + stride - 1 for size, stride in zip(least, self.stride)])
        if not all(low <= size <= high for low, size, high in zip(least, wanted, most)):
            raise ValueError(
                f"{name}: an input of {tuple(input.shape)} gives sizes from {least} to {most}, not {wanted}"
            )
        return tuple([size - low for size, low in zip(wanted, least)])

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """Under a stride, several sizes of output fit one input. `output_size` picks one."""
        extra = self.output_padding if output_size is None else self._output_padding_for(input, output_size)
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
