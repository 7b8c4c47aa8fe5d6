"""How `vmap` runs a primitive once for a whole batch, which is the first dimension of operands and results alike.

A rule is `rule(operands, is_batched, **params)`, and at least one operand is batched. The rules of products,
transforms and factorizations lie beside their derivatives.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from lamina.core import layout, rules
from lamina.core import primitives as p
from lamina.core.graphs.graph import Value
from lamina.core.primitive import PRIMITIVES, Primitive
from lamina.core.primitives.elementwise import Elementwise, Reduction
from lamina.core.primitives.products import Sliding
from lamina.core.primitives.special import SpecialFunction
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor, spec_of
from lamina.transforms.func.vmap import moved

Rule: TypeAlias = Callable[..., Any]
Marks: TypeAlias = Sequence[bool]


def _size(operands: Sequence[Any], is_batched: Marks) -> int:
    return operands[is_batched.index(True)]._spec.shape[0]


def _item_spec(x: Any, is_batched: bool) -> Spec:
    return Spec(x.dtype, x.device, x._spec.shape[1:]) if is_batched else spec_of(x)


def all_batched(operands: Sequence[Any], is_batched: Marks) -> list[Tensor]:
    size = _size(operands, is_batched)
    return [x if has else p.expand(x, shape=(size, *x._spec.shape)) for x, has in zip(operands, is_batched)]


def _aligned(x: Tensor, rank: int) -> Tensor:
    """A batch whose items have `rank` dimensions, so that it broadcasts as they did."""
    size, *shape = x._spec.shape
    return x if len(shape) == rank else p.reshape(x, shape=(size, *[1] * (rank - len(shape)), *shape))


def _aligned_together(operands: Sequence[Any], is_batched: Marks, rank: int = 0) -> list[Any]:
    rank = max(rank, *[len(spec_of(x).shape) - has for x, has in zip(operands, is_batched)])
    return [_aligned(x, rank) if has else x for x, has in zip(operands, is_batched)]


def _next(dims: Sequence[int]) -> tuple[int, ...]:
    return tuple([dim + 1 for dim in dims])


# Elementwise ops and reductions


def batch_elementwise(primitive: Elementwise, operands: list[Any], is_batched: Marks, **params: Any) -> Tensor:
    aligned = _aligned_together(operands, is_batched, len(params.get("shape", ())))
    if "shape" in params:
        params["shape"] = (_size(operands, is_batched), *params["shape"])
    if len({x._spec.dtype for x in operands if isinstance(x, Tensor)}) > 1:
        # A 0-d tensor yields in promotion, and a batch of them must too.
        wanted, dtype = signature = primitive.signature(*map(_item_spec, operands, is_batched), **params)
        if signature != primitive.signature(*map(spec_of, aligned), **params):
            aligned = [p.convert(x, dtype=to) if isinstance(x, Tensor) else x for x, to in zip(aligned, wanted)]
            return p.convert(primitive(*aligned, **params), dtype=dtype)
    return primitive(*aligned, **params)


def _special(primitive: Primitive, operands: list[Tensor], is_batched: Marks, **params: Any) -> Tensor:
    return primitive(*_aligned_together(operands, is_batched), **params)


def _reduction(primitive: Primitive, operands: list[Tensor], _: Marks, axes: tuple[int, ...]) -> Tensor:
    return primitive(*operands, axes=_next(axes))


for _primitive in PRIMITIVES.values():
    if isinstance(_primitive, SpecialFunction):
        rules.batching[_primitive] = partial(_special, _primitive)
    elif isinstance(_primitive, Elementwise):
        rules.batching[_primitive] = partial(batch_elementwise, _primitive)
    elif isinstance(_primitive, Reduction):
        rules.batching[_primitive] = partial(_reduction, _primitive)


# Views, and ops along one dimension


def _along_dim(primitive: Primitive, operands: list[Tensor], is_batched: Marks, dim: int, **params: Any) -> Any:
    return primitive(*all_batched(operands, is_batched), dim=dim + 1, **params)


def _expand(operands: list[Tensor], _: Marks, shape: layout.Shape) -> Tensor:
    return p.expand(_aligned(operands[0], len(shape)), shape=(len(operands[0]), *shape))


def _pad(primitive: Primitive, operands: list[Tensor], _: Marks, shape: layout.Shape, index: Any) -> Tensor:
    size = len(operands[0])
    return primitive(*operands, shape=(size, *shape), index=((0, size, 1), *index))


for _primitive in (p.split, p.unbind, p.stack, p.concatenate, p.windows, p.overlap_add, p.argsort, p.scan):
    rules.batching[_primitive] = partial(_along_dim, _primitive)
rules.batching[p.scatter_extreme] = partial(_along_dim, p.scatter_extreme)
for _primitive in (p.pad, p.pad_with_lowest):
    rules.batching[_primitive] = partial(_pad, _primitive)
rules.batching[p.expand] = _expand
rules.batching[p.detach] = lambda xs, _: p.detach(*xs)
rules.batching[p.frozen] = lambda xs, _: p.frozen(*xs)
rules.batching[p.bitcast] = lambda xs, _, dtype: p.bitcast(*xs, dtype=dtype)
rules.batching[p.reshape] = lambda xs, _, shape: p.reshape(*xs, shape=(len(xs[0]), *shape))
rules.batching[p.permute] = lambda xs, _, order: p.permute(*xs, order=(0, *_next(order)))
rules.batching[p.slice] = lambda xs, _, index: p.slice(*xs, index=((0, len(xs[0]), 1), *index))
rules.batching[p.winograd_transform] = lambda xs, _, matrix, dims: p.winograd_transform(
    *xs, matrix=matrix, dims=_next(dims)
)


# Indexing


def _with_own_item(indices: Sequence[Tensor], is_batched: Marks) -> list[Tensor]:
    """The indices, after one that sends each item of the batch to its own item of the tensor."""
    aligned = _aligned_together(indices, is_batched)
    first = aligned[is_batched.index(True)]
    return [p.positions(shape=(len(first), *[1] * (first.ndim - 1)), device=first.device), *aligned]


def _take(operands: list[Tensor], is_batched: Marks, axes: tuple[int, ...], at: int | None, **params: Any) -> Tensor:
    source, *indices = operands
    if at is None:
        return p.take(*all_batched(operands, is_batched), axes=_next(axes), at=None, **params)
    if True not in is_batched[1:]:
        return p.take(*operands, axes=_next(axes), at=at + 1, **params)
    if is_batched[0]:
        indices, axes = _with_own_item(indices, is_batched[1:]), (0, *_next(axes))
    else:
        indices = _aligned_together(indices, is_batched[1:])
    return moved(p.take(source, *indices, axes=axes, at=at, **params), at, 0)


def _put(operands: list[Tensor], is_batched: Marks, axes: tuple[int, ...], at: int | None, **params: Any) -> Tensor:
    base, values, *indices = all_batched(operands, is_batched)
    if at is None:
        return p.put(base, _aligned(values, base.ndim - 1), *indices, axes=_next(axes), at=None, **params)
    values = _aligned(values, base.ndim - len(axes) + max([x.ndim for x in indices]) - 2)
    if True not in is_batched[2:]:
        return p.put(base, values, *operands[2:], axes=_next(axes), at=at + 1, **params)
    indices = _with_own_item(operands[2:], is_batched[2:])
    return p.put(base, moved(values, 0, at), *indices, axes=(0, *_next(axes)), at=at, **params)


rules.batching[p.take], rules.batching[p.put] = _take, _put


# Convolutions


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


def _convolution(
    primitive: Primitive, operands: list[Tensor], is_batched: Marks, sliding: Sliding, **params: Any
) -> Tensor:
    """One operand's batch joins the dimension that it shares with the result. That of both makes more groups."""
    *roles, of_result = _ROLES[primitive]
    if not (size := _size(operands, is_batched)):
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


for _primitive in _ROLES:
    rules.batching[_primitive] = partial(_convolution, _primitive)


# Kernels with no dimension to spare


def one_by_one(primitive: Primitive, operands: list[Any], is_batched: Marks, **params: Any) -> Any:
    """A call for each item."""
    if size := _size(operands, is_batched):
        columns = [p.unbind(x, dim=0) if has else [x] * size for x, has in zip(operands, is_batched)]
        calls = [primitive(*item, **params) for item in zip(*columns)]
        results = [p.stack(*parts, dim=0) for parts in (zip(*calls) if primitive.has_many_results else [calls])]
    else:
        node = primitive.node([Value(_item_spec(*pair)) for pair in zip(operands, is_batched)], params)
        specs = [value.spec for value in node.outputs]
        results = [p.fill(0, dtype=x.dtype, shape=(0, *x.shape), device=x.device) for x in specs]
    return tuple(results) if primitive.has_many_results else results[0]


# Attention is its plain composite under any transform, and the compiler writes its own primitives beneath them all.
for _primitive in (p.attention, p.attention_backward, p.fusion, p.restride, p.overlay):
    rules.batching[_primitive] = partial(one_by_one, _primitive)
for _primitive in (p.nonzero, p.dequantize, p.cache_write, p.cached_attention):
    rules.batching[_primitive] = partial(one_by_one, _primitive)
