"""Where a save keeps its files until all are written, and how they then take the place of the old ones in one step.

The saves of one name have a hidden folder beside it, with a stage for each, which has:

    lock        held while the save lives, so that the next one can tell what a killed process left
    new/        the files to be put in place
    plan.json   the names that will change, once all of `new/` is written
    old/        the files that had those names
    current     which side counts

Each name first becomes a link through `current`, so that every program sees all files change when that is switched
from `old` to `new`. Then the links give way to the files. Where there are no links, the old files are moved aside, and
`current` is an empty file that says that `new` counts. Other programs find files missing in between, but never a mix.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from lamina.base import files
from lamina.base.signals import uninterrupted

_TIMEOUT = 120  # seconds to wait for another save, which needs the lock only to move files


def stages_of(path: Path) -> Path:
    """The folder for the saves of a file, or of the whole whose shard or index it is."""
    name = re.sub(r"-\d{5}-of-\d{5}|\.index\.json$", "", path.name)
    return path.with_name(f".lamina-{zlib.crc32(os.fsencode(name)):08x}.save")


class Stage:
    def __init__(self, path: Path) -> None:
        self.path, self.folder = path, path.parent.parent
        self.new, self._old, self._links = path / "new", path / "old", path / "links"
        self._plan, self._current = path / "plan.json", path / "current"

    @property
    def has_taken_files_away(self) -> bool:
        return self._plan.exists() and not self._current.is_symlink()

    def commit(self, written: list[str], replaced: Iterable[str]) -> None:
        """Put the files in place, and remove the others that match the patterns `replaced`.

        Without links, the last of `written` is the first to go and the last to come, so readers should need it.
        """
        with _exclusive(self.path.parent):
            found = [path.relative_to(self.folder).as_posix() for path in files_matching(self.folder, replaced)]
            names = [*sorted(set(found) - set(written)), *written]
            self._check(names)
            self._record(names)
            try:
                switch = self._switch_by_links if self._prepare_links(names) else self._switch_by_moves
                switch(names)
            finally:
                self.finish()

    def _check(self, names: list[str]) -> None:
        """A folder that was downloaded may have a stage too, and links of any kind."""
        for name in names:
            if not all(_lies_in(self.folder, side / name) for side in (self.folder, self.new, self._old)):
                raise PermissionError(f"cannot replace {self.folder / name}: it is outside its folder")

    def _record(self, names: list[str]) -> None:
        with open(temporary := self.path / "plan.tmp", "w", encoding="utf-8") as file:
            json.dump(names, file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, self._plan)

    def _link_for(self, name: str) -> str:
        return os.path.relpath(self._current / name, (self.folder / name).parent)

    def _prepare_links(self, names: list[str]) -> bool:
        """Whether the file system allows it. Nothing outside the stage is changed."""
        if not files.can_replace_links() or any((self.folder / x).resolve() != self.folder / x for x in names):
            return False
        try:
            for name in names:
                os.symlink(self._link_for(name), _with_parent(self._links / name))
                if (self.folder / name).exists():
                    os.link(self.folder / name, _with_parent(self._old / name))
            os.symlink(self.new.name, self.path / "next")
            os.symlink(self._old.name, self._current)
        except OSError:
            shutil.rmtree(self._old, ignore_errors=True)
            return False
        return True

    def _switch_by_links(self, names: list[str]) -> None:
        for name in names:
            os.replace(self._links / name, _with_parent(self.folder / name))
        os.replace(self.path / "next", self._current)

    def _switch_by_moves(self, names: list[str]) -> None:
        for name in reversed(names):
            if os.path.lexists(self.folder / name):
                os.replace(self.folder / name, _with_parent(self._old / name))
        self._current.touch()

    def finish(self) -> None:
        """Leave the folder with the plain files of the side that counts. It can be cut short and done again."""
        # A copy of the folder that followed the links has plain files already, and a folder for `current`.
        if not self._plan.exists() or (self._current.is_dir() and not self._current.is_symlink()):
            return
        is_new = os.readlink(self._current) == self.new.name if self._current.is_symlink() else self._current.exists()
        self._check(names := json.loads(self._plan.read_bytes()))
        for name in names:
            source, target = (self.new if is_new else self._old) / name, self.folder / name
            is_our_link = target.is_symlink() and os.readlink(target) == self._link_for(name)
            if os.path.lexists(source) and (is_our_link or not os.path.lexists(target)):
                os.replace(source, _with_parent(target))
            elif is_our_link:
                target.unlink()
        self._plan.unlink()


def _with_parent(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _lies_in(folder: Path, path: Path) -> bool:
    return path.parent.resolve().is_relative_to(folder.resolve())


def files_matching(folder: Path, patterns: Iterable[str]) -> list[Path]:
    return [path for pattern in patterns for path in folder.glob(pattern) if not path.is_dir()]


def _stages_in(stages: Path) -> list[Stage]:
    return [Stage(path) for path in stages.iterdir() if path.is_dir() and not path.is_symlink()]


@contextmanager
def _exclusive(stages: Path) -> Iterator[None]:
    """Keep the other saves of this name waiting, and clear away those that have ended, in whatever way."""
    if stages.is_symlink():
        raise PermissionError(f"{stages} should be a folder, and is a link; remove it")
    deadline = time.monotonic() + _TIMEOUT
    with uninterrupted(), ExitStack() as held:  # a signal's handler may save too
        while True:
            with suppress(FileExistsError):
                stages.mkdir()
            with suppress(BlockingIOError, FileNotFoundError):
                held.enter_context(files.locked(stages / "lock"))
                break
            if time.monotonic() > deadline:
                raise TimeoutError(f"another save has held {stages / 'lock'} for {_TIMEOUT} seconds")
            time.sleep(0.005)
        for stage in _stages_in(stages):
            with suppress(BlockingIOError):
                with files.locked(stage.path / "lock"):
                    stage.finish()
                shutil.rmtree(stage.path, ignore_errors=True)  # Windows keeps an old file for as long as it is in use
        yield


def _tidy(stages: Path) -> None:
    with _exclusive(stages):
        pass
    with suppress(OSError):  # another save is under way
        stages.rmdir()


@contextmanager
def staged(path: Path) -> Iterator[Stage]:
    """An empty stage for a save of `path`."""
    stage = Stage(stages_of(path.parent.resolve() / path.name) / os.urandom(8).hex())
    try:
        with ExitStack() as alive:
            with _exclusive(stage.path.parent):
                stage.new.mkdir(parents=True)
                alive.enter_context(files.locked(stage.path / "lock"))
            yield stage
    finally:
        if stage.path.exists():
            _tidy(stage.path.parent)


def _all_stages(path: Path) -> list[Path]:
    found = path.glob(".lamina-????????.save") if path.is_dir() else [stages_of(path)]
    return [stages for stages in found if os.path.isdir(stages) and not stages.is_symlink()]


def recover(path: Path) -> None:
    """Before a file or a folder is read, wait for a save that has moved its files, or finish it if it was killed."""
    for stages in _all_stages(path):
        with suppress(FileNotFoundError):  # the save has just ended
            if any(stage.has_taken_files_away for stage in _stages_in(stages)):
                _tidy(stages)


def clear_killed_saves(folder: Path) -> None:
    for stages in _all_stages(folder):
        _tidy(stages)
