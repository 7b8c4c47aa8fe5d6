"""Blocks: runs of steps that are recorded once, on stand-ins, and from then on appended to a segment whole.

A block is kept for one place in a segment, and for operands that the recorder knows in one way. So its steps need no
renumbering, and the segment is the very one that recording its ops one by one would give.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from types import NoneType
from typing import Any, NamedTuple, NoReturn
from weakref import ref

from lamina.base.bounded_cache import BoundedCache
from lamina.compiler.early_checks import EarlyCheck, Verdict, early_check_for
from lamina.compiler.recorder import Recorder
from lamina.core.device import device as Device
from lamina.core.dispatch import plan_cache, state
from lamina.core.dtypes import get_default_dtype
from lamina.core.errors import OPERAND_ERRORS
from lamina.core.memory.storage import PendingStorage, ReorderedStorage, Storage, VersionCounter, pending_storage
from lamina.core.plan import Plan
from lamina.core.recording.blocks import BlockFunction
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor, Tracer, make_tensor

_new = object.__new__

# For each type of number whose value may change from call to call, what makes an object that is no other number.
_STAND_INS: dict[type, Callable[[], Any]] = {
    int: lambda: int("1" * 12),
    float: lambda: float("nan"),
    complex: lambda: complex("nan"),
}


class Block:
    """The steps, and how to make what they need and give.

    That is done in a table, to which all positions here refer. It starts with the operands. Then come the `views` and
    the `created` tensors, in the order of their positions, and last the `constants`, which count from the end.
    """

    def __init__(self) -> None:
        self.device: Device | None = None
        self.steps: list[tuple[Any, ...]] = []
        self.size = 0  # of the table, without the constants
        self.constants: list[Any] = []
        # A position, and what goes there: a tensor this far from the one at another position.
        self.views: list[tuple[int, int, int, Spec]] = []
        # A position, and what goes there: a copy of the shared memory at another position, for this plan to read.
        self.snapshots: list[tuple[int, int, Plan]] = []
        # For each result in a new storage: its position, offset and spec; the storage's number, size and two counts.
        self.created: list[tuple[int, int, Spec, int, int, int, int]] = []
        # As `views`, for more results in those storages.
        self.created_views: list[tuple[int, int, int, Spec]] = []
        # One entry of `Recorder._created` for each new storage, as if nothing referred to it.
        self.dropped: list[Any] = []
        self.arguments: list[int] = []
        # The position and the number of each argument that is a tensor.
        self.tensor_arguments: list[tuple[int, int]] = []
        self.written: list[int] = []
        # By how much an operand's version and its storage's count of writes go up.
        self.counts: list[tuple[int, int, int]] = []
        self.results: list[int] = []
        # Each early check whose operands may be at hand, their positions, and whether it is the first step's.
        self.checks: list[tuple[EarlyCheck, dict[int, int], bool]] = []
        # Whether a step could fail on values that are pending.
        self.may_fail = False

    def verdicts(self, table: list[Any], is_first: bool) -> set[Verdict]:
        """What the early checks say of the steps."""
        found = {Verdict.MAY_FAIL} if self.may_fail else set()
        for check, positions, is_first_step in self.checks:
            operands: Any = dict(zip(positions, map(table.__getitem__, positions.values())))
            found.add(check.verdict(operands, is_first and is_first_step))
        return found


# False stands for a function whose ops cannot be a block.
blocks: BoundedCache[Any] = plan_cache("recorded blocks", 512)
# Making a block costs more than recording its ops, so it waits until a caller's key comes again. These are hashes.
_seen: BoundedCache[bool] = BoundedCache("block keys", 4096)


class BlockRecorder(Recorder):
    """A recorder that can append blocks."""

    # Without this, `execute` is given every plan.
    takes_blocks = True

    _flush: Callable[[], None] | None

    def _block_for(self, key: Hashable, function: BlockFunction, operands: list[Any]) -> Block | None:
        """The tensors that reordered operands stand for are added to `operands`."""
        given, steps = len(operands), self._steps
        if (description := self._describe(operands)) is None:
            return None
        whole_key = key, len(self._arguments), len(self._created), description, get_default_dtype()
        if (block := blocks.get(whole_key)) is None:
            if not _seen.get(digest := hash(key)):
                _seen.put(digest, True)
                return None
            block = blocks.put(whole_key, _Rehearsal(self, operands, given).block_of(function) or False)
        return block if block and self._steps is steps else None  # a user's derivative may have read a value

    def _describe(self, operands: list[Any]) -> tuple[Any, ...] | None:
        """All that recording looks at: a tensor's spec, and two items on its storage. None if one is out of reach."""
        parts: list[Any] = []
        firsts: dict[Storage, int] = {}
        existing, flush, position = self._existing, self._flush, -1
        for x in operands:
            position += 1
            if (kind := type(x)) is not Tensor:
                if not isinstance(x, Tensor):
                    parts.append(kind if kind in _STAND_INS else x)
                    continue
                if x._is_conj_or_neg or isinstance(x, Tracer):
                    return None
            storage = x._storage
            if (kind := type(storage)) is PendingStorage and storage.flush is flush and storage.number >= 0:
                parts += x._spec, storage.number, x._offset
            elif (first := firsts.setdefault(storage, position)) != position:
                parts += x._spec, ~first, x._offset - operands[first]._offset
            elif (known := existing.get(storage)) is not None:
                if len(known) == 1 and x._offset in known and not storage.outsiders:
                    parts += x._spec, "argument", known[x._offset]
                else:
                    others = tuple([(number, offset - x._offset) for offset, number in known.items()])
                    parts += x._spec, others, storage.is_exposed
            elif kind is Storage:
                parts += x._spec, "new", storage.outsiders is not None and storage.is_exposed
            elif kind is ReorderedStorage and type(owner := storage.owner) is tuple:
                parts += x._spec, owner[0], x._offset
                operands.append(owner[1])
            else:
                return None
        return tuple(parts)

    def _table(self, block: Block, operands: list[Any]) -> list[Any]:
        """A block's table, without the results that it creates. Nothing is recorded yet."""
        table: list[Any] = [*operands, *[None] * (block.size - len(operands)), *block.constants]
        _make_views(table, block.views)
        for position, source, plan in block.snapshots:
            table[position] = make_tensor(*self._snapshot(table[source], plan), table[source]._spec)
        return table

    def _append(self, block: Block, table: list[Any], flush: Callable[[], None]) -> list[Any]:
        """As `_record` does for one step. Gives the block's results."""
        existing, created, written = self._existing, self._created, self._written
        self._arguments += map(table.__getitem__, block.arguments)
        for position, number in block.tensor_arguments:
            x = table[position]
            x._counter = storage = x._storage
            if storage in existing:
                existing[storage][x._offset] = number
            else:
                existing[storage] = {x._offset: number}
        for position in block.written:
            written[storage := table[position]._storage] = None
            self._on_write(storage, flush)
        created += block.dropped
        for position, offset, spec, number, nbytes, version, writes in block.created:
            table[position] = result = _new(Tensor)
            result._storage = result._counter = storage = _new(PendingStorage)
            result._offset = offset
            result._spec = spec
            result._history = storage.outsiders = None
            storage.version = version
            storage.writes = writes
            storage.nbytes = nbytes
            storage.flush = flush
            storage.number = number
            created[number] = ref(storage)
        _make_views(table, block.created_views)
        self._steps += block.steps  # this is what makes the rest count
        for position, versions, writes in block.counts:
            x = table[position]
            x._counter.version += versions
            x._storage.writes += writes
        return [*map(table.__getitem__, block.results)]


def _make_views(table: list[Any], views: list[tuple[int, int, int, Spec]]) -> None:
    for position, source, distance, spec in views:
        x = table[source]
        table[position] = view = _new(Tensor)
        view._storage = x._storage
        view._counter = x._counter
        view._offset = x._offset + distance
        view._spec = spec
        view._history = None


class _NoBlock(Exception):
    """The function does something that a block could not repeat."""


def _refuse() -> NoReturn:
    raise _NoBlock


class _Source(NamedTuple):
    """A tensor in a block's table."""

    position: int
    offset: int


class _Rehearsal(Recorder):
    """Makes a block. It takes up where a recorder stands, with stand-ins for the operands, and can run nothing."""

    def __init__(self, recorder: BlockRecorder, operands: list[Any], given: int) -> None:
        self._reset()
        self._arguments += [None] * len(recorder._arguments)
        self._created += [NoneType] * len(recorder._created)  # type: ignore[list-item]
        self._first_argument, self._first_created = len(self._arguments), len(self._created)
        self._flush: Callable[[], None] = lambda: _refuse()  # an object of its own, which marks the created storages
        self.block, self._given = Block(), given
        self.block.size = len(operands)
        # Where each storage that the block is given, and each version counter, is first found.
        self._sources: dict[Storage | VersionCounter, _Source] = {}
        self._copies: dict[Storage, int] = {}  # the positions of the snapshots
        self._storages: dict[Storage, Storage] = {}  # the stand-in for each
        self._operands = [self._stand_in(recorder, position, x) for position, x in enumerate(operands)]
        self._layouts = [_layout(x) for x in self._operands]
        self._positions = {id(x): position for position, x in enumerate(self._operands) if x is not operands[position]}
        held = iter(self._operands[given:])
        for real, storage in self._storages.items():
            if type(real) is ReorderedStorage and type(owner := real.owner) is tuple:
                storage.owner, storage.__class__ = (owner[0], next(held)), _ReorderedStandIn
        self._is_faithful = next(held, None) is None  # or else another thread has just put an operand in order

    def _stand_in(self, recorder: BlockRecorder, position: int, x: Any) -> Any:
        if not isinstance(x, Tensor):
            return _STAND_INS[type(x)]() if type(x) in _STAND_INS else x
        source, real = _Source(position, x._offset), x._storage
        if (storage := self._storages.get(real)) is None:
            storage = self._storages[real] = pending_storage(real.nbytes, _refuse)
            self._sources[storage] = source
            if real in recorder._existing:
                self._existing[storage] = dict(recorder._existing[real])
            elif type(real) is PendingStorage:
                storage.flush, storage.number = self._flush, real.number
            if real.outsiders:
                storage.outsiders = [lambda: True]
        self._sources[counter := VersionCounter()] = source
        return make_tensor(storage, x._offset, x._spec, counter)

    def block_of(self, function: BlockFunction) -> Block | None:
        executor = state.executor
        try:
            state.executor = self
            results = function(self._operands[: self._given])
            return self._finish(results)
        except (_NoBlock, *OPERAND_ERRORS):  # one by one, the ops before the error take effect, and then it is raised
            return None
        finally:
            state.executor = executor

    def execute(self, plan: Plan, operands: Sequence[Any]) -> Any:
        if plan.schedule.device is not (self.block.device or plan.schedule.device):
            _refuse()
        self.block.device = plan.schedule.device
        for x in operands[len(plan.operands) :]:
            if x._storage.outsiders or type(x._storage) is _ReorderedStandIn:
                _refuse()
        operands = [self._restored(x) if isinstance(x, Tensor) else x for x in operands]
        try:
            early_check = plan.early_check
        except AttributeError:
            early_check = plan.early_check = early_check_for(plan)
        if early_check is not None:
            self._note_check(early_check, operands)
        return self._record(plan, operands, self._flush)

    def flush(self) -> NoReturn:
        _refuse()

    def _restored(self, x: Tensor) -> Tensor:
        """An operand, or the recorded copy that a reordered one stands for. One that was not given ends the block."""
        storage = x._storage
        if type(storage) is _ReorderedStandIn:
            return make_tensor(self.execute(storage.owner[0], storage.owner[1:])._storage, x._offset, x._spec)
        return x if storage in self._sources or self._creates(storage) else _refuse()

    def _creates(self, storage: Storage) -> bool:
        return type(storage) is PendingStorage and storage.flush is self._flush

    def _note_check(self, check: EarlyCheck, operands: Sequence[Any]) -> None:
        storages = [operands[n]._storage for n in check.positions if isinstance(operands[n], Tensor)]
        if any(self._creates(storage) or storage in self._written for storage in storages):
            self.block.may_fail |= check.unknown is Verdict.MAY_FAIL
        else:
            self.block.checks.append((check, {n: self._place(operands[n]) for n in check.positions}, not self._steps))

    def _snapshot(self, x: Tensor, plan: Plan) -> tuple[Storage, int]:
        source, copy = self._place(x), pending_storage(0, _refuse)
        self._copies[copy] = position = self._next_position()
        self.block.snapshots.append((position, source, plan))
        return copy, 0

    def _next_position(self) -> int:
        self.block.size += 1
        return self.block.size - 1

    def _place(self, x: Any) -> int:
        """The position in the table at which an argument or a result will be found."""
        block = self.block
        if id(x) in self._positions:
            return self._positions[id(x)]
        if not isinstance(x, Tensor):
            block.constants.insert(0, x)
            return -len(block.constants)
        if type(x) is not Tensor:
            _refuse()
        if (storage := x._storage) in self._copies:
            return self._copies[storage]
        position = self._next_position()
        if (source := self._sources.get(x._counter)) is not None:
            is_created = source.position >= len(self._operands)
            views = block.created_views if is_created else block.views
            views.append((position, source.position, x._offset - source.offset, x._spec))
        elif self._creates(storage):
            self._sources[storage] = _Source(position, x._offset)
            counts = storage.version, storage.writes
            block.created.append((position, x._offset, x._spec, storage.number, storage.nbytes, *counts))
        else:
            _refuse()
        return position

    def _finish(self, results: Sequence[Any]) -> Block:
        if not self._is_faithful or self._layouts != [_layout(x) for x in self._operands]:  # an `out=` was resized
            _refuse()
        block = self.block
        block.steps, block.dropped = self._steps, [NoneType] * (len(self._created) - self._first_created)
        for number, x in enumerate(self._arguments[self._first_argument :], self._first_argument):
            block.arguments.append(self._place(x))
            if isinstance(x, Tensor):
                block.tensor_arguments.append((block.arguments[-1], number))
        block.results = [*map(self._place, results)]
        block.written = [self._sources[storage].position for storage in self._written]
        for position, x in enumerate(self._operands):
            if isinstance(x, Tensor):
                writes = x._storage.writes if self._sources[x._storage].position == position else 0
                if writes or x._version:
                    block.counts.append((position, x._version, writes))
        return block


class _ReorderedStandIn(PendingStorage):
    """Its `owner` is a reordered storage's, but it has no way to its values."""

    __slots__ = ()


def _layout(x: Any) -> Any:
    return (x._storage, x._offset, x._spec) if isinstance(x, Tensor) else None
