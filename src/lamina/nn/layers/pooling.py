"""Pooling over the last one or two dimensions of ([batch,] channels, *spatial)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from lamina.core.tensor import Tensor
from lamina.nn import functional as F
from lamina.nn.layers.parts import Sizes, Stateless, per_dimension, shown, with_settings


@with_settings
class _Windows(Stateless):
    """Windows of `kernel_size` that lie `stride` apart, which by default is side by side."""

    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Sizes = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.stride is None:
            self.stride = self.kernel_size

    def extra_repr(self) -> str:
        return shown(self, "kernel_size", "stride", "padding")


@with_settings
class _MaxPool(_Windows):
    _pool: ClassVar[Callable[..., Any]]

    dilation: Sizes = 1
    return_indices: bool = False
    ceil_mode: bool = False

    def forward(self, input: Tensor) -> Any:
        windows = self.kernel_size, self.stride, self.padding, self.dilation
        return type(self)._pool(input, *windows, ceil_mode=self.ceil_mode, return_indices=self.return_indices)

    def extra_repr(self) -> str:
        return shown(self, "kernel_size", "stride", "padding", "dilation", "ceil_mode")


class MaxPool1d(_MaxPool):
    """The largest value in each window along the last dimension, and with `return_indices` where it was."""

    _pool = F.max_pool1d


class MaxPool2d(_MaxPool):
    """The largest value in each window over the last two dimensions, and with `return_indices` where it was."""

    _pool = F.max_pool2d


@with_settings
class AvgPool1d(_Windows):
    """The mean of each window along the last dimension."""

    ceil_mode: bool = False
    count_include_pad: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("kernel_size", "stride", "padding"):
            setattr(self, name, per_dimension(self, name, getattr(self, name), 1))

    def forward(self, input: Tensor) -> Tensor:
        return F.avg_pool1d(input, self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad)


@with_settings
class AvgPool2d(_Windows):
    """The mean of each window over the last two dimensions, or its sum over `divisor_override`."""

    ceil_mode: bool = False
    count_include_pad: bool = True
    divisor_override: int | None = None

    def forward(self, input: Tensor) -> Tensor:
        windows = self.kernel_size, self.stride, self.padding
        return F.avg_pool2d(input, *windows, self.ceil_mode, self.count_include_pad, self.divisor_override)


@with_settings
class _Adaptive(Stateless):
    """As many windows as `output_size` asks for. A size of None keeps the input's."""

    output_size: Any

    def extra_repr(self) -> str:
        return shown(self, "output_size")


class AdaptiveAvgPool1d(_Adaptive):
    """The means of `output_size` windows that cover the last dimension."""

    def forward(self, input: Tensor) -> Tensor:
        return F.adaptive_avg_pool1d(input, self.output_size)


class AdaptiveAvgPool2d(_Adaptive):
    """The means of `output_size` windows that cover the last two dimensions."""

    def forward(self, input: Tensor) -> Tensor:
        return F.adaptive_avg_pool2d(input, self.output_size)


@with_settings
class _AdaptiveMax(_Adaptive):
    return_indices: bool = False


class AdaptiveMaxPool1d(_AdaptiveMax):
    """The largest values of `output_size` windows that cover the last dimension."""

    def forward(self, input: Tensor) -> Any:
        return F.adaptive_max_pool1d(input, self.output_size, self.return_indices)


class AdaptiveMaxPool2d(_AdaptiveMax):
    """The largest values of `output_size` windows that cover the last two dimensions."""

    def forward(self, input: Tensor) -> Any:
        return F.adaptive_max_pool2d(input, self.output_size, self.return_indices)
