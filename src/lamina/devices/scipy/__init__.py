"""Host primitives on NumPy arrays, through SciPy, which loads when the first of them is planned."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from lamina.core.graphs.schedule import Call
from lamina.core.memory.numpy_views import Array
from lamina.core.primitives import fft as transforms
from lamina.core.primitives.special import SpecialFunction
from lamina.devices.scipy.threads import load_scipy


def routine_for(call: Call, threads: int) -> Callable[[Sequence[Array]], None]:
    """A function of the call's operands followed by its results, which uses at most this many threads."""
    load_scipy()
    if call.primitive in (transforms.fft, transforms.rfft, transforms.irfft, transforms.checked_cover):
        from lamina.devices.scipy import fft

        routine = fft.routine_for(call, threads)
    elif isinstance(call.primitive, SpecialFunction):
        from lamina.devices.scipy import special

        routine = special.routine_for(call, threads)
    else:
        from lamina.devices.scipy import lapack

        routine = lapack.routine_for(call, threads)
    routine, count = partial(routine, **call.params), len(call.inputs)
    return lambda arrays: routine(arrays[count:], *arrays[:count])
