"""Which calls of linear algebra get kernels. The others go to LAPACK, or to the contraction engine."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.graphs.schedule import Call, Place
from lamina.core.primitives import linalg
from lamina.devices.common import regions
from lamina.devices.common.spaces import Dim, coalesce
from lamina.devices.cpu.blocked_linalg import lowering as blocked
from lamina.devices.cpu.runtime.program import CpuProgram
from lamina.devices.cpu.runtime.task import Task, space
from lamina.devices.cpu.small_linalg import cholesky_lu, householder, jacobi, matmul, matrix_exp
from lamina.devices.cpu.small_linalg.groups import launch
from lamina.kernel import ir
from lamina.kernel.builder import Builder
from lamina.kernel.jit import kernel

# A shorter batch would not repay the compilation. Kernels that iterate do more work than LAPACK, and lose sooner.
_SHORTEST_BATCH = 64
_LONGEST_SIDE, _LONGEST_ITERATED_SIDE, _LONGEST_MULTIPLIED_SIDE = 32, 12, 7
_USUAL_SWEEPS = 8
_STATUS_BITS = 24


@kernel
def first_failure(k: Builder) -> None:
    """Stops the program at the first status that is not zero, whichever thread met it."""
    task = Task(k)
    statuses = task.pointer(ir.i32)
    for position, (offset,) in task.space(1).walk():
        with k.when(statuses[offset] != 0):
            k.finish((position << _STATUS_BITS) | statuses[offset].to(ir.i64))
    task.done()


def _check(program: CpuProgram, name: str | None, status: Place, describe: Callable[[int], str]) -> None:
    def failure(found: int) -> Exception:
        position, code = divmod(found, 1 << _STATUS_BITS)
        return linalg.failure(str(name), status.spec.shape, position, describe(code))

    if name is not None:
        dims = coalesce([Dim(size, (step,)) for size, step in zip(status.spec.shape, status.spec.strides)])
        program.launch(first_failure(), [status], [space(dims, 1)], chunks=1, work=status.spec.numel, failure=failure)


def _are_small(places: Sequence[Place], longest_side: int, shortest_batch: int = _SHORTEST_BATCH) -> bool:
    batch = places[0].spec.shape[:-2]
    return math.prod(batch) >= shortest_batch and all(
        x.buffer >= 0 and 0 < size <= longest_side for x in places for size in x.spec.shape[len(batch) :]
    )


def _if_small(
    longest_side: int, longest_alone: int = 0
) -> Callable[[Callable[..., None]], Callable[[CpuProgram, Call], None]]:
    """Make a lowering of a function of a call's places. Where a batch is short or its matrices large, LAPACK runs.

    Up to a side of `longest_alone`, calling LAPACK takes longer than a kernel with idle lanes.
    """

    def choose(lower: Callable[..., None], program: CpuProgram, call: Call) -> None:
        places = [*call.inputs, *call.outputs]
        if _are_small(places, longest_side) or _are_small(places, longest_alone, 1):
            lower(program, *places, **call.params)
        else:
            program.run_on_host(call)

    return lambda lower: partial(choose, lower)


def _suits_blocks(places: Sequence[Place]) -> bool:
    return not places[0].spec.dtype.is_complex and all(x.buffer >= 0 and x.spec.numel for x in places)


def _factor(in_lanes: Any, in_blocks: Callable[..., None], problem: str, program: CpuProgram, call: Call) -> None:
    if _are_small(places := [*call.inputs, *call.outputs], _LONGEST_SIDE):
        launch(program, in_lanes(places[0].spec.dtype), places)
    elif _suits_blocks(places):
        in_blocks(program, *places)
    else:
        return program.run_on_host(call)
    _check(program, call.params["name"], places[-1], problem.format)


lower_cholesky = partial(_factor, cholesky_lu.small_cholesky, blocked.lower_cholesky, linalg.INDEFINITE)
lower_lu_factor = partial(_factor, cholesky_lu.small_lu, blocked.lower_lu_factor, linalg.SINGULAR)


def _shares_factors(a: Place, b: Place) -> bool:
    """Whether a batch of narrow right-hand sides has one matrix. LAPACK solves those as the columns of one system."""
    *batch, _, columns = b.spec.shape
    is_shared = all(size == 1 or not step for size, step in zip(batch, a.spec.strides))
    return is_shared and columns < 8 <= math.prod(batch) and b.spec.numel * a.spec.shape[-1] > 1 << 18


def lower_solve(program: CpuProgram, call: Call) -> None:
    (_, b, factors, pivots), is_adjoint = call.inputs, call.params["is_adjoint"]
    if _are_small(places := [factors, pivots, b, *call.outputs], _LONGEST_SIDE):
        launch(program, cholesky_lu.small_solve(b.spec.dtype, is_adjoint), places)
    elif _suits_blocks(places) and not _shares_factors(factors, b):
        blocked.lower_solve(program, factors, pivots, b, call.outputs[0], is_adjoint)
    else:
        program.run_on_host(call)


def lower_solve_triangular(program: CpuProgram, call: Call) -> None:
    (a, b), is_upper, is_unit = call.inputs, call.params["is_upper"], call.params["is_unit"]
    if _are_small(places := [a, b, *call.outputs], _LONGEST_SIDE):
        launch(program, cholesky_lu.small_solve_triangular(a.spec.dtype, is_upper, is_unit), places)
    elif _suits_blocks(places) and not _shares_factors(a, b):
        blocked.lower_solve_triangular(program, *places, is_upper=is_upper, is_unit=is_unit)
    else:
        program.run_on_host(call)


@_if_small(_LONGEST_SIDE, 16)
def lower_qr(program: CpuProgram, *places: Place, **_: Any) -> None:
    launch(program, householder.small_qr(places[0].spec.dtype), places)


@_if_small(_LONGEST_ITERATED_SIDE, 12)
def lower_matrix_exp(program: CpuProgram, *places: Place) -> None:
    has_slope = len(places) == 3
    series = matrix_exp.small_matrix_exp(places[0].spec.dtype, has_slope)
    launch(program, series, places, _USUAL_SWEEPS, spares=3 if has_slope else 1)


def _iterate(program: CpuProgram, name: str, rotating: Any, a: Place, *results: Place) -> None:
    status = program.temporary(dtypes.int32, a.spec.shape[:-2])
    launch(program, rotating, [a, status, *results], _USUAL_SWEEPS)
    problems = {jacobi.NOT_FINITE: linalg.NOT_FINITE, jacobi.NOT_CONVERGED: linalg.NOT_CONVERGED}
    _check(program, name, status, problems.__getitem__)


def _lower_eigh(program: CpuProgram, a: Place, *results: Place, is_upper: bool, name: str) -> None:
    _iterate(program, name, jacobi.small_eigh(a.spec.dtype, is_upper, len(results) > 1), a, *results)


# Eigenvectors get the signs that LAPACK gives them unless the batch is long.
lower_eigh, lower_eigvalsh = (_if_small(_LONGEST_ITERATED_SIDE, alone)(_lower_eigh) for alone in (0, 8))


def _permuted(x: Place, order: Sequence[int]) -> Place:
    return x.restrided([x.spec.shape[dim] for dim in order], [x.spec.strides[dim] for dim in order])


def _transposed(x: Place) -> Place:
    return _permuted(x, [*range(len(x.spec.shape) - 2), -1, -2])


@_if_small(_LONGEST_ITERATED_SIDE)
def lower_svd(
    program: CpuProgram, a: Place, u: Place, s: Place, vh: Place, core: Place, *, name: str, **_: Any
) -> None:
    if a.spec.shape[-2] < a.spec.shape[-1]:
        a, u, vh = map(_transposed, (a, vh, u))
    _iterate(program, name, jacobi.small_svd(a.spec.dtype, True), a, s, u, vh, core)


@_if_small(_LONGEST_ITERATED_SIDE, 8)
def lower_svdvals(program: CpuProgram, a: Place, s: Place, *, name: str) -> None:
    tall = _transposed(a) if a.spec.shape[-2] < a.spec.shape[-1] else a
    _iterate(program, name, jacobi.small_svd(a.spec.dtype, False), tall, s)


def _as_matrix_product(call: Call) -> list[Place] | None:
    """A contraction's operands and result as batches of matrices, if its labels are those of a batched product."""
    places, labels = [*call.inputs, *call.outputs], call.params["labels"]
    if not len(labels[0]) == len(labels[1]) == len(labels[2]) > 2:
        return None
    a, b, c = map(set, labels)
    rows, depth, columns = (a & c) - b, (a & b) - c, (b & c) - a
    batch = [label for label in labels[2] if label in a & b]
    if any(len(group) != 1 for group in (rows, depth, columns)) or len(labels[2]) != len(batch) + 2:
        return None
    orders = [(*batch, *down, *across) for down, across in ((rows, depth), (depth, columns), (rows, columns))]
    return [_permuted(x, [*map(own.index, order)]) for x, own, order in zip(places, labels, orders)]


def lower_product(program: CpuProgram, call: Call) -> bool:
    """Lower a contraction if it is a long batch of tiny matrix products, and give whether it was."""
    dtype = call.inputs[0].spec.dtype
    places = _as_matrix_product(call) if dtype in linalg.DTYPES else None
    if not places or not _are_small(places, _LONGEST_MULTIPLIED_SIDE):
        return False
    launch(program, matmul.small_product(dtype), places)
    return True


def lower_sylvester(program: CpuProgram, call: Call) -> None:
    regions.lower_single(program, Call(p.mul, call.inputs[:2], {}, call.outputs))


def lower_as_copies(program: CpuProgram, call: Call) -> None:
    for value, result in zip(call.inputs, call.outputs):
        regions.copy(program, value, result)
