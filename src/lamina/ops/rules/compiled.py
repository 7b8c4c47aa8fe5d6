"""The rules of the primitives that the compiler writes. `as_strided` is made of `restride` too."""

from __future__ import annotations

import math
from typing import Any

from lamina.autodiff.cotangents import zeros
from lamina.core import primitives as p
from lamina.core.layout import Shape
from lamina.core.primitive import Primitive
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor
from lamina.ops.array.as_strided import Window, placed_in
from lamina.ops.rules.batching import (
    Marks,
    along_dims,
    batching,
    one_by_one,
    unchanged,
)
from lamina.ops.rules.define import linear


def _unstride(cotangent: Tensor, x: Tensor, **window: Any) -> Tensor:
    memory = zeros(Spec(x.dtype, x.device, (x.numel(),)))
    return p.reshape(placed_in(cotangent, Window(**window), memory, adds=True), shape=x._spec.shape)


def _batch_restride(
    op: Primitive, operands: list[Tensor], _: Marks, shape: Shape, strides: Shape, offset: int
) -> Tensor:
    (items,) = operands
    return op(items, shape=(len(items), *shape), strides=(math.prod(items.shape[1:]), *strides), offset=offset)


linear(p.restride, _unstride)
batching(_batch_restride, p.restride)
batching(unchanged, p.frozen)
batching(along_dims, p.winograd_transform)
batching(one_by_one, p.overlay, p.separable_convolution)
