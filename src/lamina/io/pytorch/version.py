"""The class of `torch.__version__`, which checkpoints often hold."""

from __future__ import annotations

import re
from typing import Any


def _numbers(version: Any) -> tuple[int, ...]:
    text = ".".join(map(str, version)) if isinstance(version, tuple | list) else str(version)
    release = re.match(r"[\d.]*", text)
    numbers = [int(part) for part in release[0].split(".") if part] if release else []
    return (*numbers, 0, 0, 0)[:3]


class TorchVersion(str):
    """A text that is ordered as a version, against texts and tuples: "2.13.0" comes after "2.9"."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return _numbers(self) == _numbers(other)

    def __ne__(self, other: object) -> bool:
        return _numbers(self) != _numbers(other)

    def __lt__(self, other: Any) -> bool:
        return _numbers(self) < _numbers(other)

    def __le__(self, other: Any) -> bool:
        return _numbers(self) <= _numbers(other)

    def __gt__(self, other: Any) -> bool:
        return _numbers(self) > _numbers(other)

    def __ge__(self, other: Any) -> bool:
        return _numbers(self) >= _numbers(other)
