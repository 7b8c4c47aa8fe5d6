"""Keeping BLAS's threads out of the way of Lamina's.

After any call that woke them, OpenBLAS's threads spin for a tenth of a second, and kernels run at half speed meanwhile.
So small work never wakes them, and if Lamina is the first to load SciPy, they are told to sleep at once.
"""

from __future__ import annotations

import os
import sys
import threading
from functools import cache
from typing import Any

from lamina.base.system import on_fork

_SPIN_SETTING, _LOG2_SPIN_CYCLES = "OPENBLAS_THREAD_TIMEOUT", "18"


@cache
def load_scipy() -> None:
    is_ours_to_set = _SPIN_SETTING not in os.environ and "scipy.linalg" not in sys.modules
    if is_ours_to_set:
        os.environ[_SPIN_SETTING] = _LOG2_SPIN_CYCLES
    try:
        import scipy.linalg  # noqa: F401
    finally:
        if is_ours_to_set:  # the library has read it, and child processes should not
            os.environ.pop(_SPIN_SETTING, None)


@cache
def _libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    load_scipy()
    return ThreadpoolController().select(user_api="blas").lib_controllers


class BlasThreads:
    """Inside this, BLAS uses at most `count` threads. The setting is global, so the last to leave restores it."""

    _lock, _inside = threading.Lock(), 0
    _lowered: list[tuple[Any, int]] = []  # noqa: RUF012

    def __init__(self, count: int) -> None:
        self.count, self.libraries = count, _libraries()

    def __enter__(self) -> None:
        with self._lock:
            BlasThreads._inside += 1
            for library in self.libraries:
                if (present := library.get_num_threads() or 1) > self.count:
                    self._lowered.append((library, present))
                    library.set_num_threads(self.count)

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            BlasThreads._inside -= 1
            while self._lowered and not self._inside:
                library, count = self._lowered.pop()
                library.set_num_threads(count)


def _after_fork() -> None:
    BlasThreads._lock, BlasThreads._inside = threading.Lock(), 0


on_fork(in_child=_after_fork)
