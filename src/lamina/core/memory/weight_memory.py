"""Memory for packed weights, cut from allocations that are large enough for NumPy to ask the system for huge pages.

Inference on few rows reads every weight from memory. On small pages, translating the addresses takes a sixth of the
time of decoding. The pool will not do, since it would keep the memory after the model has gone. Each allocation goes
with its last matrix.
"""

from __future__ import annotations

import threading
import weakref

import numpy as np

from lamina.core.memory.numpy_views import Array
from lamina.core.memory.pool import ALIGNMENT

_LEAST_BYTES, _HUGE_PAGE = 32 << 20, 2 << 20


class _Latest(threading.local):
    memory: weakref.ref[Array] | None = None
    used = 0


_latest = _Latest()


def cut(nbytes: int) -> Array:
    """Bytes that start on a cache line. The rest of an allocation is never touched, and so takes no memory."""
    memory = _latest.memory() if _latest.memory else None
    if memory is None or _latest.used + nbytes > len(memory):
        memory = np.empty(max(nbytes, _LEAST_BYTES) + _HUGE_PAGE, np.uint8)
        _latest.memory, _latest.used = weakref.ref(memory), -memory.ctypes.data % _HUGE_PAGE
    start = _latest.used
    _latest.used += nbytes + -nbytes % ALIGNMENT
    return memory[start : start + nbytes]
