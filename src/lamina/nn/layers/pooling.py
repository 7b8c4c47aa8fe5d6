"""Pooling over the last one to three dimensions of ([batch,] channels, *spatial)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from lamina.core.tensor import Tensor
from lamina.nn import functional as F
from lamina.nn.layers.parts import Sizes, Stateless, per_dimension, repeated, shown, with_settings
from lamina.nn.module import Module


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

    def _spell_out(self, rank: int) -> None:
        for name in ("kernel_size", "stride", "padding"):
            setattr(self, name, per_dimension(self, name, getattr(self, name), rank))

    def extra_repr(self) -> str:
        return shown(self, "kernel_size", "stride", "padding")


@with_settings
class _MaxPoolNd(_Windows):
    _pool: ClassVar[Callable[..., Any]]

    dilation: Sizes = 1
    return_indices: bool = False
    ceil_mode: bool = False

    def forward(self, input: Tensor) -> Any:
        windows = self.kernel_size, self.stride, self.padding, self.dilation
        return type(self)._pool(input, *windows, ceil_mode=self.ceil_mode, return_indices=self.return_indices)

    def extra_repr(self) -> str:
        return shown(self, "kernel_size", "stride", "padding", "dilation", "ceil_mode")


class MaxPool1d(_MaxPoolNd):
    """The largest value in each window along the last dimension, and with `return_indices` where it was."""

    _pool = F.max_pool1d


class MaxPool2d(_MaxPoolNd):
    """The largest value in each window over the last two dimensions, and with `return_indices` where it was."""

    _pool = F.max_pool2d


class MaxPool3d(_MaxPoolNd):
    """The largest value in each window over the last three dimensions, and with `return_indices` where it was."""

    _pool = F.max_pool3d


class _MaxUnpoolNd(_Windows):
    _rank: ClassVar[int]
    _unpool: ClassVar[Callable[..., Tensor]]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._spell_out(self._rank)

    def forward(self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        return type(self)._unpool(input, indices, self.kernel_size, self.stride, self.padding, output_size)


class MaxUnpool1d(_MaxUnpoolNd):
    """Puts the results of `MaxPool1d` back where its indices say, among zeros."""

    _rank, _unpool = 1, F.max_unpool1d


class MaxUnpool2d(_MaxUnpoolNd):
    """Puts the results of `MaxPool2d` back where its indices say, among zeros."""

    _rank, _unpool = 2, F.max_unpool2d


class MaxUnpool3d(_MaxUnpoolNd):
    """Puts the results of `MaxPool3d` back where its indices say, among zeros."""

    _rank, _unpool = 3, F.max_unpool3d


@with_settings
class _AvgPoolNd(_Windows):
    ceil_mode: bool = False
    count_include_pad: bool = True


class AvgPool1d(_AvgPoolNd):
    """The mean of each window along the last dimension."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._spell_out(1)

    def forward(self, input: Tensor) -> Tensor:
        return F.avg_pool1d(input, self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad)


@with_settings
class AvgPool2d(_AvgPoolNd):
    """The mean of each window over the last two dimensions, or its sum over `divisor_override`."""

    divisor_override: int | None = None

    def forward(self, input: Tensor) -> Tensor:
        windows = self.kernel_size, self.stride, self.padding
        return F.avg_pool2d(input, *windows, self.ceil_mode, self.count_include_pad, self.divisor_override)


@with_settings
class AvgPool3d(_AvgPoolNd):
    """The mean of each window over the last three dimensions, or its sum over `divisor_override`."""

    divisor_override: int | None = None

    def forward(self, input: Tensor) -> Tensor:
        windows = self.kernel_size, self.stride, self.padding
        return F.avg_pool3d(input, *windows, self.ceil_mode, self.count_include_pad, self.divisor_override)


@with_settings
class _LPPoolNd(Stateless):
    _pool: ClassVar[Callable[..., Tensor]]

    norm_type: float
    kernel_size: Sizes
    stride: Sizes | None = None
    ceil_mode: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._pool(input, float(self.norm_type), self.kernel_size, self.stride, self.ceil_mode)


class LPPool1d(_LPPoolNd):
    """`sum(x ** norm_type) ** (1 / norm_type)` of each window along the last dimension."""

    _pool = F.lp_pool1d


class LPPool2d(_LPPoolNd):
    """`sum(x ** norm_type) ** (1 / norm_type)` of each window over the last two dimensions."""

    _pool = F.lp_pool2d


class LPPool3d(_LPPoolNd):
    """`sum(x ** norm_type) ** (1 / norm_type)` of each window over the last three dimensions."""

    _pool = F.lp_pool3d


class _FractionalMaxPool(Module):
    _rank: ClassVar[int]
    _pool: ClassVar[Callable[..., Any]]

    def __init__(
        self,
        kernel_size: Sizes,
        output_size: Sizes | None = None,
        output_ratio: float | Sequence[float] | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size, self.return_indices = repeated(kernel_size, self._rank), return_indices
        self.output_size, self.output_ratio = (
            x if x is None else repeated(x, self._rank) for x in (output_size, output_ratio)
        )
        if (output_size is None) == (output_ratio is None) or not all(0 < x < 1 for x in self.output_ratio or ()):
            given = f"{output_size} and {output_ratio}"
            raise ValueError(
                f"{type(self).__name__}: expected either output_size or an output_ratio between 0 and 1, got {given}"
            )
        self.register_buffer("_random_samples", _random_samples)

    def forward(self, input: Tensor) -> Any:
        sizes = self.kernel_size, self.output_size, self.output_ratio
        return type(self)._pool(input, *sizes, self.return_indices, self._random_samples)


class FractionalMaxPool2d(_FractionalMaxPool):
    """Max pooling of images down to `output_size`, or by `output_ratio`, over windows that are placed at random."""

    _rank, _pool = 2, F.fractional_max_pool2d


class FractionalMaxPool3d(_FractionalMaxPool):
    """`FractionalMaxPool2d`, for volumes."""

    _rank, _pool = 3, F.fractional_max_pool3d


@with_settings
class _Adaptive(Stateless):
    """As many windows as `output_size` asks for. A size of None keeps the input's."""

    output_size: Any

    def extra_repr(self) -> str:
        return shown(self, "output_size")


class _AdaptiveAvgPoolNd(_Adaptive):
    """A class of its own, since programs tell the kinds of layers apart by their bases."""


class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd):
    """The means of `output_size` windows that cover the last dimension."""

    def forward(self, input: Tensor) -> Tensor:
        return F.adaptive_avg_pool1d(input, self.output_size)


class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd):
    """The means of `output_size` windows that cover the last two dimensions."""

    def forward(self, input: Tensor) -> Tensor:
        return F.adaptive_avg_pool2d(input, self.output_size)


class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd):
    """The means of `output_size` windows that cover the last three dimensions."""

    def forward(self, input: Tensor) -> Tensor:
        return F.adaptive_avg_pool3d(input, self.output_size)


@with_settings
class _AdaptiveMaxPoolNd(_Adaptive):
    return_indices: bool = False


class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd):
    """The largest values of `output_size` windows that cover the last dimension."""

    def forward(self, input: Tensor) -> Any:
        return F.adaptive_max_pool1d(input, self.output_size, self.return_indices)


class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd):
    """The largest values of `output_size` windows that cover the last two dimensions."""

    def forward(self, input: Tensor) -> Any:
        return F.adaptive_max_pool2d(input, self.output_size, self.return_indices)


class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd):
    """The largest values of `output_size` windows that cover the last three dimensions."""

    def forward(self, input: Tensor) -> Any:
        return F.adaptive_max_pool3d(input, self.output_size, self.return_indices)
