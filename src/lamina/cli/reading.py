"""Text that commands are given, in a file or on standard input."""

import io
import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path


def read_lines(path: Path | None, encoding: str | None) -> Iterator[str]:
    """The lines of a file, or of standard input for None or `-`, as they arrive. Every line break reads as "\\n"."""
    with ExitStack() as stack:
        if path is None or str(path) == "-":
            name, data = "standard input", sys.stdin.buffer if sys.stdin else io.BytesIO()
        else:
            name, data = str(path), stack.enter_context(path.open("rb"))
        buffered = data if isinstance(data, io.BufferedReader) else io.BufferedReader(io.BytesIO(data.read()))
        encoding = encoding or json.detect_encoding(buffered.peek(4)[:4])  # it tells UTF-8, UTF-16 and UTF-32 apart
        try:
            text = io.TextIOWrapper(buffered, encoding)
        except LookupError:
            raise ValueError(f"{encoding!r} is not a text encoding that Python knows") from None
        stack.callback(text.detach)  # or it would close standard input
        try:
            for line in text:
                if "\0" in line:
                    raise ValueError(f"{name} holds binary data, not text")
                yield line.removeprefix("\ufeff")  # files that were joined have a mark each
        except UnicodeError:
            raise ValueError(f"{name} is not {encoding} text; name its encoding, as in --encoding cp1252") from None


def read_all(path: Path | None, encoding: str | None) -> str:
    return "".join(read_lines(path, encoding))


def require_input(path: Path | None, how: str) -> None:
    """Refuse to wait, with no sign of it, for typing."""
    if path is None and (sys.stdin is None or sys.stdin.isatty()):
        raise ValueError(f"there is no input; give {how}, or pipe it in")


def read_items(arguments: list[str] | None, path: Path | None, encoding: str | None) -> list[str]:
    """The arguments and the lines of the file, or with neither, those of standard input, but for blank ones."""
    items = list(arguments or ())
    if path is not None or not items:
        require_input(path, "arguments or --file")
        items += filter(None, map(str.strip, read_lines(path, encoding)))
    if not items:
        raise ValueError(f"{path or 'standard input'} is empty")
    return items
