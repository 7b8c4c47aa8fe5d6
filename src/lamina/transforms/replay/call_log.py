"""All the ops of a studied call as one segment, however often the recording had to stop and run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import ref

import numpy as np

from lamina.compiler.lazy_recorder import MAX_STEPS
from lamina.compiler.recorder import offsets_from_first
from lamina.compiler.segment import Segment
from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.dispatch import state, unobserved
from lamina.core.memory.numpy_views import wrap_array
from lamina.core.memory.storage import Bytes, Storage, pending_storage
from lamina.core.plan import Plan
from lamina.core.spec import NUMBER_SPECS
from lamina.core.tensor import Tensor, make_tensor
from lamina.transforms.replay.refusal import MOVE_OUT, Refused

# A replay keeps the tensors that a call makes of Python's numbers, and the values that it reads.
_MOST_CONSTANT_BYTES = 1 << 20


class Source(NamedTuple):
    """Memory that no op of the call creates: a tensor's from before the call, or that of `tensor` or `empty`."""

    storage: Storage
    # The first tensor on it, and where that lay then.
    tensor: Tensor
    offset: int
    # Whether the call made it, and what it first held if that matters.
    is_made: bool = False
    contents: Bytes | None = None


class CallLog:
    def __init__(self) -> None:
        # By the address of the storage.
        self.sources: dict[int, Source] = {}
        # Each is a number, or a source and an offset.
        self.arguments: list[Any] = []
        self.written: dict[int, None] = {}
        self.has_checks = False
        self._steps: list[tuple[Any, ...]] = []
        self._existing: dict[int, dict[int, int]] = {}
        # No strong reference, which would make the recording keep what it could fuse away.
        self._created: dict[int, tuple[ref[Storage], int]] = {}
        self._count = self._constant_bytes = 0

    def add_source(self, x: Tensor, storage: Storage, offset: int) -> None:
        self.sources.setdefault(id(storage), Source(storage, x, offset))

    def add_made(self, x: Tensor, *, has_values: bool) -> None:
        self._constant_bytes += x._storage.nbytes * has_values
        if self._constant_bytes > _MOST_CONSTANT_BYTES:
            raise Refused("makes a large tensor of Python's numbers", "make it once, outside the compiled function")
        contents = x._storage.copied(0, x._storage.nbytes) if has_values else None
        self.sources[id(x._storage)] = Source(x._storage, x, x._offset, True, contents)

    def number_of(self, storage: Storage) -> int | None:
        """Which of the storages that the ops create it is."""
        found = self._created.get(id(storage))
        return found[1] if found is not None and found[0]() is storage else None

    def source_of(self, storage: Storage) -> Source:
        if (source := self.sources.get(id(storage))) is None:
            raise Refused("uses a tensor that it found by a way that cannot be watched", "pass it as an argument")
        return source

    def add_step(self, plan: Plan, operands: Sequence[Any], results: Any) -> None:
        if len(self._steps) >= MAX_STEPS:
            raise Refused(f"has more than {MAX_STEPS:,} ops", "compile a part of it")
        device = plan.schedule.device
        if device.type == "meta" or (self._steps and device is not self._steps[0][0].schedule.device):
            raise Refused(f"computes on {device}, which is not its only device or has no values", MOVE_OUT)
        self._steps.append((plan, *map(self._reference, operands)))
        for x in operands[len(plan.operands) :]:
            if self.number_of(x._storage) is None:
                self.written[id(x._storage)] = None
        for index, (position, _, _) in enumerate(plan.results):
            if position >= len(operands):
                storage = (results[index] if plan.has_many_results else results)._storage
                self._created[id(storage)] = ref(storage), self._count + position - len(operands)
        self._count += len(plan.fresh)

    def _reference(self, x: Any) -> Any:
        if type(x) in NUMBER_SPECS:
            self.arguments.append(x)
            return len(self.arguments) - 1
        if (number := self.number_of(x._storage)) is not None:
            return number, x._offset
        source, known = self.source_of(x._storage), self._existing.setdefault(id(x._storage), {})
        if x._offset not in known:
            known[x._offset] = len(self.arguments)
            self.arguments.append((source, x._offset))
        return known[x._offset]

    def add_check(self, x: Tensor, values: Any) -> None:
        """Add steps that fail unless a tensor has these values. Then a program writes nothing."""
        if x.dtype.is_differentiable:
            advice = "return the tensor, and read it outside the compiled function"
            raise Refused("reads the value of a floating-point tensor", advice)
        expected = wrap_array(np.array(values, x.dtype.numpy).reshape(x.shape), x.device, is_exposed=False)
        self.add_made(expected, has_values=True)
        self.has_checks, executor, state.executor = True, state.executor, self
        try:
            with unobserved():
                p.checked(
                    p.convert(x, dtype=dtypes.int64), p.eq(x, expected), message="a value that was read is now {}"
                )
        finally:
            state.executor = executor

    def execute(self, plan: Plan, operands: Sequence[Any]) -> Any:
        """As an executor, it notes an op with one result, and runs nothing."""
        ((spec, nbytes),) = plan.fresh
        self.add_step(plan, operands, result := make_tensor(pending_storage(nbytes, self.flush), 0, spec))
        return result

    def flush(self) -> None:
        """Nothing is ever run."""

    def segment(self, live: Sequence[int]) -> Segment:
        written = [offsets_from_first(self._existing[address]) for address in self.written]
        return Segment(tuple(self._steps), tuple(sorted(live)), tuple(written))

    def is_used(self, storage: Storage) -> bool:
        return id(storage) in self._existing
