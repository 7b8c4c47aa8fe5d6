"""Where a model's files are: in a folder, in one GGUF file, or on the Hugging Face Hub."""

import json
import os
import re
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any

from lamina.io.errors import naming
from lamina.io.formats import START_BYTES, require_kind
from lamina.io.gguf import GGUFFile
from lamina.io.gguf import read as read_gguf
from lamina.io.staging import recover
from lamina.models.loading import hub
from lamina.models.loading.file_selection import SourceError, choose_gguf, holds_only_gguf

_HUB_PREFIX = re.compile(r"hf://|(https?://)?(hf|huggingface)\.co/")
_HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*(/\w[\w.-]*)?)(:(?P<tag>[\w./-]+))?", re.ASCII)
_FILE_SUFFIXES = (".gguf", ".safetensors", ".bin", ".json", ".pt", ".pth")
_LFS_POINTER = b"version https://git-lfs"


@dataclass(frozen=True)
class Source:
    """A model's files on this machine: either a folder, or a GGUF file that stands alone."""

    name: str
    gguf: Path | None = None
    folder: Path | None = None

    @cached_property
    def gguf_file(self) -> GGUFFile | None:
        return read_gguf(self.gguf) if self.gguf else None

    def file(self, name: str) -> Path | None:
        """The path of one of the folder's files, if it is there."""
        if self.folder is None or not (path := self.folder / name).is_file():
            return None
        if _first_bytes(path).startswith(_LFS_POINTER):
            raise SourceError(f"{path} is a Git LFS pointer, not the file itself: run `git lfs pull` in its repository")
        return path

    def text(self, name: str) -> str | None:
        if (path := self.file(name)) is None:
            return None
        try:
            return path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise SourceError(f"{path} is not UTF-8 text: {error.reason} at byte {error.start}") from None

    def json(self, name: str) -> Any:
        """The contents of a JSON file, or None if it is not there. Only `modules.json` is expected to be a list."""
        if (text := self.text(name)) is None:
            return None
        try:
            value = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise SourceError(f"{self.file(name)} is not valid JSON: {error}") from None
        expected = list if name == "modules.json" else dict
        if not isinstance(value, expected):
            raise SourceError(f"{self.file(name)} should hold a JSON {'array' if expected is list else 'object'}")
        return value


def resolve(source: str | os.PathLike[str] | Source, *, revision: str | None = None) -> Source:
    """Find a folder, a GGUF file or a hub repository, and download what is needed of the last.

    A tag, as in `repository:Q4_K_M` or `folder:Q4_K_M`, picks one of several GGUF files.
    """
    if isinstance(source, Source):
        return source
    name = os.fspath(source)
    if not name.strip():
        raise SourceError("the model's name is empty: give a folder, a GGUF file or a hub name")
    path = os.path.expanduser(name)
    folder, _, tag = path.rpartition(":")
    if os.path.exists(path) or os.path.isdir(folder):
        if revision is not None:
            raise SourceError(f"revision {revision!r} needs a hub name, but {name} is on this machine")
        if os.path.isdir(path):
            return _from_folder(name, Path(path), None)
        return _from_file(name, Path(path)) if os.path.exists(path) else _from_folder(name, Path(folder), tag)

    repository, choice = _hub_name(source)
    snapshot, gguf = hub.fetch(repository, choice, revision)
    return Source(name, gguf=snapshot / gguf) if gguf else Source(name, folder=snapshot)


def _from_folder(name: str, folder: Path, tag: str | None) -> Source:
    recover(folder)
    if tag or holds_only_gguf(os.listdir(folder)):
        paths = [path for pattern in ("*", "*/*") for path in folder.glob(pattern) if path.exists()]
        files = [path.relative_to(folder).as_posix() for path in paths]
        return _from_file(name, folder / choose_gguf(str(folder), files, tag)[0])
    return Source(name, folder=folder.absolute())


def _from_file(name: str, path: Path) -> Source:
    if not path.is_file():
        raise SourceError(f"{path} is neither a regular file nor a folder")
    start = _first_bytes(path)
    if not start.startswith(b"GGUF") and path.suffix != ".gguf" and (path.parent / "config.json").is_file():
        raise SourceError(f"{path} is not a GGUF file. To load the model that it is part of, give its folder")
    with naming(path):
        require_kind(start, "gguf")
    return Source(name, gguf=path.absolute())


def _hub_name(source: str | os.PathLike[str]) -> tuple[str, str | None]:
    """The repository and tag in a name that is not on the disk. What reads as a path never goes to the hub."""
    name = os.fspath(source)
    prefix = _HUB_PREFIX.match(name)
    match = _HUB_NAME.fullmatch(name[prefix.end() :].rstrip("/") if prefix else name)
    if prefix and not match:
        raise SourceError(f"{name} is not a hub name, which reads owner/model or owner/model:Q4_K_M")
    path = Path(os.path.expanduser(name))
    near = get_close_matches(path.name, os.listdir(path.parent), 1, 0.8) if os.path.isdir(path.parent) else []
    missing = f"there is no file or folder {name}" + (f" (did you mean {path.parent / near[0]}?)" if near else "")
    if not match:
        raise SourceError(missing)
    repository = match["repository"]
    if not prefix:
        if not isinstance(source, str) or repository.lower().endswith(_FILE_SUFFIXES):
            raise SourceError(missing)
        if os.path.isdir(os.path.dirname(repository)) or (near and (path.parent / near[0] / "config.json").is_file()):
            raise SourceError(f"{missing}. For the hub's repository of that name, write hf://{name}")
    return repository, match["tag"]


def _first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(START_BYTES)
