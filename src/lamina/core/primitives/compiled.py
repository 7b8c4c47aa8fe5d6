"""Primitives that only the compiler's passes write."""

from __future__ import annotations

from typing import Any, TypeAlias

from lamina.core.layout import Shape
from lamina.core.primitive import Primitive, primitive
from lamina.core.primitives.products import Sliding
from lamina.core.primitives.region import Region
from lamina.core.primitives.views import Type, Views, view_rule
from lamina.core.spec import Spec

Matrix: TypeAlias = tuple[tuple[float, ...], ...]


@primitive
def restride(x: Spec, *, shape: Shape, strides: Shape, offset: int) -> Type:
    """Any view of the operand's elements as they would lie in row-major order."""
    return x.dtype, shape


@view_rule(restride)
def _restride(x: Spec, *, shape: Shape, strides: Shape, offset: int) -> Views | None:
    return [(strides, offset)] if x.is_contiguous else None


def _overlay(base: Spec, values: Spec, *, strides: Shape, offset: int) -> Type:
    """A copy of `base`, with `values` where `restride` would read."""
    return base.dtype, base.shape


class _Overlay(Primitive):
    def can_overwrite(self, position: int, params: dict[str, Any]) -> bool:
        return position == 0


overlay = _Overlay("overlay", _overlay)


@primitive
def frozen(x: Spec) -> Type:
    """The operand. It depends on weights alone, and is worth keeping from one run to the next."""
    return x.dtype, x.shape


@view_rule(frozen)
def _frozen(x: Spec) -> Views:
    return [(x.strides, 0)]


@primitive
def winograd_transform(x: Spec, *, matrix: Matrix, dims: tuple[int, int], must_be_finite: bool = False) -> Type:
    """`M X Mᵀ` for each small square X that lies along two dimensions. There must be a third.

    If it `must_be_finite`, which only `cpu` can check, an infinity or a NaN in the result raises `LinAlgError`.
    """
    return x.dtype, tuple([len(matrix) if dim in dims else size for dim, size in enumerate(x.shape)])


@primitive
def separable_convolution(
    pixels: Spec, weights: Spec, filters: Spec, *others: Spec, sliding: Sliding, region: Region, position: int
) -> Type:
    """A pointwise convolution, an elementwise region, and a depthwise convolution. Only `cpu` has it.

    `pixels` are (batch, height, width, 1, 1, inputs), and `weights` (panels, 1, 1, inputs, width) or else
    (outputs, inputs, 1, 1). Their product is the region's input at `position`, among `others` that have a value for
    each channel at most.
    """
    return pixels.dtype, (pixels.shape[0], filters.shape[0], *sliding.output_size(pixels.shape[1:3], filters.shape[2:]))
