"""Whole Jacobians: a derivative mapped over the rows of an identity matrix."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, TypeAlias

from lamina.autodiff.cotangents import dense_zeros
from lamina.autodiff.mutation import handed_out
from lamina.core import primitives as p
from lamina.core.errors import DTypeError
from lamina.core.opaque import Optionals
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor
from lamina.transforms.func.differentiation import Argnums, Call, Side, by_argnums, partial_call
from lamina.transforms.func.linearization import forward_mode, reverse_mode
from lamina.transforms.func.vmap import check_options, like, moved, vmap
from lamina.transforms.pytree import put_together

# For each output, its derivative by each input, or None if it does not depend on that.
Blocks: TypeAlias = list[list[Tensor | None]]


def _unit_vectors(specs: Sequence[Spec], number: Tensor) -> list[Tensor]:
    """Tensors that are zero but for one element, which `number` counts to through all of them."""
    return [
        p.convert(p.eq(p.positions(shape=x.shape, device=x.device), number.to(x.device) - start), dtype=x.dtype)
        for x, start in zip(specs, accumulate([x.numel for x in specs], initial=0))
    ]


def _numbers(specs: Sequence[Spec]) -> Tensor:
    return p.positions(shape=(sum([x.numel for x in specs]),), device=specs[0].device)


def _block(rows: Tensor | None, output: Spec, input: Spec) -> Tensor | None:
    return None if rows is None else p.reshape(rows, shape=(*output.shape, *input.shape))


def _mapped(function: Callable[[Tensor], Optionals], numbers: Tensor, **options: Any) -> Optionals:
    """`vmap` of a function whose results may be None."""
    count = 0

    def present(number: Tensor) -> dict[int, Tensor]:
        nonlocal count
        count = len(results := function(number))
        return {index: x for index, x in enumerate(results) if x is not None}

    found = vmap(present, **options)(numbers)
    return list(map(found.get, range(count)))


def _looped(function: Callable[[Tensor], Optionals], numbers: Tensor) -> Optionals:
    if not len(numbers):
        return _mapped(function, numbers)
    return [None if rows[0] is None else p.stack(*rows, dim=0) for rows in zip(*map(function, numbers))]


def reverse_blocks(call: Call, chunk_size: int | None = None) -> tuple[list[Tensor], Blocks]:
    """The results and the Jacobian, with a pullback for each element of each output. Chunks of 1 need no `vmap`."""
    results, pull_back = reverse_mode(call, call.tensors)
    call.outputs.require_differentiable()

    def blocks_of(index: int, output: Spec) -> list[Tensor | None]:
        def row(number: Tensor) -> Optionals:
            seeds: list[Tensor | None] = [None] * len(results)
            (seeds[index],) = _unit_vectors([output], number)
            return pull_back(seeds)

        numbers = _numbers([output])
        rows = _looped(row, numbers) if chunk_size == 1 else _mapped(row, numbers, chunk_size=chunk_size)
        return [_block(x, output, input) for x, input in zip(rows, call.inputs.specs)]

    return results, [blocks_of(*each) for each in enumerate(call.outputs.specs)]


def forward_blocks(call: Call, randomness: str = "error") -> tuple[list[Tensor], Blocks]:
    """The results and the Jacobian, with a tangent for each element of the inputs."""
    inputs = call.inputs.specs

    def column(number: Tensor) -> Optionals:
        results, dots = forward_mode(call, call.tensors, _unit_vectors(inputs, number))
        return [*dots[: len(call.outputs.specs)], *results]

    def blocks_of(columns: Tensor | None, output: Spec) -> list[Tensor | None]:
        if columns is None:
            return [None] * len(inputs)
        parts = p.split(moved(columns, 0, len(output.shape)), sizes=sizes, dim=len(output.shape))
        return [_block(x, output, input) for x, input in zip(parts, inputs)]

    sizes = tuple([x.numel for x in inputs])
    found: Any = _mapped(column, _numbers(inputs), randomness=randomness)
    outputs = call.outputs.specs
    results = [x[0] for x in found[len(outputs) :]] if sum(sizes) else call(*call.tensors)
    return results, list(map(blocks_of, found, outputs))


def filled_blocks(call: Call, blocks: Blocks, arrange: Callable[[Any], Any]) -> Any:
    """Nested as the outputs are, and inside that as `arrange` makes of the inputs."""

    def filled(block: Tensor | None, output: Spec, input: Spec) -> Tensor:
        zeros = Spec(input.dtype, input.device, (*output.shape, *input.shape))
        return handed_out(dense_zeros(zeros) if block is None else block)

    def row(blocks: Optionals, output: Spec) -> Any:
        tensors = (filled(block, output, input) for block, input in zip(blocks, call.inputs.specs))
        return arrange(put_together(call.inputs.nest, tensors))

    return put_together(call.outputs.nest, map(row, blocks, call.outputs.specs))


def _require_real(side: Side) -> None:
    for path, spec in zip(side.paths, side.specs):
        if spec.dtype.is_complex:
            raise DTypeError(f"{side.name}: expected {path} to be real, got {spec.dtype}; use view_as_real")


def _jacobian(
    name: str, blocks_of: Callable[[Call], Any], func: Callable[..., Any], argnums: Argnums, has_aux: bool
) -> Callable[..., Any]:
    @like(name, func)
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        call = partial_call(name, func, args, kwargs, argnums, has_aux)
        _require_real(call.inputs)
        results, blocks = blocks_of(call)
        _require_real(call.outputs)
        returned = call.with_aux(results, filled_blocks(call, blocks, partial(by_argnums, argnums=argnums)))
        return returned if has_aux else returned[0]

    return jacobian


def jacrev(
    func: Callable[..., Any], argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Callable[..., Any]:
    """The Jacobian by reverse mode, whose cost grows with the size of the output.

    The result is nested as the output is, and inside that as the arguments at `argnums` are. Each block has the shape
    `(*output.shape, *input.shape)`. With `chunk_size`, at most that many rows are computed at a time.
    """
    check_options("jacrev", chunk_size=chunk_size)
    return _jacobian("jacrev", lambda call: reverse_blocks(call, chunk_size), func, argnums, has_aux)


def jacfwd(
    func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, *, randomness: str = "error"
) -> Callable[..., Any]:
    """What `jacrev` gives, by forward mode, whose cost grows with the size of the input. `randomness` is `vmap`'s."""
    check_options("jacfwd", randomness)
    return _jacobian("jacfwd", lambda call: forward_blocks(call, randomness), func, argnums, has_aux)


def hessian(func: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """The second derivatives: `jacfwd` of `jacrev`."""
    return jacfwd(jacrev(func, argnums), argnums)
