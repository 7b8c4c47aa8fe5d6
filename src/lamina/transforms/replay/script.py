"""Writing the Python that a replay runs in place of the user's. Its functions take these:

held      the objects from before the call, as the guards give them
given     the objects among the arguments, followed by the `.grad`s that the call reads
numbers   what the methods that `advances` marks have given
made      the storages that the call makes without an op
created   those that the program has created, by number
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lamina.core.memory.storage import Storage
from lamina.core.tensor import make_tensor
from lamina.transforms.replay.call_log import CallLog, Source
from lamina.transforms.replay.reach import Reach


class Script:
    """Gives an expression for whatever a replay can find again."""

    def __init__(self, reach: Reach, log: CallLog, given: Sequence[Any], numbers: Sequence[Any]) -> None:
        self.reach, self.log = reach, log
        self.namespace: dict[str, Any] = {"new": object.__new__}
        # The positions of the numbers that may change, the storages to make anew, and the created ones to keep.
        self.used_numbers: set[int] = set()
        self.made: dict[int, int] = {}
        self.live: set[int] = set()
        self._given = {id(x): position for position, x in reversed(list(enumerate(given)))}
        self._numbers = {id(x): position for position, x in enumerate(numbers) if type(x) in (int, float)}

    def constant(self, x: Any) -> str:
        if x is None or type(x) is bool or (type(x) is int and abs(x) < 1 << 64):
            return repr(x)
        self.namespace[name := f"c{id(x):x}"] = x
        return name

    def number(self, x: Any) -> str:
        if (position := self._numbers.get(id(x))) is None:
            return self.constant(x)
        self.used_numbers.add(position)
        return f"numbers[{position}]"

    def found(self, x: Any) -> str | None:
        """For an object that was there before the call."""
        if (position := self._given.get(id(x))) is not None:
            return f"given[{position}]"
        return f"held[{self.reach.guards.hold(x)}]" if id(x) in self.reach.known else None

    def storage(self, storage: Storage) -> str:
        if (number := self.log.number_of(storage)) is not None:
            self.live.add(number)
            return f"created[{number}]"
        if (source := self.log.source_of(storage)).is_made:
            return f"made[{self.made.setdefault(id(storage), len(self.made))}]"
        return f"{self.found(source.tensor)}._storage"

    def offset(self, storage: Storage, offset: int) -> str:
        source = self.log.sources.get(id(storage))
        if source is None or source.is_made:
            return str(offset)
        return f"{self.found(source.tensor)}._offset + {offset - source.offset}"

    def operand(self, source: Source, offset: int) -> str:
        """A program looks only at its tensors' storages and offsets. Ask for the results first: they may be these."""
        storage, spec = source.storage, source.tensor._spec
        if source.is_made and id(storage) not in self.made and id(storage) not in self.log.written:
            return self.constant(make_tensor(storage, offset, spec))
        if offset == source.offset and not source.is_made:
            return str(self.found(source.tensor))
        parts = self.storage(storage), self.offset(storage, offset), self.constant(spec)
        return f"{self.constant(make_tensor)}({', '.join(parts)})"

    def function(self, name: str, parameters: str, lines: Sequence[str]) -> Callable[..., Any]:
        source = f"def {name}({parameters}):\n    " + "\n    ".join(lines)
        exec(compile(source, f"<{name} of a replay>", "exec"), self.namespace)
        return self.namespace.pop(name)
