"""Keeping Python's cycle collector out of work that makes many objects and soon drops them.

Those that it meets count as long-lived, and enough of them bring on a pass over every object in the process. With a
library such as `transformers` loaded, that takes longer than compiling a program for a new size.
"""

from __future__ import annotations

import gc
from collections.abc import Callable

from lamina.base.system import fork_lock


def without_collector(work: Callable[[], None]) -> None:
    """Not a context manager, which Ctrl-C could leave entered."""
    with fork_lock:  # or a child could be left without a collector
        was_enabled = gc.isenabled()
        try:
            gc.disable()
            work()
        finally:
            if was_enabled:
                gc.enable()
