"""Text that commands are given, in a file or on standard input."""

import sys
from collections.abc import Sequence
from pathlib import Path

from lamina.io.text import read_lines


def read_all(path: Path | None, encoding: str | None) -> str:
    return "".join(read_lines(path, encoding))


def require_input(path: Path | None, how: str) -> None:
    """Refuse to wait, with no sign of it, for typing."""
    if path is None and (sys.stdin is None or sys.stdin.isatty()):
        raise ValueError(f"there is no input; give {how}, or pipe it in")


def read_items(arguments: list[str] | None, paths: list[Path] | None, encoding: str | None) -> list[str]:
    """The arguments and the lines of the files, or with neither, those of standard input, but for blank ones."""
    items = list(arguments or ())
    sources: Sequence[Path | None] = paths or ([] if items else [None])
    for path in sources:
        require_input(path, "arguments or --file")
        items += filter(None, map(str.strip, read_lines(path, encoding)))
    if not items:
        names = " and ".join(str(path or "standard input") for path in sources)
        raise ValueError(f"{names} {'are' if len(sources) > 1 else 'is'} empty")
    return items
