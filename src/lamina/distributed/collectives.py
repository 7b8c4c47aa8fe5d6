"""Operations on tensors that every rank of a group calls together. Autodiff does not see them.

`src` and `dst` are ranks of the job. With `async_op`, each returns a `Work` to wait for.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from enum import Enum
from functools import wraps
from typing import Any

import numpy as np

from lamina.core.memory.numpy_views import Array
from lamina.core.tensor import Tensor
from lamina.distributed.groups import ProcessGroup, Work, group_for
from lamina.distributed.job import job
from lamina.distributed.staging import computable, packed, raw, unpack


class ReduceOp(Enum):
    """How `all_reduce` and its kin join the ranks' values."""

    SUM, AVG, PRODUCT, MIN, MAX, BAND, BOR, BXOR = "SUM", "AVG", "PROD", "MIN", "MAX", "BAND", "BOR", "BXOR"


ReduceOp.RedOpType = ReduceOp  # type: ignore[attr-defined]  # PyTorch has the members in a class of this name


# A request, and what puts its results in place.
Begun = tuple[Any, Callable[[], Any] | None]


def _collective(begin: Callable[..., Begun]) -> Callable[..., Work | None]:
    """Find the group, do nothing outside it, and wait unless `async_op` is set."""
    signature = inspect.signature(begin)

    @wraps(begin)
    def call(*args: Any, **kwargs: Any) -> Work | None:
        arguments = signature.bind(*args, **kwargs).arguments
        group = arguments["group"] = group_for(arguments.get("group"))
        if not group.is_member:
            return None
        work = group.start(begin.__name__, *begin(**arguments))
        if arguments.get("async_op"):
            return work
        work.wait()
        return None

    return call


def _operands(name: str, tensors: Sequence[Tensor], op: ReduceOp) -> tuple[Array, Any]:
    values, dtype = computable(packed(name, tensors)), tensors[0].dtype
    is_bitwise, is_ordered = op in (ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR), op in (ReduceOp.MIN, ReduceOp.MAX)
    if (is_bitwise if dtype.is_differentiable else op is ReduceOp.AVG) or (is_ordered and dtype.is_complex):
        raise RuntimeError(f"{name}: cannot use {op} with {dtype}")
    return values, getattr(job().mpi, "SUM" if op is ReduceOp.AVG else op.value)


def _reduced(values: Array, op: ReduceOp, group: ProcessGroup) -> Array:
    return values / group.size() if op is ReduceOp.AVG else values


def _parts(name: str, tensors: Sequence[Tensor] | None, part: Tensor, group: ProcessGroup) -> Array:
    """The elements of some tensors that must hold, between them, one `part` for each rank."""
    if not tensors or sum(x.numel() for x in tensors) != part.numel() * group.size():
        found = [tuple(x.shape) for x in tensors or ()]
        raise ValueError(f"{name}: expected {group.size()} parts of shape {tuple(part.shape)}, got {found}")
    return packed(name, [*tensors, part])[: part.numel() * group.size()]


@_collective
def barrier(group: Any = None, async_op: bool = False, device_ids: Any = None) -> Begun:
    """Wait until every rank has come here."""
    return group.comm.Ibarrier(), None


@_collective
def broadcast(tensor: Tensor, src: int, group: Any = None, async_op: bool = False) -> Begun:
    """Give every rank's tensor the values of `src`'s."""
    values = packed("broadcast", [tensor])
    return group.comm.Ibcast(raw(values), group.place_of("broadcast", src)), lambda: unpack(values, [tensor])


@_collective
def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False) -> Begun:
    """Replace every rank's tensor with the sum, or other reduction, of them all."""
    values, operation = _operands("all_reduce", [tensor], op)
    request = group.comm.Iallreduce(job().mpi.IN_PLACE, values, operation)
    return request, lambda: unpack(_reduced(values, op, group), [tensor])


@_collective
def reduce(tensor: Tensor, dst: int, op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False) -> Begun:
    """`all_reduce`, with the result on `dst` alone."""
    (values, operation), root = _operands("reduce", [tensor], op), group.place_of("reduce", dst)
    request = group.comm.Ireduce(values, total := np.empty_like(values), operation, root)
    return request, lambda: unpack(_reduced(total, op, group), [tensor] if group.rank() == root else [])


def _all_gather(name: str, outputs: Sequence[Tensor], tensor: Tensor, group: ProcessGroup) -> Begun:
    values = _parts(name, outputs, tensor, group)
    return group.comm.Iallgather(raw(packed(name, [tensor])), raw(values)), lambda: unpack(values, outputs)


@_collective
def all_gather(tensor_list: list[Tensor], tensor: Tensor, group: Any = None, async_op: bool = False) -> Begun:
    """Fill a list with every rank's tensor."""
    return _all_gather("all_gather", tensor_list, tensor, group)


@_collective
def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Any = None, async_op: bool = False
) -> Begun:
    """Fill a tensor with every rank's, end to end."""
    return _all_gather("all_gather_into_tensor", [output_tensor], input_tensor, group)


@_collective
def gather(
    tensor: Tensor, gather_list: list[Tensor] | None = None, dst: int = 0, group: Any = None, async_op: bool = False
) -> Begun:
    """`all_gather`, with the result on `dst` alone."""
    own, root = raw(packed("gather", [tensor])), group.place_of("gather", dst)
    if group.rank() != root:
        return group.comm.Igather(own, None, root), None
    values = _parts("gather", gather_list, tensor, group)
    return group.comm.Igather(own, raw(values), root), lambda: unpack(values, gather_list or [])


@_collective
def scatter(
    tensor: Tensor, scatter_list: list[Tensor] | None = None, src: int = 0, group: Any = None, async_op: bool = False
) -> Begun:
    """Give each rank's tensor the values of its place in `src`'s list."""
    own, root = packed("scatter", [tensor]), group.place_of("scatter", src)
    values = raw(_parts("scatter", scatter_list, tensor, group)) if group.rank() == root else None
    return group.comm.Iscatter(values, raw(own), root), lambda: unpack(own, [tensor])


def _reduce_scatter(name: str, output: Tensor, inputs: Sequence[Tensor], op: ReduceOp, group: ProcessGroup) -> Begun:
    _parts(name, inputs, output, group)
    values, operation = _operands(name, inputs, op)
    request = group.comm.Ireduce_scatter_block(values, own := np.empty(output.numel(), values.dtype), operation)
    return request, lambda: unpack(_reduced(own, op, group), [output])


@_collective
def reduce_scatter(
    output: Tensor, input_list: list[Tensor], op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Begun:
    """Give each rank the reduction of what all have in its place of their lists."""
    return _reduce_scatter("reduce_scatter", output, input_list, op, group)


@_collective
def reduce_scatter_tensor(
    output: Tensor, input: Tensor, op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Begun:
    """`reduce_scatter`, of equal parts of one tensor."""
    return _reduce_scatter("reduce_scatter_tensor", output, [input], op, group)


@_collective
def all_to_all(
    output_tensor_list: list[Tensor], input_tensor_list: list[Tensor], group: Any = None, async_op: bool = False
) -> Begun:
    """Send each rank its tensor of the inputs, and get one from each."""
    return _all_to_all("all_to_all", output_tensor_list, input_tensor_list, group)


@_collective
def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: list[int] | None = None,
    input_split_sizes: list[int] | None = None,
    group: Any = None,
    async_op: bool = False,
) -> Begun:
    """`all_to_all`, of the parts of two tensors along their first dimension. By default the parts are equal."""
    outputs, inputs = (
        x.detach().split(sizes or len(x) // group.size())
        for x, sizes in ((output, output_split_sizes), (input, input_split_sizes))
    )
    return _all_to_all("all_to_all_single", outputs, inputs, group)


def _all_to_all(name: str, outputs: Sequence[Tensor], inputs: Sequence[Tensor], group: ProcessGroup) -> Begun:
    if not len(outputs) == len(inputs) == group.size():
        raise ValueError(f"{name}: expected {group.size()} parts each way, got {len(inputs)} and {len(outputs)}")
    sent, received = packed(name, inputs), packed(name, outputs)
    sizes = [[x.nbytes for x in parts] for parts in (inputs, outputs)]
    return group.comm.Ialltoallv([raw(sent), sizes[0]], [raw(received), sizes[1]]), lambda: unpack(received, outputs)
