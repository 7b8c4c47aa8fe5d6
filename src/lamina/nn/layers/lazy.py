"""Layers that take their number of input features or channels from their first input, and then become plain ones."""

from __future__ import annotations

from typing import Any

from lamina.core.dtypes import dtype as DType
from lamina.core.errors import ShapeError
from lamina.core.tensor import Tensor
from lamina.nn.layers.convolution import Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from lamina.nn.layers.linear import Linear
from lamina.nn.layers.normalization import (
    BatchNorm1d,
    BatchNorm2d,
    BatchNorm3d,
    InstanceNorm1d,
    InstanceNorm2d,
    InstanceNorm3d,
)
from lamina.nn.layers.parts import Sizes
from lamina.nn.lazy import LazyModuleMixin
from lamina.nn.members import present
from lamina.nn.parameter import UninitializedBuffer, UninitializedParameter, is_lazy
from lamina.ops.array.creation import DeviceLike


class _LazyLayer(LazyModuleMixin):
    """The plain layer, which is the next base, is made with no inputs. Its tensors then lose their shapes."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, *args, **kwargs)
        for name, x in present(self._parameters):
            setattr(self, name, UninitializedParameter(device=x.device, dtype=x.dtype))
        for name, x in present(self._buffers):
            if x.ndim:
                setattr(self, name, UninitializedBuffer(device=x.device, dtype=x.dtype))

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__module__ == __name__:
            cls.cls_to_become = cls.__bases__[-1]

    def reset_parameters(self) -> None:
        if not self.has_uninitialized_params():
            super().reset_parameters()  # type: ignore[misc]

    def _materialize(self, **shapes: tuple[int, ...]) -> None:
        """Give the tensors their shapes and first values, unless a state dict has."""
        lazy = [name for name in shapes if is_lazy(getattr(self, name))]
        for name in lazy:
            getattr(self, name).materialize(shapes[name])
        if lazy:
            self.reset_parameters()


class LazyLinear(_LazyLayer, Linear):
    """A `Linear` without `in_features`."""

    def __init__(
        self, out_features: int, bias: bool = True, device: DeviceLike = None, dtype: DType | None = None
    ) -> None:
        super().__init__(out_features, bias, device, dtype)

    def initialize_parameters(self, input: Tensor) -> None:
        self._materialize(weight=(self.out_features, input.shape[-1]), bias=(self.out_features,))
        self.in_features = self.weight.shape[1]


class _LazyConvolution(_LazyLayer):
    def __init__(
        self,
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
        super().__init__(
            out_channels, kernel_size, stride, padding, dilation, groups, bias, padding_mode, device, dtype
        )

    def initialize_parameters(self, input: Tensor, *args: Any, **kwargs: Any) -> None:
        name, rank, groups = type(self).__name__, len(self.kernel_size), self.groups
        if input.ndim - rank not in (1, 2):
            raise ShapeError(f"{name}: expected {rank + 1}D or {rank + 2}D input, got shape {tuple(input.shape)}")
        if (channels := input.shape[-rank - 1]) % groups:
            raise ValueError(f"{name}: {channels} channels must be divisible into {groups} groups")
        whole, grouped = (channels, self.out_channels) if self.transposed else (self.out_channels, channels)
        self._materialize(weight=(whole, grouped // groups, *self.kernel_size), bias=(self.out_channels,))
        self.in_channels = len(self.weight) if self.transposed else self.weight.shape[1] * groups


class LazyConv1d(_LazyConvolution, Conv1d):
    """A `Conv1d` without `in_channels`."""


class LazyConv2d(_LazyConvolution, Conv2d):
    """A `Conv2d` without `in_channels`."""


class LazyConv3d(_LazyConvolution, Conv3d):
    """A `Conv3d` without `in_channels`."""


class _LazyTransposedConvolution(_LazyConvolution):
    def __init__(
        self,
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
        settings = kernel_size, stride, padding, output_padding, groups, bias, dilation, padding_mode
        _LazyLayer.__init__(self, out_channels, *settings, device, dtype)


class LazyConvTranspose1d(_LazyTransposedConvolution, ConvTranspose1d):
    """A `ConvTranspose1d` without `in_channels`."""


class LazyConvTranspose2d(_LazyTransposedConvolution, ConvTranspose2d):
    """A `ConvTranspose2d` without `in_channels`."""


class LazyConvTranspose3d(_LazyTransposedConvolution, ConvTranspose3d):
    """A `ConvTranspose3d` without `in_channels`."""


class _LazyNormBase(_LazyLayer):
    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def initialize_parameters(self, input: Tensor) -> None:
        self._check_input_dim(input)
        is_single = hasattr(self, "_get_no_batch_dim") and input.ndim == self._get_no_batch_dim()
        self.num_features = input.shape[0 if is_single else 1]
        self._materialize(**dict.fromkeys(("weight", "bias", "running_mean", "running_var"), (self.num_features,)))


class LazyBatchNorm1d(_LazyNormBase, BatchNorm1d):
    """A `BatchNorm1d` without `num_features`."""


class LazyBatchNorm2d(_LazyNormBase, BatchNorm2d):
    """A `BatchNorm2d` without `num_features`."""


class LazyBatchNorm3d(_LazyNormBase, BatchNorm3d):
    """A `BatchNorm3d` without `num_features`."""


class LazyInstanceNorm1d(_LazyNormBase, InstanceNorm1d):
    """An `InstanceNorm1d` without `num_features`. Unlike that, it has parameters and running statistics by default."""


class LazyInstanceNorm2d(_LazyNormBase, InstanceNorm2d):
    """`LazyInstanceNorm1d`, for images."""


class LazyInstanceNorm3d(_LazyNormBase, InstanceNorm3d):
    """`LazyInstanceNorm1d`, for volumes."""
