"""An unpickler whose work is in proportion to its input.

A pickle can refer to one object many times, so a few hundred bytes can make a tuple that takes years to hash or to
print. And Python hashes a tuple by recursing in C, so a deep one ends the process.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from typing import Any, ClassVar

from lamina.io.errors import FormatError

MOST_NESTING = 100
FREE_ITEMS, ITEMS_PER_BYTE = 1 << 20, 4

_CONTAINERS = (tuple, list, dict, set, frozenset)
_TEXTS = (str, bytes, bytearray)


class BoundedUnpickler(pickle._Unpickler):
    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = dict(pickle._Unpickler.dispatch)
    stack: list[Any]

    def __init__(self, file: Any, size: int, encoding: str) -> None:
        super().__init__(file, encoding=encoding)
        self.items_left = FREE_ITEMS + ITEMS_PER_BYTE * size

    def weigh(self, values: Iterable[Any]) -> None:
        """Count all that is in some values, as often as it occurs, before they are hashed, copied or printed."""
        for _ in range(MOST_NESTING):
            if not (level := [x for x in values if isinstance(x, _CONTAINERS + _TEXTS)]):
                return
            self.items_left -= sum([len(x) // 8 if isinstance(x, _TEXTS) else len(x) for x in level])
            if self.items_left < 0:
                raise FormatError("it repeats its contents past the limit for a file of its size")
            inside = [chain(x, x.values()) if isinstance(x, dict) else x for x in level if not isinstance(x, _TEXTS)]
            values = chain.from_iterable(inside)
        raise FormatError(f"it has a key or an argument that is nested past the limit of {MOST_NESTING} levels")

    def _weigh_keys(self, where: slice) -> None:
        self.weigh([key for key in self.stack[where] if type(key) is not str])  # a string remembers its hash

    @classmethod
    def guard(cls, opcode: bytes, check: Callable[[Any], None]) -> None:
        """Have `check(unpickler)` come before an instruction."""
        run = cls.dispatch[opcode[0]]

        def checked(unpickler: Any) -> None:
            check(unpickler)
            run(unpickler)

        cls.dispatch[opcode[0]] = checked


# For each instruction that hashes, where on the stack its keys are.
for _opcode, _keys in {
    pickle.SETITEM: slice(-2, -1),
    pickle.SETITEMS: slice(0, None, 2),
    pickle.DICT: slice(0, None, 2),
    pickle.ADDITEMS: slice(None),
    pickle.FROZENSET: slice(None),
}.items():
    BoundedUnpickler.guard(_opcode, partial(BoundedUnpickler._weigh_keys, where=_keys))
