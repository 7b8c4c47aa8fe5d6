"""Mapping a function over a batch, by an observer that gives each op a batch dimension to carry."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from itertools import chain, pairwise
from typing import Any, TypeAlias

from lamina.autodiff.mutation import Scope, handed_out, value_of
from lamina.core import primitives as p
from lamina.core.device import device as Device
from lamina.core.dispatch import Observer, Op, observers, overwrite, state, unobserved
from lamina.core.graphs.graph import Value
from lamina.core.memory.storage import Storage
from lamina.core.opaque import Opaque, Optionals
from lamina.core.primitive import Primitive
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor, Tracer, spec_of
from lamina.transforms.pytree import Mismatch, flatten, put_together, spread

# A seed, and the first of the counters that a random op may use.
Draw: TypeAlias = tuple[int, Any]

_RANDOMNESS = ("error", "same", "different")


def moved(x: Tensor, source: int, destination: int) -> Tensor:
    """With one dimension in another place."""
    if source == destination:
        return x
    order = [dim for dim in range(x.ndim) if dim != source]
    order.insert(destination, source)
    return p.permute(x, order=tuple(order))


class Batched(Tracer):
    """One item of `items`, whose first dimension is the batch."""

    __slots__ = ("items", "observer")

    def __init__(self, observer: Vmap, items: Tensor) -> None:
        spec = items._spec
        super().__init__(Spec(spec.dtype, spec.device, spec.shape[1:], spec.strides[1:]))
        self.observer, self.items = observer, items

    @property
    def _storage(self) -> Storage:  # type: ignore[override]
        raise RuntimeError(
            "vmap: a mapped tensor has a value for each item, so it cannot be read, decide a branch or a shape, "
            "or be used after vmap has returned; lamina.where chooses by value"
        )

    def _parts(self) -> tuple[Tensor, ...]:
        return (self.items,)

    def __repr__(self) -> str:
        return f"Batched({self.items!r})"


class Vmap(Observer):
    """`draws` are those of the chunks before this one, for randomness that is the same for every item."""

    def __init__(self, batch_size: int, randomness: str, draws: list[Draw]) -> None:
        self.batch_size, self.randomness = batch_size, randomness
        self.draws, self.earlier_draws = draws, iter(draws.copy())

    @contextmanager
    def resumed(self) -> Iterator[None]:
        """Observe again from wherever an op has got to, whether or not the mapped function has returned."""
        beneath = self.beneath
        try:
            with self:
                yield
        finally:
            self.beneath = beneath

    def owns(self, x: Any) -> bool:
        return type(x) is Batched and x.observer is self

    def wrap(self, x: Any, dim: int | None = 0) -> Any:
        """One item along `dim`. Without a `dim`, every item is `x`."""
        return x if x is None or dim is None else Batched(self, value_of(moved(x, dim % x.ndim, 0)))

    def items(self, x: Any) -> Any:
        """The whole batch of a value, whether or not it differs from item to item."""
        if x is None:
            return None
        return x.items if self.owns(x) else p.expand(x, shape=(self.batch_size, *x._spec.shape))

    def process(self, op: Op, operands: Sequence[Any], params: dict[str, Any]) -> Any:
        is_batched = list(map(self.owns, operands))
        if True not in is_batched:
            return op(*operands, **params)
        if op.is_composite:
            return self.inline(op, operands, params)
        batches = [x.items if has else x for x, has in zip(operands, is_batched)]
        if isinstance(op, Opaque):
            if (own := op.batch(self, operands)) is not None:
                return own
            return tuple(map(self.wrap, _Mapped(op, self, is_batched)(*batches)))
        if not isinstance(op, Primitive) or op.batching_rule is None:
            raise NotImplementedError(f"vmap: {op.name} has no batching rule")
        op.node([Value(spec_of(x)) for x in operands], params)  # so that an error speaks of an item's shape
        results = op.batching_rule(op, batches, is_batched, **params)
        return tuple([Batched(self, x) for x in results]) if op.has_many_results else Batched(self, results)


class _Mapped(Opaque):
    """An op on batches whose rules are another's, mapped. That may have kept items, so the observer is the same."""

    def __init__(self, op: Opaque, vmap: Vmap, is_batched: Sequence[bool]) -> None:
        self.name, self.op, self.vmap = op.name, op, vmap
        self.dims = [0 if has else None for has in is_batched]

    def _items_of(self, values: Optionals) -> list[Any]:
        return list(map(self.vmap.wrap, values, chain(self.dims, [0] * len(values))))

    def forward(self, *operands: Tensor) -> tuple[Tensor, ...]:
        items = self._items_of(operands)
        with self.vmap.resumed():
            results = self.op.forward(*items)
        self.reads, self.constants = self.op.reads, self.op.constants
        return tuple(map(self.vmap.items, results))

    def backward(self, values: Optionals, cotangents: Optionals, wanted: Sequence[bool]) -> Optionals:
        items, seeds = self._items_of(values), list(map(self.vmap.wrap, cotangents))
        with self.vmap.resumed():
            gradients = self.op.backward(items, seeds, wanted)
        batches = map(self.vmap.items, gradients)
        return [x.sum(0) if dim is None and x is not None else x for x, dim in zip(batches, self.dims)]

    def jvp(self, values: Optionals, tangents: Optionals) -> Optionals:
        items, dots = self._items_of(values), self._items_of(tangents)
        with self.vmap.resumed():
            results = self.op.jvp(items, dots)
        return list(map(self.vmap.items, results))


def mapped_draw(reserve: Callable[[int], Draw], count: int, device: Device) -> Draw:
    """`reserve(count)` under any number of `vmap`s. If items draw differently, the first counter is a mapped tensor."""

    def draw(vmaps: Iterator[Vmap], count: int) -> Draw:
        if (vmap := next(vmaps, None)) is None:
            return reserve(count)
        if vmap.randomness == "error":
            raise RuntimeError(
                'vmap: called a random operation in randomness error mode; pass randomness="different" or "same"'
            )
        if vmap.randomness == "same":
            if (found := next(vmap.earlier_draws, None)) is None:
                vmap.draws.append(found := draw(vmaps, count))
            return found
        seed, first = draw(vmaps, count * vmap.batch_size)
        with unobserved():
            steps = p.mul(p.positions(shape=(vmap.batch_size,), device=device), count)
        return seed, p.add(Batched(vmap, steps), first)

    return draw((x for x in observers(state.observer) if isinstance(x, Vmap)), count)


def _check_dims(role: str, dims: Any) -> None:
    parts = dims.values() if isinstance(dims, dict) else dims if isinstance(dims, tuple | list) else None
    if parts is None and dims is not None and not isinstance(dims, int):
        raise ValueError(f"vmap: {role} must be an int, None, or tuples, lists and dicts of those, got {dims!r}")
    for part in parts or ():
        _check_dims(role, part)


def _dims_for(role: str, dims: Any, nest: Any, path: str) -> tuple[list[str], list[int | None]]:
    """For each tensor, its path, and a dimension or None."""
    try:
        leaves = list(spread(dims, nest, path))
    except Mismatch as mismatch:
        where, found, expected = mismatch.args
        raise ValueError(f"vmap: {role} is not compatible with {where}: it has {found} for {expected}") from None
    for where, leaf, dim in leaves:
        if leaf is not Tensor and dim is not None:
            raise ValueError(
                f"vmap: {where} is of type {type(leaf).__name__}, not a tensor, so {role} needs None there"
            )
    return [where for where, leaf, _ in leaves if leaf is Tensor], [dim for _, leaf, dim in leaves if leaf is Tensor]


def _mapped_dim(path: str, x: Tensor, dim: int | None) -> int | None:
    if dim is not None and not -x.ndim <= dim < x.ndim:
        raise ValueError(f"vmap: in_dims has {dim} for {path}, which has the shape {x._spec.shape}")
    return None if dim is None else dim % x.ndim


def _batch_size(paths: Sequence[str], tensors: Sequence[Tensor], dims: Sequence[int | None]) -> int:
    sizes = {path: x.shape[dim] for path, x, dim in zip(paths, tensors, dims) if dim is not None}
    if not sizes:
        raise ValueError("vmap: expected at least one tensor to map over")
    if any(a != b for a, b in pairwise(sizes.values())):
        listed = ", ".join(f"{size} in {path}" for path, size in sizes.items())
        raise ValueError(f"vmap: expected all tensors to have the same size in the mapped dimension, got {listed}")
    return next(iter(sizes.values()))


def _run(vmap: Vmap, function: Any, tensors: Sequence[Tensor], dims: Sequence[int | None]) -> tuple[Any, ...]:
    """The values and the nest of `function(*tensors)` for one chunk. Writes to mapped tensors are passed on."""
    items = [value_of(x) if dim is None else vmap.wrap(value_of(x), dim) for x, dim in zip(tensors, dims)]
    with vmap, Scope() as scope:
        arguments: list[Any] = [
            x if dim is None else scope.variable(item) for x, item, dim in zip(tensors, items, dims)
        ]
        results, nest = flatten(function(*arguments))
        values = list(map(value_of, results))
    for x, argument, dim in zip(tensors, arguments, dims):
        if dim is not None and argument.was_written:
            overwrite(x, moved(vmap.items(argument.value), 0, dim))
    return values, nest


def _gathered(path: str, vmaps: Sequence[Vmap], chunks: Sequence[Tensor], dim: int | None) -> Tensor:
    first = chunks[0]
    if dim is None:
        if vmaps[0].owns(first):
            raise ValueError(f"vmap: out_dims has None for {path}, which differs from item to item")
        return first
    if not -first.ndim - 1 <= dim <= first.ndim:
        raise IndexError(f"vmap: out_dims has {dim} for {path}, whose items have the shape {first._spec.shape}")
    batches = [vmap.items(x) for vmap, x in zip(vmaps, chunks)]
    return moved(p.concatenate(*batches, dim=0) if len(batches) > 1 else batches[0], 0, dim % (first.ndim + 1))


def check_options(name: str, randomness: str = "error", chunk_size: int | None = None) -> None:
    if randomness not in _RANDOMNESS:
        raise RuntimeError(f"{name}: randomness must be one of {', '.join(_RANDOMNESS)}, got {randomness!r}")
    if chunk_size is not None and chunk_size < 1:
        raise ValueError(f"{name}: chunk_size must be None or greater than 0, got {chunk_size}")


def like(name: str, func: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Give a transformed function the name and the docstring of `func`, which may be a module."""
    if not callable(func):
        raise TypeError(f"{name}: expected a function, got {type(func).__name__}")
    return wraps(func, updated=())


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """`func` for each item along a dimension of its arguments, with each op run once for the whole batch.

    `in_dims` is that dimension, or a tuple with an entry for each argument. An entry may be nested as its argument is,
    and None passes the argument as it is, as keyword arguments are. `out_dims` is the batch's place in the results.

    A random op is an "error", or draws the "same" or "different" values for the items. With `chunk_size`, at most that
    many items are computed at a time.
    """
    check_options("vmap", randomness, chunk_size)
    _check_dims("in_dims", in_dims)
    _check_dims("out_dims", out_dims)

    @like("vmap", func)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        tensors, nest = flatten(args)
        paths, dims = _dims_for("in_dims", in_dims, nest, "args")
        dims = list(map(_mapped_dim, paths, tensors, dims))
        size, draws = _batch_size(paths, tensors, dims), list[Draw]()

        def function(*tensors: Tensor) -> Any:
            return func(*put_together(nest, iter(tensors)), **kwargs)

        vmaps, chunks, step = [], [], chunk_size or size or 1
        for start in range(0, size or 1, step) if chunk_size else [0]:
            vmaps.append(Vmap(count := min(step, size - start), randomness, draws))
            parts = [
                x if dim is None or count == size else x.narrow(dim, start, count) for x, dim in zip(tensors, dims)
            ]
            values, result_nest = _run(vmaps[-1], function, parts, dims)
            chunks.append(values)
        is_lone = result_nest is Tensor and isinstance(out_dims, tuple) and len(out_dims) == 1
        paths, places = _dims_for("out_dims", out_dims[0] if is_lone else out_dims, result_nest, "the result")
        results = [_gathered(path, vmaps, parts, dim) for path, parts, dim in zip(paths, zip(*chunks), places)]
        return put_together(result_nest, map(handed_out, results))

    return mapped
