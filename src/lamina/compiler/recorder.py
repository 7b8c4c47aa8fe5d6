"""What `compile` and `trace` share: noting plans as the steps of a segment, and handing back pending results."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any
from weakref import ref

from lamina.compiler.segment import Segment
from lamina.core.memory.storage import PendingStorage, Storage
from lamina.core.plan import Plan, results_from
from lamina.core.spec import NUMBER_SPECS
from lamina.core.tensor import Tensor

_new = object.__new__


class Recorder:
    """The base of the executors that record. Its hooks leave the memory that existed before as it is."""

    def _reset(self) -> None:
        self._steps: list[tuple[Any, ...]] = []
        self._arguments: list[Any] = []
        self._created: list[ref[PendingStorage]] = []
        self._existing: dict[Storage, dict[int, int]] = {}  # each storage's arguments, by offset
        self._written: dict[Storage, None] = {}

    def _on_pending_elsewhere(self) -> None:
        """An operand is pending outside this segment. Unless this raises, it becomes an argument."""

    def _snapshot(self, x: Tensor, plan: Plan) -> tuple[Storage, int]:
        """The storage and the offset at which to read an operand that another library can write."""
        return x._storage, x._offset

    @staticmethod
    def _on_write(storage: Storage, flush: Callable[[], None]) -> None:
        """The step writes the storage of an argument."""

    def _record(self, plan: Plan, operands: Sequence[Any], flush: Callable[[], None]) -> Any:
        """Add a step. Its results call `flush` for their values, and that object marks them as this segment's.

        Every op of every call comes through here, so this spells `pending_storage` and `make_tensor` out.
        """
        step: list[Any] = [plan]
        arguments, existing, created = self._arguments, self._existing, self._created
        for x in operands:
            if type(x) in NUMBER_SPECS:
                step.append(len(arguments))
                arguments.append(x)
                continue
            storage, offset = x._storage, x._offset
            if type(storage) is PendingStorage and storage.flush is flush and storage.number >= 0:
                step.append((storage.number, offset))
                continue
            if (known := existing.get(storage)) is not None:
                if offset in known:
                    step.append(known[offset])
                    continue
            elif type(storage) is not Storage:
                self._on_pending_elsewhere()
            if storage.outsiders and storage.is_exposed:
                storage, offset = self._snapshot(x, plan)
                known = existing.get(storage)
            argument = _new(Tensor)  # not `x` itself, since `x.data = ...` must not reach it
            argument._storage = argument._counter = storage
            argument._offset = offset
            argument._spec = x._spec
            argument._history = None
            step.append(number := len(arguments))
            arguments.append(argument)
            if known is None:
                existing[storage] = {offset: number}
            else:
                known[offset] = number
        if has_destinations := len(operands) > len(plan.operands):
            for x in operands[len(plan.operands) :]:
                if (storage := x._storage) in existing:
                    self._written[storage] = None
                    self._on_write(storage, flush)
        results: Any = []
        for spec, nbytes in plan.fresh:
            result = _new(Tensor)
            result._storage = result._counter = storage = _new(PendingStorage)
            result._offset = storage.version = storage.writes = 0
            result._spec = spec
            result._history = None
            storage.nbytes = nbytes
            storage.flush = flush
            storage.outsiders = None
            storage.number = len(created)
            created.append(ref(storage))
            results.append(result)
        self._steps.append(tuple(step))  # last, since this is what makes the rest count
        if has_destinations:
            return None
        if not plan.gives_its_buffers:
            results = results_from([*operands, *results], plan.results, plan.is_all_new)
        return tuple(results) if plan.has_many_results else results[0]

    def _segment(self, live: Iterable[int]) -> Segment:
        groups = map(self._existing.__getitem__, self._written)
        written: list[Any] = [((*each.values(), 0),) if len(each) == 1 else offsets_from_first(each) for each in groups]
        return Segment(tuple(self._steps), tuple(live), tuple(written))


def offsets_from_first(arguments: dict[int, int]) -> tuple[tuple[int, int], ...]:
    """An entry of `Segment.written`, from the arguments on one storage by their offsets."""
    first = next(iter(arguments))
    return tuple([(number, offset - first) for offset, number in arguments.items()])
