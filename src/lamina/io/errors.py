"""How a file is refused."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager


class FormatError(ValueError):
    """A file is damaged, or holds something that Lamina does not read."""


@contextmanager
def naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Readers say what is wrong with "it". This puts the file's name in front."""
    try:
        yield
    except FormatError as error:
        raise FormatError(f"cannot load {os.fspath(path)}: {error}") from error.__cause__


def truncated(what: str, needed: int, size: int) -> FormatError:
    return FormatError(f"it is truncated or damaged: {what} would end at byte {needed:,}, and the file has {size:,}")
