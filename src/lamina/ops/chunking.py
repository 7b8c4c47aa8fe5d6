"""Running a function on one block of its operands at a time, so that its intermediates stay small."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple, TypeAlias

from lamina.autodiff.cotangents import dense_zeros, zeros
from lamina.autodiff.grad_mode import in_grad_mode
from lamina.autodiff.mutation import is_differentiated
from lamina.autodiff.tape.engine import grad
from lamina.autodiff.tape.nodes import Cotangents, History, is_packing
from lamina.autodiff.tape.recording import edge_of, with_direct_vjp
from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.autocast import is_under_transform
from lamina.core.device import device as Device
from lamina.core.dispatch import overwrite, state
from lamina.core.spec import Spec, intern
from lamina.core.tensor import Tensor, allocate
from lamina.ops.array.conversion import converted
from lamina.ops.array.joining import cat

# A block's intermediates may take this much, and on a GPU, which is quicker between launches, this many times more.
BLOCK_BYTES, _GPU_FACTOR = 1 << 22, 32


class Cut(NamedTuple):
    """A dimension of the result whose slices do not depend on each other."""

    dim: int
    # The dimension of each operand that goes with it, or None if every slice needs all of that operand.
    sources: tuple[int | None, ...]
    # Fewer slices than this are not worth a block.
    least: int = 1


# Each cut with the lengths of its parts; and for one block, each cut with a start and a length.
_Partition: TypeAlias = list[tuple[Cut, tuple[int, ...]]]
_Block: TypeAlias = Sequence[tuple[Cut, int, int]]


def block_bytes(device: Device) -> float:
    return math.inf if device.type == "meta" else BLOCK_BYTES * (_GPU_FACTOR if device.is_accelerator else 1)


def spans(length: int, working_bytes: int, budget: float, least: int = 1) -> list[tuple[int, int]]:
    """The starts and lengths of even parts, each of whose share of `working_bytes` fits the budget."""
    if working_bytes <= budget or length <= least:
        return [(0, length)]
    count = math.ceil(length / max(length * budget // working_bytes, least))
    step = -(-length // count)
    return [(start, min(step, length - start)) for start in range(0, length, step)]


def _partition(operands: Sequence[Any], cuts: Sequence[Cut], working_bytes: int, budget: float) -> _Partition:
    """Every block makes a whole gradient for an operand that they share, so none is smaller than such an operand."""
    sizes = [x.numel() * x.dtype.itemsize if isinstance(x, Tensor) and is_differentiated(x) else 0 for x in operands]
    partition = []
    for cut in cuts:
        x, dim = next(pair for pair in zip(operands, cut.sources) if pair[1] is not None)
        length = len(x) if isinstance(x, range) else x._spec.shape[dim]
        shared = sum([size for size, dim in zip(sizes, cut.sources) if dim is None])
        lengths = tuple([count for _, count in spans(length, working_bytes, max(budget, shared), cut.least)])
        if len(lengths) > 1:
            partition.append((cut, lengths))
            working_bytes = working_bytes * lengths[0] // length
            sizes = [size if dim is None else size * lengths[0] // length for size, dim in zip(sizes, cut.sources)]
    return partition


def _along(cut: Cut, lengths: tuple[int, ...]) -> list[tuple[Cut, int, int]]:
    return [(cut, number * lengths[0], length) for number, length in enumerate(lengths)]


def _part(x: Any, block: _Block, position: int | None = None) -> Any:
    """A block's part of the operand at `position`, or of the result."""
    for cut, start, length in block:
        if (dim := cut.dim if position is None else cut.sources[position]) is not None:
            x = x[start : start + length] if isinstance(x, range) else x.narrow(dim, start, length)
    return x


def _joined(function: Callable[..., Tensor], partition: _Partition, *operands: Any) -> tuple[Tensor]:
    """The blocks' results side by side. It writes to nothing, so any transform can follow it."""
    if not partition:
        return (function(*operands),)
    (cut, lengths), *rest = partition
    columns = [
        p.split(x, sizes=lengths, dim=dim)
        if isinstance(x, Tensor) and dim is not None
        else [_part(x, [span], position) for span in _along(cut, lengths)]
        for position, (x, dim) in enumerate(zip(operands, cut.sources))
    ]
    return (cat([_joined(function, rest, *parts)[0] for parts in zip(*columns)], cut.dim),)


def _stand_in(x: Tensor) -> Tensor:
    """Zeros that have a tensor's place on the tape, and none of its memory."""
    stand_in = zeros(x._spec).detach()
    stand_in._history = History(edge) if (edge := edge_of(x)) else None
    return stand_in


def _room_for(spec: Spec) -> Tensor:
    """A tensor to be written all over. The compiler can leave out or reuse only the memory of an op's result."""
    return allocate(spec.dense) if state.executor is None else dense_zeros(spec)


def _written(function: Callable[..., Tensor], partition: _Partition, needs: Sequence[bool], *operands: Any) -> Any:
    """Each block has a tape of its own. Its result and its gradients go straight to their places."""
    specs = {position: operands[position]._spec for position, need in enumerate(needs) if need}
    result, tapes = None, []
    for block in product(*[_along(*each) for each in partition]):
        parts = [_part(x, block, position) for position, x in enumerate(operands)]
        for position in specs:
            parts[position] = parts[position].detach().requires_grad_()
        values = in_grad_mode(bool(specs), function, *parts)
        if result is None:
            whole = {cut.dim: sum(lengths) for cut, lengths in partition}
            shape = tuple([whole.get(dim, size) for dim, size in enumerate(values.shape)])
            result = _room_for(intern(values.dtype, values.device, shape))
        overwrite(_part(result, block), values)
        if values.requires_grad:
            tapes.append((block, _stand_in(values), {position: _stand_in(parts[position]) for position in specs}))
        del values  # so that the next block gets its memory

    return (result,), partial(_gradients, partition, specs, tapes)


def _gradients(
    partition: _Partition, specs: dict[int, Spec], tapes: list[Any], cotangents: Any, wanted: tuple[bool, ...]
) -> Cotangents:
    """That of an operand which blocks share is a sum, in at least 32 bits."""
    shared = {position for position in specs for cut, _ in partition if cut.sources[position] is None}
    totals = {
        n: dense_zeros(Spec(dtypes.widened(spec.dtype), spec.device, spec.shape)) if n in shared else _room_for(spec)
        for n, spec in specs.items()
        if wanted[n]
    }
    for block, end, leaves in tapes:
        inputs, cotangent = [leaves[position] for position in totals], _part(cotangents[0], block)
        found = list(grad(end, inputs, cotangent, retain_graph=True, materialize_grads=True))
        for position, total in totals.items():
            place = _part(total, block, position)
            (place.add_ if position in shared else place.copy_)(found.pop(0))
    return [converted(totals[n], specs[n].dtype) if want else None for n, want in enumerate(wanted)]


def as_one_op(name: str, plain: Any, fast: Any, operands: Sequence[Any], is_linear: bool) -> Tensor:
    """`with_direct_vjp`, for one result.

    With `is_linear`, no derivative reads the first operand. So it is not saved, and a program may overwrite it.
    """
    first, *others = operands
    if not is_linear or is_under_transform() or is_packing() or edge_of(first) is None:
        return with_direct_vjp(name, plain, fast, operands)[0]
    return with_direct_vjp(name, plain, lambda needs, *_: fast(needs, *operands), [_stand_in(first), *others])[0]


def in_blocks(
    name: str,
    function: Callable[..., Tensor],
    operands: Sequence[Any],
    cuts: Sequence[Cut],
    working_bytes: int,
    *,
    is_linear: bool = False,
) -> Tensor:
    """`function(*operands)`, whose intermediates would take about `working_bytes` if it ran on everything at once.

    The `cuts` are made in turn until a block is small enough. The first operand is a tensor; a `range` among the others
    is cut as a vector is. The function should save little for backward, as a fused one does.
    Blocks give a row-major result. For `is_linear`, see `as_one_op`.
    """
    is_small = working_bytes <= BLOCK_BYTES
    if is_small or not (partition := _partition(operands, cuts, working_bytes, block_bytes(operands[0].device))):
        return function(*operands)
    plain, fast = partial(_joined, function, partition), partial(_written, function, partition)
    return as_one_op(name, plain, fast, operands, is_linear)


@cache
def cuts_along(dims: range, but: int | None = None) -> list[Cut]:
    """The cuts of a function of one tensor, which leaves these dimensions as they are."""
    return [Cut(dim, (dim,)) for dim in dims if dim != but]


def by_rows(name: str, function: Callable[[Tensor], Tensor], rows: Tensor, bytes_per_element: int) -> Tensor:
    """`in_blocks`, for a function that works along the last dimension of one tensor."""
    return in_blocks(name, function, [rows], cuts_along(range(rows.ndim - 1)), rows.numel() * bytes_per_element)
