"""Keeping what follows a failure out of the tensors that exist.

A GPU's errors come late, when the work after them has been queued. So an *update*, which is a write to a tensor that
has values, first looks at the status, and is skipped while that holds an error. Elementwise kernels, reductions and
scatters look for themselves. Any other call computes into new memory, which is then copied.
"""

from __future__ import annotations

import copy

from lamina.core import primitives as p
from lamina.core.graphs.schedule import Call, Place, Schedule
from lamina.core.primitives.region import step_for

# What `cache_write` overwrites is past the end of its cache, so it needs no guard.
_WRITE_DIRECTLY = (p.put, p.cache_write, p.pad, p.pad_with_lowest, p.overlay, p.concatenate, p.stack, p.overlap_add)


def is_update(schedule: Schedule, place: Place) -> bool:
    """Whether writing to a place would be one."""
    return 0 <= place.buffer < len(schedule.given) - schedule.new_buffers


def _writes_directly(call: Call) -> bool:
    """A kernel that can fail cannot be its own guard, since some of its threads would have written by then."""
    if call.primitive is p.fusion:
        return not any(step.can_fail for step in call.params["region"].steps)
    if call.primitive.is_fusable:
        return not step_for(call.primitive, (), [x.spec for x in call.inputs], call.params).can_fail
    return call.primitive in _WRITE_DIRECTLY


def with_guardable_updates(schedule: Schedule) -> Schedule:
    """The same schedule, in which only kernels that look at the status make updates."""
    staged = copy.copy(schedule)
    staged.calls = calls = list[Call]()
    staged.created = dict(schedule.created)
    for call in schedule.calls:
        updates = [is_update(schedule, place) for place in call.outputs]
        if any(updates) and calls and calls[-1].hints.has_epilogue:
            calls[-1] = calls[-1]._replace(hints=calls[-1].hints._replace(has_epilogue=False))
        if not any(updates) or _writes_directly(call):
            calls.append(call)
            continue
        outputs = [staged.create(x.spec.dense) if is_one else x for x, is_one in zip(call.outputs, updates)]
        calls.append(call._replace(outputs=outputs))
        for computed, place in zip(outputs, call.outputs):
            if computed is not place:
                staged.copy(computed, place)
    return staged
