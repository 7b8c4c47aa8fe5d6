"""Norms whose statistics are local: to one channel of one sample, or to a few channels of one pixel."""

from __future__ import annotations

import warnings

from lamina.core.dtypes import dtype as DType
from lamina.core.tensor import Tensor
from lamina.nn import functional as F
from lamina.nn.layers.normalization import _NormBase
from lamina.nn.layers.parts import Stateless, listed, shown, with_settings
from lamina.ops.array.creation import DeviceLike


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
