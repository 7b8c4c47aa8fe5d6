"""Saves that are killed, and the rules of Windows on other systems."""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from lamina.base import files, system

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs links, and the lists of what a process holds")


def left_by_kills(folder, save):
    """Copies of the folder as a process would leave it that was killed in `save`, before each of its changes."""
    copies = []

    def copying(change):
        def changing(*args, **kwargs):
            copies.append(shutil.copytree(folder, f"{folder}-{len(copies)}", symlinks=True))
            return change(*args, **kwargs)

        return changing

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "link", "unlink"):
            patch.setattr(os, name, copying(getattr(os, name)))
        save()
    return list(map(Path, copies))


def _is_in_use(path):
    held = Path("/proc/self/maps").read_text()
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            held += f" {os.readlink(f'/proc/self/fd/{descriptor}')}\n"
    return f" {os.path.abspath(path)}\n" in held and os.path.basename(path) != "lock"


def act_as_windows(monkeypatch):
    """No links and no unnamed files; and a file that is open or mapped cannot be replaced, moved or removed."""

    def guarded(change):
        def changing(*paths, **options):
            if any(map(_is_in_use, paths)):
                raise PermissionError(13, "The file is being used", os.fspath(paths[0]))
            return change(*paths, **options)

        return changing

    monkeypatch.setattr(files, "can_replace_mapped", lambda: False)
    monkeypatch.setattr(files, "can_replace_links", lambda: False)
    monkeypatch.setattr(system, "open_unnamed", lambda folder: None)
    for name in ("replace", "unlink"):
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))
