"""Mapping a compiled object into this process, however far that puts it from what it calls and reads.

JITLink keeps an object's code and constants together, and calls far functions through stubs. llvmlite has no JITLink on
Windows, and its other linker maps each section apart, so there the code holds whole 64-bit addresses.
"""

from __future__ import annotations

import gc
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from lamina.base import system
from lamina.base.bounded_cache import BoundedCache
from lamina.kernel.target import Target

# What LLVM may call on its own accord. Anything else that an object leaves undefined would fail to link.
RUNTIME_SYMBOLS = ("fmod", "fmodf", "memcpy", "memmove", "memset")

# An LLJIT keeps 9 kB for each library that it ever had, until the last of them goes. So each takes only this many.
_LOADS_PER_ENGINE = 64
# One for the code, and one for the constants.
_MAPPINGS_PER_LIBRARY = 2


class Linking(NamedTuple):
    """Which linker loads a system's objects, and how they must be compiled for it."""

    uses_jit_link: bool
    triple: str
    relocation: str
    code_model: str


def linking_for(target: Target) -> Linking:
    if target.is_windows:  # its calling convention in an ELF file, whose constants need no merging between objects
        return Linking(False, target.triple + "-elf", "static", "large")
    return Linking(True, target.triple, "pic", "small")


def runtime_addresses() -> dict[str, int]:
    """Where this process has the functions that no kernel names, and any may call."""
    return dict([*map(system.c_function, RUNTIME_SYMBOLS), *system.stack_probes()])


class Library:
    """A loaded object. It stays mapped while this lives."""

    def __init__(self, address: int, tracker: Any, retire: Callable[[Any], None]) -> None:
        self.address, self._tracker, self._retire = address, tracker, retire

    def __del__(self) -> None:
        # Unloading waits for the next load, which holds the lock: this may run on any thread, at any moment.
        self._retire(self._tracker)


class Loader:
    """Its callers hold `system.fork_lock`, and have initialized LLVM's targets."""

    def __init__(self, uses_jit_link: bool) -> None:
        self._uses_jit_link = uses_jit_link
        self._engine: Any = None
        # Held here too, or the collector would unload a library in a cycle by itself, without the lock.
        self._trackers: set[Any] = set()
        self._retired: list[Any] = []
        self._loads = 0

    def load(self, code: bytes, name: str, imports: Mapping[str, int]) -> Library:
        """Link an object that defines the function `name`, given the address of each symbol that it may need."""
        self._make_room()
        builder = llvm.JITLibraryBuilder().add_object_img(code).export_symbol(name)
        for symbol, address in imports.items():
            builder.import_symbol(symbol, address)
        if self._loads % _LOADS_PER_ENGINE == 0:
            self._engine = llvm.create_lljit_compiler(use_jit_link=self._uses_jit_link)
        self._loads += 1
        tracker = builder.link(self._engine, f"kernel{self._loads}")  # which keeps its engine alive
        self._trackers.add(tracker)
        return Library(tracker[name], tracker, self._retired.append)

    def _unload_retired(self) -> None:
        while self._retired:
            self._trackers.remove(tracker := self._retired.pop())
            tracker.close()

    def _make_room(self) -> None:
        """Kernels may take half of the process's memory mappings. With none left, any allocation could abort it."""
        most = system.most_mappings() // (2 * _MAPPINGS_PER_LIBRARY)
        self._unload_retired()
        if len(self._trackers) >= most:
            BoundedCache.clear_all()
            gc.collect()
            self._unload_retired()
        if len(self._trackers) >= most:
            raise RuntimeError(
                f"{len(self._trackers):,} kernels are in use, and another would take too many of this process's memory "
                "mappings. Let go of traced functions that are no longer needed, or raise vm.max_map_count"
            )
