"""Every call that differs between Linux, macOS and Windows."""

from __future__ import annotations

import ctypes
import math
import os
import sys
import sysconfig
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

# Generated code reads Python's objects by their layout, and pools and caches count on the GIL.
if sysconfig.get_config_var("Py_GIL_DISABLED"):
    raise ImportError(
        f"Lamina does not run on a free-threaded Python, and {sys.executable} is one. Use a build with the GIL"
    )


class NativeFunction(NamedTuple):
    """A function of this process that a kernel can call."""

    name: str
    address: int


def _find(library: Any, name: str) -> NativeFunction:
    return NativeFunction(name, ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0)


@cache
def c_function(name: str) -> NativeFunction:
    """A function of the C library."""
    return _find(ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None), name)


@cache
def python_function(name: str) -> NativeFunction:
    """A function of CPython's C API."""
    return _find(ctypes.pythonapi, name)


@cache
def yield_function() -> NativeFunction:
    """The call that offers this thread's core to another."""
    return _find(ctypes.CDLL("kernel32"), "SwitchToThread") if sys.platform == "win32" else c_function("sched_yield")


@cache
def stack_probes() -> list[NativeFunction]:
    """What a function calls before it takes more than a page of stack. Only Windows has a routine for that."""
    return [_find(ctypes.CDLL("ntdll"), "__chkstk")] if sys.platform == "win32" else []


def on_fork(
    *,
    before: Callable[[], Any] = lambda: None,
    in_parent: Callable[[], Any] = lambda: None,
    in_child: Callable[[], Any] = lambda: None,
) -> None:
    if sys.platform != "win32":
        os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=in_child)


# A fork waits for this. Whoever compiles, or imports what compiles, holds it: the child would find LLVM or a module
# locked by a thread that it does not have.
fork_lock = threading.RLock()
on_fork(before=fork_lock.acquire, in_parent=fork_lock.release, in_child=fork_lock.release)


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def cgroup_cores(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int | None:
    """The tightest CPU quota on this process's control group and its ancestors, in cores, rounded up."""
    quotas = []
    for line in _read(membership).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        relative = Path(group.lstrip("/"))
        for folder in (root / controllers / part for part in (relative, *relative.parents)):
            version1 = _read(folder / "cpu.cfs_quota_us") + " " + _read(folder / "cpu.cfs_period_us")
            words = (_read(folder / "cpu.max") or version1).split()
            if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
                quotas.append(math.ceil(int(words[0]) / int(words[1])))
    return min(quotas, default=None)


def allowed_cores() -> set[int]:
    """The cores on which this process may run."""
    return os.sched_getaffinity(0) if sys.platform == "linux" else set(range(os.cpu_count() or 1))


def usable_cores() -> int:
    """How many cores this process may keep busy."""
    cores = len(allowed_cores())
    return min(cores, cgroup_cores() or cores)


def yield_core() -> None:
    """Let another process have this core, if one is waiting for it."""
    if sys.platform == "win32":
        time.sleep(0)
    else:
        os.sched_yield()


@cache
def usable_memory() -> int:
    """How many bytes this process could hold at most: the machine's memory, or less in a container."""
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # a MEMORYSTATUSEX, which begins with its own size
        ctypes.CDLL("kernel32").GlobalMemoryStatusEx(status)
        return int(status[1])
    limits = [_read(Path("/sys/fs/cgroup", name)).strip() for name in ("memory.max", "memory/memory.limit_in_bytes")]
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *map(int, filter(str.isdigit, limits))])


@cache
def most_mappings() -> int:
    """How many memory mappings this process may have. Only Linux limits their number."""
    return int(_read(Path("/proc/sys/vm/max_map_count")) or sys.maxsize)


def nvidia_driver_build() -> str:
    """Text that changes with each release of NVIDIA's driver. CUDA itself tells only which CUDA that is for."""
    if sys.platform == "win32":
        with suppress(OSError):
            return str(Path(os.environ.get("SYSTEMROOT", ""), "System32", "nvcuda.dll").stat().st_mtime_ns)
    return _read(Path("/proc/driver/nvidia/version"))


# For each of Arm's extensions: Linux's auxiliary vector entry and its bit, and macOS's name.
_ARM_EXTENSIONS = {"dotprod": (16, 20, "DotProd"), "i8mm": (26, 13, "I8MM"), "bf16": (26, 14, "BF16")}
_ARCH_PRCTL, _REQUEST_STATE, _TILE_DATA = 158, 0x1023, 18


def has_arm_extension(name: str) -> bool:
    """LLVM does not report them."""
    entry, bit, apple_name = _ARM_EXTENSIONS[name]
    library = ctypes.CDLL(None)
    if sys.platform == "linux":  # under an emulator, /proc/cpuinfo describes another processor
        return bool(library.getauxval(entry) >> bit & 1)
    found, size = ctypes.c_int(0), ctypes.c_size_t(4)
    key = f"hw.optional.arm.FEAT_{apple_name}".encode()
    return not library.sysctlbyname(key, ctypes.byref(found), ctypes.byref(size), None, 0) and bool(found.value)


def request_amx() -> bool:
    """Ask for AMX's registers, without which its instructions end the process. Says whether they were given."""
    arguments = map(ctypes.c_long, (_ARCH_PRCTL, _REQUEST_STATE, _TILE_DATA))
    return sys.platform == "linux" and ctypes.CDLL(None).syscall(*arguments) == 0


def open_unnamed(folder: Path) -> int | None:
    """A descriptor of a new file that vanishes with the process unless it is named, or None if there is none."""
    if sys.platform == "linux":
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666)
    return None


def give_name(descriptor: int, path: Path) -> None:
    """Link a file from `open_unnamed` into its folder. Some sandboxes refuse."""
    # The absolute source ignores `src_dir_fd`, which only makes Python call `linkat`: `link` follows no symlink.
    os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor, follow_symlinks=True)


_folder_locks: set[int] = set()


def _drop_folder_locks() -> None:
    """A forked child must not keep a folder locked after its parent has died."""
    while _folder_locks:
        os.close(_folder_locks.pop())


on_fork(in_child=_drop_folder_locks)


@contextmanager
def locked_folder(folder: Path) -> Iterator[None]:
    """Hold a folder until the block or the process ends. Raises `BlockingIOError` if it is held already."""
    if sys.platform == "win32":
        try:
            descriptor = os.open(folder / ".lock", os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)
        except FileExistsError:
            raise BlockingIOError(folder) from None
    else:
        descriptor = os.open(folder, os.O_RDONLY)
    _folder_locks.add(descriptor)
    try:
        if sys.platform != "win32":
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        if descriptor in _folder_locks:
            _folder_locks.remove(descriptor)
            os.close(descriptor)
