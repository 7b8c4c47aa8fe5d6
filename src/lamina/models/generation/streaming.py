"""What `stream` returns, and turning its tokens into text that ends before a stop string."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

T = TypeVar("T")


@dataclass
class Report:
    """How a generation is going, or went."""

    prompt_tokens: int
    # Those of the prompt that were in the cache already.
    reused_tokens: int = 0
    new_tokens: int = 0
    prompt_seconds: float = 0.0
    # Single-token steps and their time. The first is left out, since it may have to trace and compile.
    timed_steps: int = 0
    step_seconds: float = 0.0
    # The model ended its text; a `stop` was met; `max_new_tokens` was reached; the context is full.
    ending: Literal["end", "stop", "length", "context"] | None = None


class Stream(Iterator[T], Generic[T]):
    """Ids, or pieces of text, each computed when it is asked for."""

    def __init__(self, items: Generator[T, None, None], report: Report) -> None:
        self._items, self.report = items, report

    def __next__(self) -> T:
        return next(self._items)

    def close(self) -> None:
        """Stop early, and hand the KV cache back to the model. Dropping the stream does the same."""
        self._items.close()


class StopStrings:
    """Lets text through up to the first stop string, holding back whatever may turn out to be the start of one."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops, self._held = stops, ""
        self.is_met = False

    def push(self, piece: str) -> str:
        """The text that is now known to come before any stop string."""
        text = self._held + piece
        if matches := [(start + len(stop), start) for stop in self._stops if (start := text.find(stop)) >= 0]:
            self._held, self.is_met = "", True
            return text[: min(matches)[1]]  # the first to end, so that it does not matter where the pieces are cut
        safe = min([_start_of_overlap(text, stop) for stop in self._stops], default=len(text))
        self._held = text[safe:]
        return text[:safe]

    def finish(self, piece: str) -> str:
        """Take the last piece, and let go of what was held back."""
        return "" if self.is_met else self.push(piece) + self._held


def _start_of_overlap(text: str, stop: str) -> int:
    """Where the longest tail of the text that `stop` starts with begins."""
    starts = range(max(len(text) - len(stop) + 1, 0), len(text))
    return next((start for start in starts if stop.startswith(text[start:])), len(text))
