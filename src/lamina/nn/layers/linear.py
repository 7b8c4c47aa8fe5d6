"""Layers that are a matrix: applied to vectors, or looked up by row."""

from __future__ import annotations

from typing import Self

from lamina.core.dtypes import dtype as DType
from lamina.core.tensor import Tensor
from lamina.functions.creation import DeviceLike
from lamina.nn import functional as F
from lamina.nn import init
from lamina.nn.layers.parts import listed, new_parameter, reset_by_fan_in, shown
from lamina.nn.module import Module
from lamina.nn.parameter import Parameter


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


class Embedding(Module):
    """The rows of `weight` that indices name, from (*) to (*, embedding_dim).

    `weight` starts standard normal. The row `padding_idx` starts at zero and gets no gradient.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        shape = num_embeddings, embedding_dim
        if sparse:
            raise NotImplementedError("Embedding: Lamina lacks sparse gradients")
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise AssertionError(f"Embedding: padding_idx {padding_idx} is out of range for {num_embeddings} rows")
        if _weight is not None and _weight.shape != shape:
            raise AssertionError(f"Embedding: expected a weight of shape {shape}, got {tuple(_weight.shape)}")
        self.num_embeddings, self.embedding_dim = shape
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        self.weight = Parameter(new_parameter(shape, device, dtype) if _weight is None else _weight, not _freeze)
        if _weight is None:
            self.reset_parameters()

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Self:
        """A layer on the memory of a given matrix, which is not trained if `freeze`."""
        if embeddings.ndim != 2:
            raise AssertionError(f"Embedding: expected a matrix, got shape {tuple(embeddings.shape)}")
        rows, columns = embeddings.shape
        return cls(rows, columns, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse, embeddings, freeze)

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight.detach()[self.padding_idx])

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(
            input, self.weight, self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        )

    def extra_repr(self) -> str:
        options = shown(self, padding_idx=None, max_norm=None, norm_type=2, scale_grad_by_freq=False)
        return listed(self.num_embeddings, self.embedding_dim, options)
