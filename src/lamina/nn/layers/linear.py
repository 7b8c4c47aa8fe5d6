"""Layers that are linear in each input."""

from __future__ import annotations

from lamina.core.dtypes import dtype as DType
from lamina.core.tensor import Tensor
from lamina.nn import functional as F
from lamina.nn import init
from lamina.nn.layers.parts import listed, new_parameter, reset_by_fan_in, shown
from lamina.nn.module import Module
from lamina.ops.array.creation import DeviceLike


class Linear(Module):
    """`input @ weight.T + bias`, from (*, in_features) to (*, out_features).

    `weight` is (out_features, in_features). It and `bias` start uniform in ±1/sqrt(in_features).
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = new_parameter((out_features, in_features), device, dtype)
        self.register_parameter("bias", new_parameter((out_features,), device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_by_fan_in(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return listed(shown(self, "in_features", "out_features"), f"bias={self.bias is not None}")


class Bilinear(Module):
    """`input1 @ weight[k] @ input2 + bias[k]` for each output `k`, from (*, in1_features) and (*, in2_features).

    `weight` is (out_features, in1_features, in2_features). It and `bias` start uniform in ±1/sqrt(in1_features).
    """

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        if in1_features < 1:
            raise ValueError(f"Bilinear: in1_features must be positive, got {in1_features}")
        super().__init__()
        self.in1_features, self.in2_features, self.out_features = in1_features, in2_features, out_features
        self.weight = new_parameter((out_features, in1_features, in2_features), device, dtype)
        self.register_parameter("bias", new_parameter((out_features,), device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = self.weight.shape[1] ** -0.5
        init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            init.uniform_(self.bias, -bound, bound)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)

    def extra_repr(self) -> str:
        return listed(shown(self, "in1_features", "in2_features", "out_features"), f"bias={self.bias is not None}")
