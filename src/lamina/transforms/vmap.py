"""Mapping a function over a batch, by an observer that gives each op a batch dimension to carry."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lamina.core import primitives as p
from lamina.core import rules
from lamina.core.dispatch import Observer, Op
from lamina.core.errors import ShapeError
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor, Tracer


class Batched(Tracer):
    """One item of `items`, whose first dimension is the batch."""

    __slots__ = ("items", "observer")

    def __init__(self, observer: _Vmap, items: Tensor) -> None:
        super().__init__(Spec(items.dtype, items.device, items._spec.shape[1:], items._spec.strides[1:]))
        self.observer, self.items = observer, items


class _Vmap(Observer):
    def owns(self, x: Any) -> bool:
        return isinstance(x, Batched) and x.observer is self

    def process(self, op: Op, operands: Sequence[Any], params: dict[str, Any]) -> Any:
        is_batched = list(map(self.owns, operands))
        if not any(is_batched):
            return op(*operands, **params)
        if op.is_composite:
            return self.inline(op, operands, params)
        if op not in rules.batching:
            raise NotImplementedError(f"vmap: {op.name} has no batching rule")
        results = rules.batching[op]([x.items if self.owns(x) else x for x in operands], is_batched, **params)
        return tuple([Batched(self, x) for x in results]) if op.has_many_results else Batched(self, results)


def vmap(function: Callable[..., Tensor], is_batched: Sequence[bool] | None = None) -> Callable[..., Tensor]:
    """`function` for each item along the first dimension of its arguments, or of those that `is_batched` marks."""

    def mapped(*arguments: Any) -> Tensor:
        marks = is_batched or [True] * len(arguments)
        sizes = {x.shape[0] for x, mark in zip(arguments, marks, strict=True) if mark}
        if len(sizes) != 1:
            raise ShapeError(f"vmap: expected one batch size, got {sorted(sizes)}")
        with _Vmap() as observer:
            result = function(*[Batched(observer, x) if mark else x for x, mark in zip(arguments, marks)])
        return (
            result.items
            if isinstance(result, Batched) and observer.owns(result)
            else p.expand(result, shape=(*sizes, *result.shape))
        )

    return mapped
