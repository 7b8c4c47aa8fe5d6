"""From a kernel's Python function to an address that can be called: build, print, compile or fetch, and load."""

from __future__ import annotations

import ctypes
from collections import Counter
from collections.abc import Callable, Hashable
from functools import cache, wraps
from itertools import count
from typing import Any, Concatenate, ParamSpec

import llvmlite.binding as llvm

from lamina.kernel import object_cache, system
from lamina.kernel.bounded_cache import BoundedCache
from lamina.kernel.builder import Builder
from lamina.kernel.ir import Function
from lamina.kernel.llvm_printer import print_llvm
from lamina.kernel.target import Target, host_target

P = ParamSpec("P")

# What LLVM may call on its own accord. Anything else that an object leaves undefined would fail to link.
RUNTIME_SYMBOLS = ("fmod", "fmodf", "memcpy", "memmove", "memset")

# Loading slows as libraries pile up in one LLJIT, so a new one is started after this many.
_LOADS_PER_ENGINE = 500

# A loaded kernel takes two memory mappings, and a process aborts when it runs out of those.
kernels: BoundedCache[Kernel] = BoundedCache("kernels", 2048)
counts: Counter[str] = Counter()

# As keys, 1, 1.0 and True are equal.
_ALIKE = (bool, float)

_lock = system.fork_lock
_library_numbers = count()
_engines: list[Any] = []
_retired: list[tuple[Any, Any]] = []


@cache
def _machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, reloc="pic", codemodel="small", jit=True
    )


def optimized(source: str, machine: Any) -> Any:
    """Kernels are vectorized and unrolled as written, so a few cheap passes do what the O2 pipeline would."""
    module = llvm.parse_assembly(source, context=llvm.create_context())
    module.data_layout = str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.add_instruction_combine_pass()
    # A pass builder slows down with every use, so each module gets its own.
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2)))
    return module


def compile_object(function: Function, target: Target) -> bytes:
    """Machine code for any target, from the disk cache if it is there."""
    source = print_llvm(function, target)
    key = object_cache.key(source, repr(target), str(llvm.llvm_version_info))
    if (code := object_cache.read(key)) is not None:
        counts["read from disk"] += 1
        return code
    with _lock:
        code = _machine(target).emit_object(optimized(source, _machine(target)))
    counts["compiled"] += 1
    object_cache.write(key, code)
    return code


def _link(function: Function, code: bytes) -> tuple[Any, Any]:
    """Load an object. It stays mapped while the tracker lives, and the tracker needs its engine."""
    library = llvm.JITLibraryBuilder().add_object_img(code).export_symbol(function.name)
    for symbol in RUNTIME_SYMBOLS:
        library.import_symbol(symbol, system.c_function(symbol).address)
    for symbol, callee in function.callees.items():
        library.import_symbol(symbol, callee.address)
    while _retired:
        tracker, _engine = _retired.pop()
        tracker.close()
    number = next(_library_numbers)
    if number % _LOADS_PER_ENGINE == 0 or not _engines:
        _machine(host_target())
        _engines[:] = [llvm.create_lljit_compiler()]
    return library.link(_engines[0], f"kernel{number}"), _engines[0]


class Kernel:
    """A kernel function with its build-time arguments. It is compiled when its address is first needed."""

    _library: tuple[Any, Any] | None = None

    def __init__(self, build: Callable[..., None], arguments: tuple[Any, ...]) -> None:
        self._build, self._arguments = build, arguments
        self._address = 0
        self._callees: list[Any] = []

    @property
    def name(self) -> str:
        return self._build.__name__.strip("_")

    def function(self, target: Target) -> Function:
        """The kernel's IR, tiled for `target`."""
        k = Builder("lamina_" + self.name, target)
        self._build(k, *self._arguments)
        return k.function

    def with_callees(self, target: Target) -> list[Kernel]:
        """This kernel, and every one that it calls, however indirectly."""
        found = [self]
        for caller in found:
            found += [x for x in caller.function(target).callees.values() if isinstance(x, Kernel) and x not in found]
        return found

    def assembly(self, target: Target) -> str:
        with _lock:
            machine = _machine(target)
            return machine.emit_assembly(optimized(print_llvm(self.function(target), target), machine))

    @property
    def address(self) -> int:
        """Valid for as long as this object lives."""
        if not self._address:
            with _lock, system.uninterrupted():
                if not self._address:
                    function = self.function(host_target())
                    self._library = _link(function, compile_object(function, host_target()))
                    self._callees = list(function.callees.values())
                    self._address = self._library[0][function.name]
        return self._address

    def keep_forever(self) -> int:
        """The address, never to be unloaded: for code that threads may still be running as the process exits."""
        address = self.address
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        return address

    def __del__(self, retire: Callable[[Any], None] = _retired.append) -> None:
        # Unloading waits for the next load, which holds the lock: this may run on any thread, at any moment.
        if self._library is not None:
            retire(self._library)


def kernel(build: Callable[Concatenate[Builder, P], None]) -> Callable[P, Kernel]:
    """Mark `build(k, *arguments)` as a kernel. Calling it with hashable build-time arguments gives a `Kernel`."""

    @wraps(build)
    def specialize(*arguments: Hashable) -> Kernel:
        key = (build, *[repr(x) if type(x) in _ALIKE else x for x in arguments])
        return kernels.get(key) or kernels.put(key, Kernel(build, arguments))

    return specialize  # type: ignore[return-value]
