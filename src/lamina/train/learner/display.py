"""Showing a run: in a terminal a bar, the time left and the loss curve; anywhere else, plain lines."""

from __future__ import annotations

import math
from collections.abc import Sequence
from datetime import timedelta
from time import perf_counter
from typing import Any, TextIO

import numpy as np
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

_LINE_SECONDS, _ROWS, _MOST_POINTS = 30, 5, 1024
_BLOCKS = " ▁▂▃▄▅▆▇█"


def curve(losses: Sequence[float], width: int, rows: int = _ROWS) -> list[str]:
    """Lines of text that draw the losses, averaged down to `width` columns, with the extremes beside them."""
    means = np.array([part.mean() for part in np.array_split(np.array(losses), min(width, len(losses)))])
    low, high = means.min(), means.max()
    eighths = 1 + np.round((means - low) / ((high - low) or 1) * (8 * rows - 1)).astype(int)
    labels = {rows - 1: f"{high:.4g}", 0: f"{low:.4g}"}
    return [
        f"{labels.get(row, ''):>9} " + "".join(_BLOCKS[n] for n in np.clip(eighths - 8 * row, 0, 8))
        for row in reversed(range(rows))
    ]


def describe(record: dict[str, Any], epochs: int) -> str:
    hidden = "kind", "epoch", "step", "seconds", "lr"
    figures = [f"{name} {x:.4g}" for name, x in record.items() if name not in hidden and isinstance(x, int | float)]
    return "  ".join([f"epoch {record['epoch']}/{epochs}", *figures, f"{record['seconds']:.1f} s"])


class Display:
    """`note` is called at every step and only keeps numbers. The terminal is drawn from another thread."""

    def __init__(self, stream: TextIO | None) -> None:
        self._console = Console(file=stream, highlight=False) if stream else None
        self._live: Live | None = None
        self._points: list[float] = []
        self._stride, self._recent = 1, list[float]()
        self._step = self._first_step = self._epoch = 0
        self._total: int | None = None
        self._began = self._last_line = perf_counter()

    def say(self, text: str) -> None:
        if self._console:
            self._console.out(text)
            self._last_line = perf_counter()

    def start(self, step: int, total: int | None) -> None:
        self._step, self._first_step, self._total = step, step + 1, total
        if self._console and self._console.is_terminal and self._console.is_interactive:
            self._live = Live(console=self._console, get_renderable=self._draw, refresh_per_second=2, transient=True)
            self._live.start()

    def note(self, step: int, epoch: int, loss: float, now: float) -> None:
        self._step, self._epoch = step, epoch
        if step == self._first_step:  # it compiled, so it says nothing of the pace
            self._began = now
        self._recent.append(loss)
        if len(self._recent) == self._stride:
            self._points.append(math.fsum(self._recent) / self._stride)
            self._recent.clear()
            if len(self._points) == _MOST_POINTS:
                self._points = [(a + b) / 2 for a, b in zip(self._points[::2], self._points[1::2])]
                self._stride *= 2
        if self._live is None and now - self._last_line > _LINE_SECONDS:
            self.say(self._status())

    def stop(self) -> None:
        if self._live is not None:
            self._live.stop()

    def _status(self) -> str:
        if not self._points:
            return "compiling"
        text = f"epoch {self._epoch}  step {self._step}" + (f"/{self._total}" if self._total else "")
        text += f"  loss {np.mean(self._points[-10:]):.4g}"
        if self._total and (timed := self._step - self._first_step) > 0:
            left = max(self._total - self._step, 0) * (perf_counter() - self._began) / timed
            text += f"  {timedelta(seconds=round(left))} left"
        return text

    def _draw(self) -> Group:
        assert self._console
        row = Table.grid(padding=(0, 1))
        row.add_row(ProgressBar(self._total, self._step, width=20), self._status())
        points, is_drawn = list(self._points), len(self._points) > 1 and not self._console.options.ascii_only
        lines = curve(points, min(max(self._console.width - 11, 1), 70)) if is_drawn else []
        return Group(*[Text(line, no_wrap=True) for line in lines], row)
