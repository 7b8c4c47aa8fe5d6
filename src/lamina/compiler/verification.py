"""Running a segment both op by op and optimized, and naming the first op whose result differs."""

from __future__ import annotations

from typing import Any

import numpy as np

from lamina.compiler.options import Options
from lamina.compiler.program import Program
from lamina.compiler.segment import Segment, replay, resolve
from lamina.core import dtypes
from lamina.core.errors import VALUE_ERRORS
from lamina.core.memory.numpy_views import Array, as_array
from lamina.core.memory.storage import Storage
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor, make_tensor

# A difference counts if it is more than this share of the tensor's largest element.
_TOLERANCES = {dtypes.bfloat16: 5e-2, dtypes.float16: 1e-2, dtypes.float32: 1e-3, dtypes.float64: 1e-8}


class VerificationError(RuntimeError):
    """An optimized program does not compute what the plain ops do."""


def _with_own_copies(segment: Segment, arguments: list[Any]) -> list[Any]:
    """The arguments, with a copy of each storage that the segment writes."""
    copied = list(arguments)
    for group in segment.written:
        original = arguments[group[0][0]]
        storage = original.device.backend.allocator(original._storage.nbytes)().fill(original._storage.bytes())
        for number, _ in group:
            copied[number] = make_tensor(storage, arguments[number]._offset, arguments[number]._spec)
    return copied


def _results(segment: Segment, arguments: list[Any], created: dict[int, Storage], step: Any) -> list[Tensor]:
    """What one step made or wrote, as far as it is still there."""
    plan, operands, first = step
    places: list[tuple[Any, Spec]] = operands[len(plan.operands) :]
    places += [((first + at - len(operands), offset), spec) for at, offset, spec in plan.results if at >= len(operands)]
    return [resolve(arguments, created, x, spec) for x, spec in places if type(x) is int or x[0] in segment.live]


def _difference(plain: Tensor, optimized: Tensor) -> float | None:
    """The largest difference, if it is more than rounding explains."""
    dtype = plain.dtype
    a, b = (_wide(as_array(x), dtype) for x in (plain, optimized))
    with np.errstate(all="ignore"):
        gaps = np.where((a == b) | ((a != a) & (b != b)), 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))
    tolerance = _TOLERANCES.get(dtypes.real_of(dtype), 0)
    # The floor is for results that are zero but for rounding, such as the gradient of a bias before a norm.
    allowed = tolerance * np.abs(a[np.isfinite(a)]).max(initial=1e-2)
    return float(gaps.max()) if gaps.size and gaps.max() > allowed else None


def _wide(array: Array, dtype: dtypes.dtype) -> Array:
    return array.astype(np.complex128 if dtype.is_complex else np.float64 if dtype.is_floating_point else np.int64)


def _differences(segment: Segment, program: Program, arguments: list[Any], steps: range) -> list[tuple[Spec, float]]:
    sides, walked = [], list(segment.walk())
    for run in (lambda *given: replay(segment, *given), program.run):
        copied, created = _with_own_copies(segment, arguments), dict[int, Storage]()
        run(copied, created)
        sides.append([x for number in steps for x in _results(segment, copied, created, walked[number])])
    return [(a._spec, gap) for a, b in zip(*sides) if (gap := _difference(a, b)) is not None]


def _first_steps(segment: Segment, count: int) -> Segment:
    """The first steps alone, with the last one's results live."""
    steps = list(segment.walk())[:count]
    used = {x for _, operands, _ in steps for x, _ in operands}
    groups = [[(number, offset) for number, offset in group if number in used] for group in segment.written]
    plan, _, first = steps[-1]
    rewritten = [x[0] for x, _ in steps[-1][1][len(plan.operands) :] if isinstance(x, tuple)]
    live = sorted({*rewritten, *range(first, first + len(plan.fresh))})
    return Segment(segment.steps[:count], tuple(live), tuple([tuple(group) for group in groups if group]))


def verify(program: Program, arguments: list[Any], options: Options) -> None:
    """Raise if the program differs from its segment's plain ops. It writes nothing."""
    segment = program.segment
    if program.schedule.device.type == "meta":  # there are no values to differ
        return
    try:
        found = _differences(segment, program, arguments, range(len(segment.steps)))
    except VALUE_ERRORS:
        return  # the real run raises it
    if not found:
        return
    for count in range(1, len(segment.steps) + 1):
        prefix = _first_steps(segment, count)
        taken = 1 + max([x for _, operands, _ in prefix.walk() for x, _ in operands if type(x) is int], default=-1)
        if first := _differences(prefix, Program(prefix, options), arguments[:taken], range(count - 1, count)):
            where = f"op {count} of {len(segment.steps)}, {prefix.steps[-1][0].name},"
            raise VerificationError(f"{where} gives a {first[0][0]} that differs by {first[0][1]:.3g} when optimized")
    raise VerificationError(
        f"a {found[0][0]} differs by {found[0][1]:.3g} when optimized, though no op does on its own"
    )
