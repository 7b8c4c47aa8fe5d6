"""Layers on quantized matrices."""

from __future__ import annotations

from lamina.core.primitives.products import Sliding
from lamina.core.tensor import Tensor
from lamina.nn import Module, Parameter
from lamina.nn import functional as F
from lamina.ops.nn.convolution import sliding_of
from lamina.ops.nn.spatial import is_batched, laid_out
from lamina.ops.products.int8 import int8_convolution
from lamina.quant.int8 import Int8Matrix
from lamina.quant.matrix import QuantizedMatrix


class _Layer(Module):
    def __init__(self, matrix: QuantizedMatrix, bias: Tensor | None = None) -> None:
        super().__init__()
        self.matrix = matrix
        self.register_parameter("bias", bias if bias is None or isinstance(bias, Parameter) else Parameter(bias))

    @property
    def weight(self) -> Tensor:
        """A new float32 copy, for code that looks at a layer's weight."""
        return self.matrix.dequantize()


class QuantizedLinear(_Layer):
    """`x @ matrix.T + bias`. Gradients reach the input and the bias."""

    def __init__(self, matrix: QuantizedMatrix, bias: Tensor | None = None) -> None:
        super().__init__(matrix, bias)
        self.out_features, self.in_features = matrix.shape

    def forward(self, input: Tensor) -> Tensor:
        return self.matrix.linear(input, self.bias)


class QuantizedConv(_Layer):
    """An `nn.Conv1d`, `Conv2d` or `Conv3d` with its filters in int8. Gradients reach the input and the bias."""

    matrix: Int8Matrix

    def __init__(self, matrix: Int8Matrix, like: Module) -> None:
        super().__init__(matrix, like.bias)
        for name in ("in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "padding_mode"):
            setattr(self, name, getattr(like, name))
        self.groups, self._margins = 1, tuple(like._reversed_padding_repeated_twice)

    def _sliding(self) -> Sliding:
        padding, shape = self.padding if self.padding_mode == "zeros" else 0, (*self.matrix.shape, *self.kernel_size)
        return sliding_of("QuantizedConv", len(self.kernel_size), shape, self.stride, padding, self.dilation, 1)

    def forward(self, input: Tensor) -> Tensor:
        if not is_batched("QuantizedConv", input, len(self.kernel_size)):
            return self.forward(input[None])[0]
        x = input if self.padding_mode == "zeros" else F.pad(input, self._margins, self.padding_mode)
        result = int8_convolution(
            x, self.matrix.weights, self.in_channels, self.kernel_size, self._sliding(), self.bias
        )
        return laid_out(result, input)


class QuantizedEmbedding(Module):
    """Looks rows of a matrix up, in float32."""

    def __init__(self, matrix: QuantizedMatrix) -> None:
        super().__init__()
        self.matrix = matrix
        self.num_embeddings, self.embedding_dim = matrix.shape

    def forward(self, input: Tensor) -> Tensor:
        return self.matrix.dequantize(input)
