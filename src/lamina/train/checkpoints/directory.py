"""A run's directory: who may use it, and the checkpoints in it."""

from __future__ import annotations

import json
import re
import reprlib
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from lamina.base import system
from lamina.io.atomic import write_atomically
from lamina.io.staging import clear_killed_saves
from lamina.serialization import UnreadableFileError, load, save
from lamina.train.checkpoints.schema import first_flaw, storable

FORMAT = 2
_CHECKPOINT = re.compile(r"checkpoint-(\d+)\.pt")
_OURS = re.compile(rf"run\.json|metrics\.jsonl|best\.pt|tensorboard|{_CHECKPOINT.pattern}(\.damaged)?")


class ResumeError(RuntimeError):
    """A run cannot use a directory, and has left it as it was."""


class RunDirectory:
    def __init__(self, path: Path, keep: int) -> None:
        self.path, self.keep = path, keep
        self.description, self.log, self.best = path / "run.json", path / "metrics.jsonl", path / "best.pt"

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep other runs out, until the block or the process ends."""
        if self.path.exists() and not self.path.is_dir():
            raise ResumeError(f"{self.path} is a file, and a run needs a directory")
        self.path.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                stack.enter_context(system.locked_folder(self.path))
            except BlockingIOError:
                raise ResumeError(f"another run is using {self.path}") from None
            yield

    def checkpoints(self) -> list[Path]:
        """The newest first."""
        steps = {path: _CHECKPOINT.fullmatch(path.name) for path in self.path.iterdir()}
        return [path for _, path in sorted(((int(x[1]), path) for path, x in steps.items() if x), reverse=True)]

    def _files(self) -> list[Path]:
        return sorted(path for path in self.path.iterdir() if _OURS.fullmatch(path.name))

    def read(self, path: Path) -> dict[str, Any]:
        state = load(path, map_location="cpu")
        if not isinstance(state, Mapping) or "lamina_checkpoint" not in state:
            raise ResumeError(f"{path} is not a Learner's checkpoint; choose another directory")
        if type(version := state["lamina_checkpoint"]) is not int or version < 1:
            raise ResumeError(f"{path} is not a Learner's checkpoint: its format is {reprlib.repr(version)}")
        if version > FORMAT:
            raise ResumeError(f"{path} has format {version}, and this Lamina reads up to {FORMAT}; upgrade it")
        if flaw := first_flaw(dict(state)):
            raise ResumeError(f"{path} is not as a Learner wrote it: {flaw}")
        return dict(state)

    def newest(self) -> tuple[dict[str, Any] | None, list[Path]]:
        """The newest whole checkpoint, or None for a new run, and the damaged ones after it. Nothing is changed."""
        damaged: list[Path] = []
        for path in self.checkpoints():
            try:
                return self.read(path), damaged
            except UnreadableFileError as error:
                warnings.warn(f"{error}. Trying the checkpoint before it", stacklevel=2)
                damaged.append(path)
        if damaged:
            raise ResumeError(f"every checkpoint in {self.path} is damaged; resume=False starts anew")
        if found := [path.name for path in self._files() if path != self.description]:
            raise ResumeError(f"{self.path} has {', '.join(found)} but no checkpoint; resume=False starts anew")
        return None, damaged

    def tidy(self, damaged: list[Path]) -> None:
        """Mark damaged checkpoints, so that `keep` does not count them, and drop temporary files of killed saves."""
        for path in damaged:
            path.replace(f"{path}.damaged")
        clear_killed_saves(self.path)

    def set_aside(self) -> Path | None:
        """Move the run that is here into a folder of its own, and give that."""
        if not (files := self._files()):
            return None
        folder = next(path for n in count(1) if not (path := self.path / f"previous-{n}").exists())
        folder.mkdir()
        for path in files:
            path.rename(folder / path.name)
        return folder

    def describe(self, description: Mapping[str, Any]) -> None:
        text = json.dumps({"lamina_checkpoint": FORMAT, **description}, indent=1) + "\n"
        write_atomically(self.description, lambda file: file.writelines([text.encode()]))

    def write(self, state: dict[str, Any], is_best: bool) -> None:
        """Old checkpoints go only once the new one is whole. The best comes first, since a resumed run redoes it."""
        stored = {"lamina_checkpoint": FORMAT, **storable(state)}
        if is_best:
            save(stored, self.best)
        save(stored, self.path / f"checkpoint-{state['step']:08}.pt")
        for old in self.checkpoints()[self.keep :]:
            old.unlink()
