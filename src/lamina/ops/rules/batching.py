"""What the batching rules share. A rule tells `vmap` how to run a primitive once for a whole batch.

It is `rule(primitive, operands, is_batched, **params)`, and at least one operand is batched. The batch is the first
dimension, of operands and results alike.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from lamina.core import primitives as p
from lamina.core.graphs.graph import Value
from lamina.core.primitive import Primitive
from lamina.core.primitives.elementwise import Elementwise
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor, spec_of

Marks: TypeAlias = Sequence[bool]


def batching(rule: Callable[..., Any], *primitives: Primitive) -> None:
    for primitive in primitives:
        primitive.batching_rule = rule


def batch_size(operands: Sequence[Any], is_batched: Marks) -> int:
    return operands[is_batched.index(True)]._spec.shape[0]


def _item_spec(x: Any, is_batched: bool) -> Spec:
    return Spec(x.dtype, x.device, x._spec.shape[1:]) if is_batched else spec_of(x)


def all_batched(operands: Sequence[Any], is_batched: Marks) -> list[Tensor]:
    size = batch_size(operands, is_batched)
    return [x if has else p.expand(x, shape=(size, *x._spec.shape)) for x, has in zip(operands, is_batched)]


def aligned(x: Tensor, rank: int) -> Tensor:
    """A batch whose items have `rank` dimensions, so that it broadcasts as they did."""
    size, *shape = x._spec.shape
    return x if len(shape) == rank else p.reshape(x, shape=(size, *[1] * (rank - len(shape)), *shape))


def aligned_together(operands: Sequence[Any], is_batched: Marks, rank: int = 0) -> list[Any]:
    rank = max(rank, *[len(spec_of(x).shape) - has for x, has in zip(operands, is_batched)])
    return [aligned(x, rank) if has else x for x, has in zip(operands, is_batched)]


def shifted(dims: Sequence[int]) -> tuple[int, ...]:
    return tuple([dim + 1 for dim in dims])


def batch_elementwise(primitive: Elementwise, operands: list[Any], is_batched: Marks, **params: Any) -> Tensor:
    items, operands = operands, aligned_together(operands, is_batched, len(params.get("shape", ())))
    if "shape" in params:
        params["shape"] = (batch_size(operands, is_batched), *params["shape"])
    if len({x._spec.dtype for x in operands if isinstance(x, Tensor)}) > 1:
        # A 0-d tensor yields in promotion, and a batch of them must too.
        wanted, dtype = signature = primitive.signature(*map(_item_spec, items, is_batched), **params)
        if signature != primitive.signature(*map(spec_of, operands), **params):
            operands = [p.convert(x, dtype=to) if isinstance(x, Tensor) else x for x, to in zip(operands, wanted)]
            return p.convert(primitive(*operands, **params), dtype=dtype)
    return primitive(*operands, **params)


def along_dim(primitive: Primitive, operands: list[Tensor], is_batched: Marks, dim: int, **params: Any) -> Any:
    return primitive(*all_batched(operands, is_batched), dim=dim + 1, **params)


def one_by_one(primitive: Primitive, operands: list[Any], is_batched: Marks, **params: Any) -> Any:
    """A call for each item, for a kernel that has no dimension to spare."""
    if size := batch_size(operands, is_batched):
        columns = [p.unbind(x, dim=0) if has else [x] * size for x, has in zip(operands, is_batched)]
        calls = [primitive(*item, **params) for item in zip(*columns)]
        results = [p.stack(*parts, dim=0) for parts in (zip(*calls) if primitive.has_many_results else [calls])]
    else:
        node = primitive.node([Value(_item_spec(*pair)) for pair in zip(operands, is_batched)], params)
        specs = [value.spec for value in node.outputs]
        results = [p.fill(0, dtype=x.dtype, shape=(0, *x.shape), device=x.device) for x in specs]
    return tuple(results) if primitive.has_many_results else results[0]


def unchanged(primitive: Primitive, operands: list[Tensor], _: Marks, **params: Any) -> Any:
    """For a primitive of one operand that takes any leading dimensions."""
    return primitive(*operands, **params)


def along_dims(primitive: Primitive, operands: list[Tensor], _: Marks, dims: Sequence[int], **params: Any) -> Any:
    return primitive(*operands, dims=shifted(dims), **params)
