"""Layers that normalize, and then scale by `weight`, which starts at one, and shift by `bias`, which starts at zero."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, ClassVar

from lamina.core import dtypes
from lamina.core.dtypes import dtype as DType
from lamina.core.dtypes import float32, promote_types
from lamina.core.tensor import Tensor
from lamina.distributed.gradients import SumOverRanks
from lamina.distributed.groups import group_for, is_initialized
from lamina.nn import functional as F
from lamina.nn import init
from lamina.nn.layers.parts import Sizes, Stateless, listed, new_parameter, repeated, shown, with_settings
from lamina.nn.module import Module
from lamina.ops.array.creation import DeviceLike, empty


class _Norm(Module):
    def __init__(self, shape: Sequence[int], device: DeviceLike, dtype: DType | None, **is_learned: bool) -> None:
        super().__init__()
        for name, wanted in is_learned.items():
            self.register_parameter(name, new_parameter(shape, device, dtype) if wanted else None)

    def reset_parameters(self) -> None:
        for name, value in (("weight", 1), ("bias", 0)):
            if (parameter := getattr(self, name, None)) is not None:
                init.constant_(parameter, value)

    def _shown_bias(self) -> str:
        return f"bias={self.bias is not None}"


class LayerNorm(_Norm):
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, over the last dimensions, which are `normalized_shape`."""

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        shape = repeated(normalized_shape, 1)
        super().__init__(shape, device, dtype, weight=elementwise_affine, bias=elementwise_affine and bias)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return listed(self.normalized_shape, shown(self, "eps", "elementwise_affine"), self._shown_bias())


class RMSNorm(_Norm):
    """`x / sqrt(mean(x * x) + eps) * weight`, over the last dimensions, which are `normalized_shape`."""

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        shape = repeated(normalized_shape, 1)
        super().__init__(shape, device, dtype, weight=elementwise_affine)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine
        self.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return listed(self.normalized_shape, shown(self, "eps", "elementwise_affine"))


class GroupNorm(_Norm):
    """Normalizes each sample of (batch, num_channels, *) in `num_groups` groups of channels."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(f"GroupNorm: {num_channels} channels must be divisible into {num_groups} groups")
        super().__init__((num_channels,), device, dtype, weight=affine, bias=affine and bias)
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return listed(self.num_groups, self.num_channels, shown(self, "eps", "affine"), self._shown_bias())


class _NormBase(_Norm):
    # The numbers of dimensions that an input may have.
    _ranks: ClassVar[Sequence[int]]
    _version = 2
    # Many published checkpoints are older than this buffer.
    _optional_state = ("num_batches_tracked",)

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        shape = (num_features,)
        super().__init__(shape, device, dtype, weight=affine, bias=affine and bias)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        for name in ("running_mean", "running_var"):
            self.register_buffer(name, empty(shape, device=device, dtype=dtype) if track_running_stats else None)
        count = empty((), device=device, dtype=dtypes.int64)
        self.register_buffer("num_batches_tracked", count if track_running_stats else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim not in self._ranks:
            ranks = " or ".join(f"{rank}D" for rank in self._ranks)
            raise ValueError(f"{type(self).__name__}: expected {ranks} input, got shape {tuple(input.shape)}")

    def extra_repr(self) -> str:
        settings = shown(self, "eps", "momentum", "affine")
        return listed(self.num_features, settings, self._shown_bias(), shown(self, "track_running_stats"))


class _BatchNorm(_NormBase):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, variance, momentum = self.running_mean, self.running_var, self.momentum
        if self.training and not self.track_running_stats:
            mean = variance = None
        elif self.training and self.num_batches_tracked is not None:
            self.num_batches_tracked.add_(1)
            if momentum is None:
                momentum = 1 / self.num_batches_tracked.item()
        uses_batch = self.training or mean is None
        return self._normalize(input, mean, variance, uses_batch, momentum or 0.0)

    def _normalize(
        self, input: Tensor, mean: Tensor | None, variance: Tensor | None, uses_batch: bool, momentum: float
    ) -> Tensor:
        return F.batch_norm(input, mean, variance, self.weight, self.bias, uses_batch, momentum, self.eps)


class BatchNorm1d(_BatchNorm):
    """Normalizes each channel of (batch, channels[, length]) over all the other dimensions.

    Training uses the batch's mean and variance, and moves `running_mean` and the unbiased `running_var` towards them by
    `momentum`; if that is None, they are the average of all batches so far. Evaluation uses the running statistics.
    """

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """`BatchNorm1d`, for (batch, channels, height, width)."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """`BatchNorm1d`, for (batch, channels, depth, height, width)."""

    _ranks = (5,)


class SyncBatchNorm(_BatchNorm):
    """Batch norm over the batches of all the processes that train together. In one process it is a plain one."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: DeviceLike = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        self.process_group = process_group

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim < 2:
            raise ValueError(f"SyncBatchNorm: expected at least 2D input, got shape {tuple(input.shape)}")

    def _normalize(
        self, input: Tensor, mean: Tensor | None, variance: Tensor | None, uses_batch: bool, momentum: float
    ) -> Tensor:
        if not (self.training and is_initialized() and (group := group_for(self.process_group)).size() > 1):
            return super()._normalize(input, mean, variance, uses_batch, momentum)
        x = input.movedim(1, -1).to(promote_types(input.dtype, float32))
        rows = x.reshape(-1, x.shape[-1])
        totals = SumOverRanks.apply(F.pad(rows.sum(0), (0, 1), value=len(rows)), group)  # the sums, and then the count
        count = totals[-1].detach()
        center = totals[:-1] / count
        spread = SumOverRanks.apply((rows - center).square().sum(0), group) / count
        if mean is not None and variance is not None:
            mean.lerp_(center.detach().to(mean.dtype), momentum)
            variance.lerp_((spread.detach() * count / (count - 1)).to(variance.dtype), momentum)
        x = (x - center) * (spread + self.eps).rsqrt()
        x = x if self.weight is None else x * self.weight
        return (x if self.bias is None else x + self.bias).to(input.dtype).movedim(-1, 1)

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: Any = None) -> Module:
        """The module, with each batch norm in it replaced by a `SyncBatchNorm` that has the same tensors."""
        result = module
        if isinstance(module, _BatchNorm):
            settings = module.eps, module.momentum, module.affine, module.track_running_stats
            result = SyncBatchNorm(module.num_features, *settings, process_group)
            for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked", "training"):
                setattr(result, name, getattr(module, name))
        for name, child in list(module.named_children()):
            result.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return result


class _InstanceNorm(_NormBase):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: DeviceLike = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def _get_no_batch_dim(self) -> int:
        return self._ranks[0]

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        is_single = input.ndim == self._get_no_batch_dim()
        batch = input[None] if is_single else input
        if batch.shape[1] != self.num_features:
            message = f"{type(self).__name__}: expected {self.num_features} channels, got shape {tuple(input.shape)}"
            if self.affine:
                raise ValueError(message)
            warnings.warn(message, stacklevel=3)
        tensors = self.running_mean, self.running_var, self.weight, self.bias
        uses_input = self.training or not self.track_running_stats
        result = F.instance_norm(batch, *tensors, uses_input, self.momentum or 0.0, self.eps)
        return result[0] if is_single else result


class InstanceNorm1d(_InstanceNorm):
    """Normalizes each channel of each sample of ([batch,] channels, length). By default it has no tensors."""

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """`InstanceNorm1d`, for ([batch,] channels, height, width)."""

    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """`InstanceNorm1d`, for ([batch,] channels, depth, height, width)."""

    _ranks = (4, 5)


@with_settings
class LocalResponseNorm(Stateless):
    """`x / (k + alpha * mean(x * x)) ** beta`, with the mean over `size` neighbouring channels."""

    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0

    def forward(self, input: Tensor) -> Tensor:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)

    def extra_repr(self) -> str:
        return listed(self.size, shown(self, "alpha", "beta", "k"))
