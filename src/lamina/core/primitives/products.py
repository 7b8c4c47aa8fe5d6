"""The coarse primitives that sum products: contraction and convolution."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from lamina.core import dtypes, layout, memory_formats
from lamina.core.dtypes import COMPLEX, FLOATING, INTEGER
from lamina.core.errors import ShapeError
from lamina.core.layout import Shape
from lamina.core.primitive import Primitive, primitive
from lamina.core.primitives.views import Type
from lamina.core.spec import Spec

# A label for each dimension of the two operands and of the result. Each label is in at least two of the three.
Labels: TypeAlias = tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]


def require_one_dtype(name: str, categories: tuple[int, ...], first: Spec, *others: Spec) -> None:
    dtypes.require_same(name, first.dtype, *[other.dtype for other in others])
    dtypes.require(name, first.dtype, categories)


def _of_sums(operand: Spec, unrounded: bool) -> dtypes.dtype:
    return dtypes.widened(operand.dtype) if unrounded else operand.dtype


@primitive
def contract(a: Spec, b: Spec, *, labels: Labels, name: str, unrounded: bool = False) -> Type:
    """Multiply, and sum over the labels that the result lacks. 16-bit floats accumulate in float32.

    Those sums are the result if it is `unrounded`.
    """
    require_one_dtype(name, (INTEGER, FLOATING, COMPLEX), a, b)
    sizes = dict(zip(labels[0], a.shape, strict=True))
    for label, size in zip(labels[1], b.shape, strict=True):
        if sizes.setdefault(label, size) != size:
            kind = "batch" if label in labels[2] else "inner"
            raise ShapeError(f"{name} of {a.shape} and {b.shape}: {kind} sizes {sizes[label]} and {size} differ")
    return _of_sums(a, unrounded), tuple([sizes[label] for label in labels[2]])


class Sliding(NamedTuple):
    """How a filter moves over an image, with one entry for each spatial dimension."""

    stride: Shape
    padding: tuple[tuple[int, int], ...]
    dilation: Shape
    groups: int
    # Set by the compiler, if the result goes only where small errors that are relative to its neighbours do no harm.
    is_layer: bool = False

    def is_narrow(self, inputs: int, outputs: int) -> bool:
        """Whether groups have so few of these channels that each is best summed on its own, and not in a product."""
        return max(inputs, outputs) <= 4 * self.groups and (self.groups > 1 or inputs * outputs == 1)

    def output_size(self, image: Shape, filter: Shape) -> Shape:
        return tuple(
            (size + before + after - dilation * (taps - 1) - 1) // stride + 1
            for size, taps, stride, (before, after), dilation in zip(image, filter, *self[:3])
        )


class _Convolution(Primitive):
    """The result has its channels last if either operand has."""

    def strides(self, shape: Shape, operands: Sequence[Spec], params: dict[str, Any]) -> Shape:
        is_last = any(
            memory_formats.suggested(x.shape, x.strides) is not memory_formats.contiguous_format for x in operands
        )
        return layout.dense_strides(shape, (0, *range(2, len(shape)), 1) if is_last else None)


def _convolution(shape_rule: Callable[..., Type]) -> Primitive:
    return _Convolution(shape_rule.__name__, shape_rule)


def _check_channels(described: str, given: int, expected: int, filters: int, groups: int) -> None:
    if given != expected:
        raise ShapeError(f"{described}: expected an input of {expected} channels, but it has {given}")
    if filters % groups:
        raise ShapeError(f"{described}: {filters} channels do not divide into {groups} groups")


# Images are (batch, channels, *size); filters are (output channels, input channels per group, *taps).


@_convolution
def convolution(image: Spec, filters: Spec, *guess: Spec, sliding: Sliding, unrounded: bool = False) -> Type:
    """On a GPU the compiler may give a `guess` of the result, of which only what is not finite is computed again.

    `unrounded` is as for `contract`.
    """
    require_one_dtype("convolution", (INTEGER, FLOATING), image, filters)
    described = f"convolution of {image.shape} with filters {filters.shape}"
    _check_channels(described, image.shape[1], filters.shape[1] * sliding.groups, filters.shape[0], sliding.groups)
    size = sliding.output_size(image.shape[2:], filters.shape[2:])
    if any(extent < 1 for extent in (*size, *filters.shape[2:])):
        raise ShapeError(f"{described}: the filter must have taps, and fit in the padded input")
    return _of_sums(image, unrounded), (image.shape[0], filters.shape[0], *size)


@_convolution
def convolution_to_image(
    result: Spec, filters: Spec, *, sliding: Sliding, size: Shape, unrounded: bool = False
) -> Type:
    """The transpose of `convolution` in its image, whose spatial size is `size`."""
    require_one_dtype("conv_transpose", (INTEGER, FLOATING), result, filters)
    described = f"conv_transpose of {result.shape} with filters {filters.shape}"
    _check_channels(described, result.shape[1], filters.shape[0], filters.shape[0], sliding.groups)
    if any(extent < 1 for extent in (*size, *filters.shape[2:])):
        raise ShapeError(f"{described}: the filter must have taps, and the result's size {size} must be positive")
    return _of_sums(result, unrounded), (result.shape[0], filters.shape[1] * sliding.groups, *size)


@_convolution
def convolution_to_filters(image: Spec, result: Spec, *guess: Spec, sliding: Sliding, taps: Shape) -> Type:
    """The transpose of `convolution` in its filters, whose spatial size is `taps`."""
    return image.dtype, (result.shape[1], image.shape[1] // sliding.groups, *taps)
