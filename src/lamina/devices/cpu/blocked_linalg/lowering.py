"""Launches for each primitive. No sum depends on how columns are shared out, so threads do not change the bits."""

from __future__ import annotations

import math

from lamina.core.graphs.schedule import Call, Place
from lamina.core.primitives import linalg
from lamina.devices.common import elements
from lamina.devices.common.copies import dense, writing_densely
from lamina.devices.common.regions import copy
from lamina.devices.common.spaces import Dim, ceil_div, coalesce
from lamina.devices.cpu.blocked_linalg import elimination
from lamina.devices.cpu.blocked_linalg.elimination import STRIP_VECTORS
from lamina.devices.cpu.runtime.program import CpuProgram
from lamina.devices.cpu.runtime.task import space
from lamina.kernel.target import host_target

# The columns that a chunk has solved should stay in the second-level cache.
_SOLVED_BYTES, _MOST_STRIPS = 1 << 18, 4


def _batch(*places: Place, rank: int) -> list[int]:
    dims = [Dim(size, tuple([x.spec.strides[n] for x in places])) for n, size in enumerate(places[0].spec.shape[:rank])]
    return space(coalesce(dims), len(places))


def _per_chunk(columns: int, depth: int, width: int, size: int) -> int:
    return width * max(min(_MOST_STRIPS, _SOLVED_BYTES // (depth * width * size), columns // (8 * width)), 1)


def _factor(program: CpuProgram, a: Place, *results: Place) -> None:
    """The results are the factors, the status and any pivots. A panel is factored by one thread, so it is narrow."""
    (*batch, m, n), type, is_lu = a.spec.shape, elements.STORED[a.spec.dtype], len(results) == 3
    count, width = math.prod(batch), STRIP_VECTORS * host_target().lanes(type)
    panel = 64 if 128 < min(m, n) < 1024 else 128
    copy(program, a, results[0])
    for start in range(0, min(m, n), panel):
        depth = min(min(m, n) - start, panel)
        work, right = count * (m - start) * depth, n - start - depth
        program.launch(
            elimination.factor_panel(type, is_lu),
            results,
            [m, n, start, depth],
            chunks=count,
            work=work * (8 + depth // 16) // 4,
            scratch_bytes=m * width * type.size,
        )
        if right:
            parts = ceil_div(right, per_chunk := _per_chunk(right, depth, width, type.size))
            program.launch(
                elimination.update_trailing(type, is_lu),
                results[:1],
                [m, n, start, depth, per_chunk, parts],
                chunks=count * parts,
                work=work * right // 16,
                scratch_bytes=depth * per_chunk * type.size,
            )


def lower_cholesky(program: CpuProgram, a: Place, lower: Place, status: Place) -> None:
    for factors in writing_densely(program, lower):
        for statuses in writing_densely(program, status):
            _factor(program, a, factors, statuses)


def lower_lu_factor(program: CpuProgram, a: Place, lu: Place, pivots: Place, status: Place) -> None:
    for factors in writing_densely(program, lu):
        for swaps in writing_densely(program, pivots):
            for statuses in writing_densely(program, status):
                _factor(program, a, factors, statuses, swaps)


def _with_whole_rows(program: CpuProgram, a: Place, columns: int) -> Place:
    """Every strip of a solution reads all of `a` by rows, so with several a copy pays."""
    shape, strides = a.spec.shape, a.spec.strides
    if strides[-1] == 1 or columns < 32:
        return a
    own = dense(program, a.restrided([size if step else 1 for size, step in zip(shape, strides)], strides))
    return own.restrided(shape, [new if old else 0 for new, old in zip(own.spec.strides, strides)])


def _substitute(program: CpuProgram, a: Place, x: Place, *, is_upper: bool, is_unit: bool) -> None:
    (*batch, n, columns), type = x.spec.shape, elements.STORED[x.spec.dtype]
    if columns == 1 and n > 256 and 1 in (steps := a.spec.strides[-2:]):
        params = _batch(a, x, rank=len(batch)), n, steps[0] * steps[1], is_upper, is_unit
        kernel = elimination.substitute_vector(type, steps[1] == 1)
        return program.launch(kernel, [a, x], params, chunks=math.prod(batch), work=x.spec.numel * n // 2)
    if is_upper:
        a, x = a.flipped(-2).flipped(-1), x.flipped(-2)
    vectors = 1 if columns <= (lanes := host_target().lanes(type)) else STRIP_VECTORS
    parts = ceil_div(columns, per_chunk := _per_chunk(columns, n, vectors * lanes, type.size))
    program.launch(
        elimination.substitute(type, vectors),
        [a, x],
        [
            _batch(a, x, rank=len(batch)),
            n,
            columns,
            per_chunk,
            parts,
            *a.spec.strides[-2:],
            x.spec.strides[-2],
            is_unit,
        ],
        chunks=math.prod(batch) * parts,
        work=math.prod(batch) * n * (n + 32) * max(columns, lanes) // 32,
        scratch_bytes=n * per_chunk * type.size,
    )


def lower_solve_triangular(program: CpuProgram, a: Place, b: Place, result: Place, **triangle: bool) -> None:
    for x in writing_densely(program, result):
        copy(program, b, x)
        _substitute(program, _with_whole_rows(program, a, x.spec.shape[-1]), x, **triangle)


def _swap_rows(program: CpuProgram, pivots: Place, x: Place, is_undoing: bool) -> None:
    *batch, n, columns = x.spec.shape
    params = _batch(pivots, x, rank=len(batch)), n, columns, pivots.spec.strides[-1], is_undoing
    kernel = elimination.swap_rows(elements.STORED[x.spec.dtype])
    program.launch(kernel, [pivots, x], params, chunks=math.prod(batch), work=x.spec.numel)


def lower_solve(program: CpuProgram, factors: Place, pivots: Place, b: Place, result: Place, is_adjoint: bool) -> None:
    if is_adjoint:
        *steps, down, across = factors.spec.strides
        factors = factors.restrided(factors.spec.shape, (*steps, across, down))
    factors = _with_whole_rows(program, factors, b.spec.shape[-1])
    for x in writing_densely(program, result):
        copy(program, b, x)
        if not is_adjoint:
            _swap_rows(program, pivots, x, False)
        _substitute(program, factors, x, is_upper=False, is_unit=not is_adjoint)
        _substitute(program, factors, x, is_upper=True, is_unit=is_adjoint)
        if is_adjoint:
            _swap_rows(program, pivots, x, True)


def lower_row_order(program: CpuProgram, call: Call) -> None:
    (pivots,), (*batch, rows) = call.inputs, call.outputs[0].spec.shape

    def failure(_: int) -> Exception:
        return linalg.bad_pivots(call.params["name"], rows)

    for order in writing_densely(program, call.outputs[0]):
        kernel, params = (
            elimination.row_order(elements.STORED[pivots.spec.dtype]),
            [math.prod(batch), pivots.spec.shape[-1], rows],
        )
        program.launch(
            kernel, [dense(program, pivots), order], params, chunks=1, work=order.spec.numel, failure=failure
        )
