"""The record of a run: JSON lines, TensorBoard's events, and a plot."""

from __future__ import annotations

import json
import math
import os
from pathlib import Path
from typing import Any

from lamina.base.extras import require

_COUNTERS = ("kind", "step", "epoch", "seconds")


class Log:
    """Appends records to a file, which it first cuts back to `size`: what came after a checkpoint is done again."""

    def __init__(self, path: Path, size: int, step: int, tensorboard: bool) -> None:
        self._file = open(path, "ab", buffering=0)  # noqa: SIM115
        self._file.truncate(min(size, self._file.tell()))
        self.size = self._file.seek(0, os.SEEK_END)
        self._board = None
        if tensorboard:
            writer = require("tensorboardX", "tensorboard").SummaryWriter
            self._board = writer(str(path.with_name("tensorboard")), purge_step=step + 1 if step else None)

    def write(self, record: dict[str, Any]) -> None:
        # JSON has no NaN.
        finite = {name: None if isinstance(x, float) and not math.isfinite(x) else x for name, x in record.items()}
        line = json.dumps(finite, default=float).encode() + b"\n"
        self.size += len(line)
        while line:
            line = line[self._file.write(line) :]
        for name, value in finite.items() if self._board else ():
            if name not in _COUNTERS and isinstance(value, int | float):
                self._board.add_scalar(f"{record['kind']}/{name}", value, record["step"])  # type: ignore[union-attr]

    def close(self) -> None:
        self._file.close()
        if self._board:
            self._board.close()


def read_log(directory: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """The records in a run's `metrics.jsonl`. A last line that a kill cut short is left out."""
    lines = Path(directory, "metrics.jsonl").read_text(encoding="utf-8").split("\n")[:-1]
    return [json.loads(line) for line in lines if line.strip()]


def plot(records: list[dict[str, Any]], path: str | os.PathLike[str] | None = None) -> Any:
    """A Matplotlib figure with a panel for each metric against the step, also saved to `path` if that is given."""
    names = [name.removeprefix("validation_") for record in records for name in record if name not in _COUNTERS]
    if not (panels := list(dict.fromkeys(names))):
        raise ValueError("there is nothing to plot before the first step has been logged")
    figure = require("matplotlib.figure", "plots").Figure((7, 2.4 * len(panels)), layout="constrained")
    for name, (axes,) in zip(panels, figure.subplots(len(panels), sharex=True, squeeze=False)):
        curves = ("step", name, "steps", "-"), ("epoch", name, "epochs", ".-")
        for kind, key, label, style in (*curves, ("epoch", f"validation_{name}", "validation", ".-")):
            points = [(x["step"], x[key]) for x in records if x["kind"] == kind and isinstance(x.get(key), int | float)]
            if points:
                axes.plot(*zip(*points), style, label=label, alpha=0.4 if kind == "step" else 1)
                axes.legend()
        axes.set_ylabel(name)
    figure.axes[-1].set_xlabel("step")
    if path is not None:
        figure.savefig(path)
    return figure
