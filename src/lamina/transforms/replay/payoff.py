"""Whether recording a call gains more than it costs. That goes by a rule, since a timer would make bits vary.

Times are in microseconds, against eager code on the same sizes.
"""

from __future__ import annotations

from math import prod
from typing import Any

from lamina.compiler.lazy_recorder import Run
from lamina.compiler.options import Options
from lamina.compiler.passes.layouts import CONVOLUTIONS
from lamina.compiler.segment import Segment
from lamina.core import primitives as p
from lamina.core.determinism import determinism
from lamina.core.memory.storage import Storage
from lamina.core.plan import Plan

# A recorded op runs its Python, which eager code skips.
_PER_PROGRAM, _PER_BACKWARD, _PER_OP = 100, 150, 5
# Backward and the optimizer are recorded in blocks, which saves this on each of their ops.
_SAVED_PER_OP = 1
# Compiling a backward that is called outside: its cost, and what it saves on each op of the forward pass.
_PER_LATER_BACKWARD, _SAVED_PER_TRACKED_OP = 135, 4.5
# Laying a program out for new sizes.
_PER_NEW_PROGRAM, _PER_NEW_OP = 300, 50
# In a microsecond: bytes of results that fusion spares, which are mostly in cache; bytes of weights that stay
# packed; and convolutions' multiply-adds, of which better algorithms save a share.
_FUSED_BYTES, _PACKED_BYTES, _PRODUCTS = 30_000, 8_000, 300_000


def may_run_eagerly(options: Options) -> bool:
    """Eager code rounds differently, so the choice is not made where bits must repeat."""
    return not (options.verifies or options.autotunes or options.disabled or determinism.is_required)


def _saved_by_kernels(plan: Plan) -> float:
    """Apart from fusion."""
    saved = 0.0
    for call in plan.schedule.calls:
        if call.primitive in CONVOLUTIONS:
            filters = call.outputs[0] if call.primitive is p.convolution_to_filters else call.inputs[1]
            image = call.outputs[0] if call.primitive is p.convolution else call.inputs[filters is call.outputs[0]]
            saved += image.spec.numel * prod(filters.spec.shape[1:]) / _PRODUCTS
        elif call.primitive is p.contract and not plan.is_tracked and call.outputs[0].spec.shape[:-1] != (1,):
            saved += call.inputs[1].spec.nbytes / _PACKED_BYTES
    return saved


class Payoff:
    """Runs a call's segments, and adds up what recording them gained. It is negative if eager code would be faster."""

    def __init__(self, run: Run, *, has_new_sizes: bool = False) -> None:
        """If the call `has_new_sizes`, a segment gets no program unless that pays at once."""
        self._run, self._has_new_sizes = run, has_new_sizes
        self.gain = 0.0
        # What compiling a later backward from the call's result would gain.
        self.backward_gain = float(-_PER_LATER_BACKWARD)

    def __call__(self, segment: Segment, arguments: list[Any], created: dict[int, Storage]) -> bool:
        gain, backward_gain = _gains(segment)
        if self._has_new_sizes:
            gain -= _PER_NEW_PROGRAM + _PER_NEW_OP * len(segment.steps)
        self.gain, self.backward_gain = self.gain + gain, self.backward_gain + backward_gain
        return (gain >= 0 or not self._has_new_sizes) and self._run(segment, arguments, created)

    @property
    def pays(self) -> bool:
        return self.gain + max(self.backward_gain, 0) >= 0


def _gains(segment: Segment) -> tuple[float, float]:
    """Of the segment, and of a backward through it that is yet to come."""
    if segment.steps[0][0].schedule.device.type != "cpu":  # a GPU gains by every launch that it is spared
        return float("inf"), float("inf")
    gain, backward_gain, live, is_in_blocks = float(-_PER_PROGRAM), 0.0, set(segment.live), False
    for plan, _, first in segment.walk():
        if plan.is_backward and not is_in_blocks:
            gain, is_in_blocks = gain - _PER_BACKWARD, True
        saved, sizes = _saved_by_kernels(plan), [nbytes / _FUSED_BYTES for _, nbytes in plan.fresh]
        gain += saved + (_SAVED_PER_OP if is_in_blocks else -_PER_OP)
        gain += sum([size for number, size in enumerate(sizes, first) if number not in live])
        if plan.is_tracked:
            backward_gain += _SAVED_PER_TRACKED_OP + 2 * saved + sum(sizes) / 2
    return gain, 0.0 if is_in_blocks else backward_gain
