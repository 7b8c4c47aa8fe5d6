"""Text in a file or on standard input, however an editor saved it."""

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
