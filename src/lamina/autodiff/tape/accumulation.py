"""Adding to `.grad`, which several threads may do at once."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import Any
from weakref import ref

from lamina.autodiff.shortcuts import shortcut
from lamina.base.system import on_fork
from lamina.core import primitives as p
from lamina.core.dispatch import NO_PARAMS, dispatch, overwrite, state
from lamina.core.memory.storage import Storage
from lamina.core.recording.declarations import Deed, does
from lamina.core.recording.tracing import tracing
from lamina.core.recording.undo import keep_attribute
from lamina.core.spec import intern
from lamina.core.tensor import Tensor, Tracer, alias, allocate

# Tensors share these by their address, so that none pays for a lock of its own, and unrelated ones seldom wait.
_LOCKS = 251
_locks: list[threading.RLock] = []


def _make_locks() -> None:
    _locks[:] = [threading.RLock() for _ in range(_LOCKS)]


_make_locks()
on_fork(in_child=_make_locks)  # the child lacks the threads that held them


def lock_of(tensor: Tensor) -> threading.RLock:
    """Held while a tensor's `.grad` is added to, or its node is made."""
    return _locks[id(tensor) % _LOCKS]


@shortcut
def summed(total: Tensor, term: Tensor, out: Tensor | None = None) -> Tensor:
    return dispatch(p.add, (total, term), NO_PARAMS, out)


class Accumulator:
    """Fills `.grad` for one backward pass, and takes over a gradient's memory where that is safe."""

    def __init__(self) -> None:
        # Storages that something else may hold, and that `.grad` must therefore not take over. Not by `id`, whose
        # reuse would make the copies, and so the compiled programs, vary from step to step.
        self.shared: set[ref[Storage]] = set()
        # Storages that a `.grad` has taken over, and that a user's code must therefore not see as cotangents.
        self.taken: set[ref[Storage]] = set()

    def share(self, tensors: Iterable[Any]) -> None:
        self.shared.update([ref(x._storage) for x in tensors if isinstance(x, Tensor) and not isinstance(x, Tracer)])

    @does(Deed.READS_GRAD)
    def add(self, tensor: Tensor, gradient: Tensor, *, may_take: bool) -> None:
        """Add to `.grad`, which has the tensor's memory order and shares memory with nothing."""
        thread, executor = threading.get_ident(), state.executor
        taker: ref[Accumulator] | None
        with lock_of(tensor):
            history = tensor._history
            if executor is not None:
                keep_attribute(tensor, "grad")
                executor = executor if tracing.listener is None else None  # a trace has nothing to wait for
            if (total := history.grad) is None:
                history.grad, taker = self._first(tensor, gradient, may_take), ref(self)
            else:
                other_thread, other_executor, taker = getattr(history, "last_addition", (thread, None, None))
                if other_executor is not None and other_thread != thread:
                    other_executor.flush()  # its addition may be put off, or running right now
                out = None if state.grad_enabled else total
                # A pass that took over this memory may read it as a cotangent until it ends.
                if out is not None and taker and (running := taker()) and ref(total._storage) in running.taken:
                    out = allocate(total._spec)
                history.grad = summed(total, gradient, out)
            history.last_addition = thread, executor, taker

    def _first(self, tensor: Tensor, gradient: Tensor, may_take: bool) -> Tensor:
        spec, storage = tensor._spec, gradient._storage
        dense, memory = spec.dense, ref(storage)
        is_private = memory not in self.shared and storage.nbytes == dense.nbytes
        if may_take and is_private and not state.grad_enabled and gradient._spec.lies_like(dense):
            taken = alias(gradient)
            taken._spec = dense
            self.shared.add(memory)
            self.taken.add(memory)
            return taken
        if dense is intern(spec.dtype, spec.device, spec.shape):  # row-major
            return p.fill(gradient, dtype=spec.dtype, shape=spec.shape, device=spec.device)
        return overwrite(allocate(dense), gradient)
