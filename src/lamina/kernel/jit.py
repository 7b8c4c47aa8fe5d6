"""From a kernel's Python function to an address that can be called: build, print, compile or fetch, and load."""

from __future__ import annotations

import ctypes
from collections import Counter
from collections.abc import Callable, Hashable
from functools import cache, wraps
from typing import Any, Concatenate, ParamSpec

import llvmlite.binding as llvm

from lamina.base import system
from lamina.base.bounded_cache import BoundedCache
from lamina.base.signals import uninterrupted
from lamina.kernel import object_cache
from lamina.kernel.builder import Builder
from lamina.kernel.ir import Function
from lamina.kernel.loader import Library, Loader, linking_for, runtime_addresses
from lamina.kernel.printers.llvm import print_llvm
from lamina.kernel.target import Target, host_target

P = ParamSpec("P")

kernels: BoundedCache[Kernel] = BoundedCache("kernels", 2048)
counts: Counter[str] = Counter()

# As keys, 1, 1.0 and True are equal.
_ALIKE = (bool, float)

_lock = system.fork_lock


@cache
def _machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    _, triple, relocation, code_model = linking_for(target)
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, reloc=relocation, codemodel=code_model, jit=True
    )


@cache
def _loader() -> Loader:
    _machine(host_target())
    return Loader(linking_for(host_target()).uses_jit_link)


def optimized(source: str, machine: Any) -> Any:
    """Kernels are vectorized and unrolled as written, so a few cheap passes do what the O2 pipeline would."""
    module = llvm.parse_assembly(source, context=llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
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
    key = object_cache.key(source, repr(target), repr(linking_for(target)), str(llvm.llvm_version_info))
    if (code := object_cache.read(key)) is not None:
        counts["read from disk"] += 1
        return code
    with _lock:
        code = _machine(target).emit_object(optimized(source, _machine(target)))
    counts["compiled"] += 1
    object_cache.write(key, code)
    return code


def _link(function: Function, code: bytes) -> Library:
    callees = {symbol: callee.address for symbol, callee in function.callees.items()}
    return _loader().load(code, function.name, runtime_addresses() | callees)


class Kernel:
    """A kernel function with its build-time arguments. It is compiled when its address is first needed."""

    def __init__(self, build: Callable[..., None], arguments: tuple[Any, ...]) -> None:
        self._build, self._arguments = build, arguments
        self._library: Library | None = None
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
        if self._library is None:
            with _lock, uninterrupted():
                if self._library is None:
                    function = self.function(host_target())
                    self._callees = list(function.callees.values())
                    self._library = _link(function, compile_object(function, host_target()))
        return self._library.address

    def keep_forever(self) -> int:
        """The address, never to be unloaded: for code that threads may still be running as the process exits."""
        address = self.address
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        return address


def kernel(build: Callable[Concatenate[Builder, P], None]) -> Callable[P, Kernel]:
    """Mark `build(k, *arguments)` as a kernel. Calling it with hashable build-time arguments gives a `Kernel`."""

    @wraps(build)
    def specialize(*arguments: Hashable) -> Kernel:
        key = (build, *[repr(x) if type(x) in _ALIKE else x for x in arguments])
        return kernels.get(key) or kernels.put(key, Kernel(build, arguments))

    return specialize  # type: ignore[return-value]
