"""`save` and `load`, in PyTorch's format: each library opens the other's files."""

from __future__ import annotations

import os
import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from types import ModuleType
from typing import IO, Any, TypeAlias

from lamina.core.device import device as Device
from lamina.core.errors import DeviceError, OutOfMemoryError
from lamina.io.atomic import write_atomically
from lamina.io.errors import FormatError
from lamina.io.pytorch.archive import write_archive
from lamina.io.pytorch.loading import MapLocation, read_object
from lamina.io.pytorch.saving import records_of
from lamina.io.pytorch.unpickling import NotAllowedError
from lamina.nn.parameter import Buffer, Parameter

__all__ = ["add_safe_globals", "clear_safe_globals", "get_safe_globals", "load", "safe_globals", "save"]

File: TypeAlias = str | os.PathLike[str] | IO[bytes]
# A class or a function, alone or with the dotted name that files know it by.
SafeGlobal: TypeAlias = Callable[..., Any] | tuple[Callable[..., Any], str]

_safe_globals: list[SafeGlobal] = []


class UnreadableFileError(RuntimeError, pickle.UnpicklingError):
    """A file is damaged, or is not one that Lamina reads. PyTorch raises either built-in, depending on the damage."""


def _check_arguments(name: str, f: File, needs: str, pickle_module: ModuleType | None) -> None:
    if not isinstance(f, str | os.PathLike) and not hasattr(f, needs):
        raise AttributeError(f"{name}: expected a path or a binary file with {needs}(), got {type(f).__name__}")
    if pickle_module not in (None, pickle):
        raise NotImplementedError(f"{name}: Lamina takes no pickle_module but pickle itself, got {pickle_module}")


def save(
    obj: object,
    f: File,
    pickle_module: ModuleType = pickle,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """Write tensors, in any containers or objects that can be pickled, to a path or a binary file.

    Tensors that share memory do so again when loaded, so a view brings its whole storage along: `clone` it to save
    less. One with a negative stride, which PyTorch lacks, is saved as a copy. A save to a path is atomic: if it fails
    or is interrupted, the old file is left whole.

    A whole module can be saved too. Its classes are saved by name, Lamina's by their public ones.
    """
    _check_arguments("save", f, "write", pickle_module)
    if not _use_new_zipfile_serialization:
        warnings.warn(
            "save: Lamina lacks a writer for the old format; this file needs PyTorch 1.6 or later", stacklevel=2
        )
    if 0 <= pickle_protocol < 2:
        raise ValueError(f"save: pickle_protocol must be at least 2, got {pickle_protocol}")
    records = records_of(obj, pickle_protocol, Parameter, Buffer)
    if isinstance(f, str | os.PathLike):
        write_atomically(f, lambda file: write_archive(file, records))
    else:
        write_archive(f, records)
        getattr(f, "flush", lambda: None)()


def load(
    f: File,
    map_location: MapLocation = None,
    pickle_module: ModuleType | None = None,
    *,
    weights_only: bool | None = True,
    mmap: bool | None = None,
    encoding: str = "utf-8",
) -> Any:
    """Read what `lamina.save` or `torch.save` wrote, in the zip format or in the one from before PyTorch 1.6.

    This runs no code from the file. It builds only tensors, dtypes, devices, sizes, Python's own values and containers,
    and what `safe_globals` allows. `weights_only=False` builds anything, as `pickle` does: keep it for files you trust.
    In a module that PyTorch saved whole, the classes of `torch.nn` become Lamina's of the same names.

    `map_location` is a device for every tensor, a dictionary from saved devices to others, or a function that is given
    each storage, as a flat tensor on `cpu`, and its saved device, and returns it where it belongs. Every byte of a
    zip file is checked against its checksum, so files are read whole even with `mmap`.
    """
    _check_arguments("load", f, "seek", pickle_module)
    if not (map_location is None or isinstance(map_location, str | Device | Mapping) or callable(map_location)):
        raise TypeError(f"load: map_location must be a device, a dictionary or a function, got {map_location!r}")
    allowed = dict(map(_named, _safe_globals)) if weights_only or weights_only is None else None
    with open(f, "rb") if isinstance(f, str | os.PathLike) else nullcontext(f) as file:
        refusal = f"cannot load {getattr(file, 'name', 'the file object')}"
        try:
            return read_object(file, map_location, allowed, Parameter, encoding)
        except NotAllowedError as error:
            raise pickle.UnpicklingError(
                f"{refusal}: {error}, which is not allowed by default. If you trust the file, allow its classes with "
                "lamina.serialization.safe_globals, or pass weights_only=False, which lets it run any code"
            ) from None
        except (DeviceError, OutOfMemoryError) as error:
            raise type(error)(f"{refusal}: {error}") from None
        except FormatError as error:
            raise UnreadableFileError(f"{refusal}: {error}") from error.__cause__
        except Exception as error:
            if allowed is None:  # most likely from the user's own classes, and theirs to catch
                error.add_note(refusal)
                raise
            raise UnreadableFileError(f"{refusal}: it seems to be damaged ({error!r})") from error


def _named(entry: SafeGlobal) -> tuple[str, Callable[..., Any]]:
    match entry:
        case (value, str(name)):
            return name, value
        case _ if callable(entry) and hasattr(entry, "__qualname__"):
            return f"{entry.__module__}.{entry.__qualname__}", entry
    raise TypeError(f"a safe global is a class or a function, or a pair of one and its dotted name; got {entry!r}")


def add_safe_globals(safe_globals: Iterable[SafeGlobal]) -> None:
    """Let `load` build these classes and call these functions, with any arguments that a file gives them."""
    _safe_globals.extend([entry for entry in safe_globals if _named(entry)])


def get_safe_globals() -> list[SafeGlobal]:
    """What has been allowed."""
    return list(dict.fromkeys(_safe_globals))


def clear_safe_globals() -> None:
    """Forget what has been allowed."""
    _safe_globals.clear()


@contextmanager
def safe_globals(safe_globals: Iterable[SafeGlobal]) -> Iterator[None]:
    """`add_safe_globals`, for the length of a `with` block."""
    entries = list(safe_globals)
    add_safe_globals(entries)
    try:
        yield
    finally:
        for entry in entries:
            if entry in _safe_globals:
                _safe_globals.remove(entry)
