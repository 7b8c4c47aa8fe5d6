"""Making an optimizer's state on a GPU."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from lamina.core.dispatch import state
from lamina.core.tensor import Tensor


@contextmanager
def made_at_once(parameter: Tensor) -> Iterator[None]:
    """In this block, a GPU fills new buffers at once, even in a compiled function.

    After a bad index a GPU skips the updates of tensors that exist. State that the failed program itself made would
    keep the wrong gradient, and hand it to the weights in the next step.
    """
    executor = state.executor
    try:
        if parameter.device.is_accelerator:
            state.executor = state.profiler
        yield
    finally:
        state.executor = executor
