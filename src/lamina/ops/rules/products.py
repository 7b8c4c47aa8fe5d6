"""The rules of contractions, such as `matmul`, and of convolutions. Each is linear in either operand."""

from __future__ import annotations

from typing import Any

from lamina.core import layout
from lamina.core import primitives as p
from lamina.core.primitive import Primitive
from lamina.core.primitives.products import Labels, Sliding
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted
from lamina.ops.elementwise.unary import conjugate
from lamina.ops.rules.batching import (
    Marks,
    batch_size,
    batching,
    one_by_one,
)
from lamina.ops.rules.define import bilinear
from lamina.transforms.func.vmap import moved


def _transpose_left(ct: Tensor, a: Tensor, b: Tensor, labels: Labels, name: str, **_: Any) -> Tensor:
    return p.contract(converted(ct, b.dtype), conjugate(b), labels=(labels[2], labels[1], labels[0]), name=name)


def _transpose_right(ct: Tensor, a: Tensor, b: Tensor, labels: Labels, name: str, **_: Any) -> Tensor:
    return p.contract(conjugate(a), converted(ct, a.dtype), labels=(labels[0], labels[2], labels[1]), name=name)


bilinear(p.contract, _transpose_left, _transpose_right)


def _batch_contract(op: Primitive, operands: list[Tensor], is_batched: Marks, labels: Labels, **params: Any) -> Tensor:
    batch = max([label for group in labels for label in group], default=0) + 1
    grown = [(batch, *group) if has else group for group, has in zip(labels, [*is_batched, True])]
    return op(*operands, labels=tuple(grown), **params)


batching(_batch_contract, p.contract)


def _convolved_like(result: Tensor, image: Tensor, filters: Tensor, sliding: Sliding) -> Tensor:
    """An image with much output padding has room for more positions than `result` had."""
    whole = p.convolution(converted(image, filters.dtype), filters, sliding=sliding)
    return p.slice(whole, index=tuple([(0, n, 1) for n in result._spec.shape]))


def _to_image(result: Tensor, image: Tensor, filters: Tensor, sliding: Sliding, **_: Any) -> Tensor:
    return p.convolution_to_image(
        converted(result, filters.dtype), filters, sliding=sliding, size=image._spec.shape[2:]
    )


def _to_filters(result: Tensor, image: Tensor, filters: Tensor, sliding: Sliding, **_: Any) -> Tensor:
    image, result = (converted(x, filters.dtype) for x in (image, result))
    return p.convolution_to_filters(image, result, sliding=sliding, taps=filters._spec.shape[2:])


bilinear(p.convolution, _to_image, _to_filters)
bilinear(
    p.convolution_to_image,
    lambda image, result, filters, sliding, **_: _convolved_like(result, image, filters, sliding),
    lambda image, result, filters, sliding, **_: _to_filters(result, image, filters, sliding),
)
bilinear(
    p.convolution_to_filters,
    lambda filters, image, result, sliding, taps: _to_image(result, image, filters, sliding),
    lambda filters, image, result, sliding, taps: _convolved_like(result, image, filters, sliding),
)


def _folded(x: Tensor, dim: int, groups: int = 1) -> Tensor:
    """Merge the batch into a dimension of its items, as the outer part of each of that dimension's `groups`."""
    size, *shape = x._spec.shape
    grouped = p.reshape(x, shape=(size, *layout.replace_at(shape, dim, groups, shape[dim] // groups)))
    return p.reshape(moved(grouped, 0, dim + 1), shape=layout.replace_at(shape, dim, size * shape[dim]))


def _unfolded(x: Tensor, size: int, dim: int, groups: int = 1) -> Tensor:
    """Undo `_folded`, for a batch of `size`."""
    shape = x._spec.shape
    grouped = p.reshape(x, shape=layout.replace_at(shape, dim, groups, size, shape[dim] // (groups * size)))
    return p.reshape(moved(grouped, dim + 1, 0), shape=(size, *layout.replace_at(shape, dim, shape[dim] // size)))


# The dimensions of a convolution's image, filters and result: n counts samples, and i and o the input and output
# channels. Those in capitals go through every group.
_ROLES = {
    p.convolution: ("nI", "Oi", "nO"),
    p.convolution_to_image: ("nO", "Oi", "nI"),
    p.convolution_to_filters: ("nI", "nO", "Oi"),
}


def _batch_convolution(
    primitive: Primitive, operands: list[Tensor], is_batched: Marks, sliding: Sliding, **params: Any
) -> Tensor:
    """One operand's batch joins the dimension that it shares with the result. That of both makes more groups."""
    *roles, of_result = _ROLES[primitive]
    if not (size := batch_size(operands, is_batched)):
        return one_by_one(primitive, operands, is_batched, sliding=sliding, **params)
    if all(is_batched):
        dims = [int(role[1].isupper()) for role in (*roles, of_result)]
        wider = sliding._replace(groups=size * sliding.groups)
        return _unfolded(primitive(*map(_folded, operands, dims), sliding=wider, **params), size, dims[2])
    batched = is_batched.index(True)
    (shared,) = set(roles[batched].lower()) & set(of_result.lower())

    def place(role: str) -> tuple[int, int]:
        return role.lower().index(shared), 1 if shared in role else sliding.groups

    operands[batched] = _folded(operands[batched], *place(roles[batched]))
    return _unfolded(primitive(*operands, sliding=sliding, **params), size, *place(of_result))


batching(_batch_convolution, *_ROLES)
