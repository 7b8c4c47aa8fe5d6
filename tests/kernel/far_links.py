"""Link each system's objects here, far from their symbols and beside gigabytes. A linker that cannot, aborts."""

import ctypes
import mmap
import platform
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from kernel.running import build
from kernel.test_target import memory_and_remainder

from lamina.devices.cpu.runtime import launcher, threads
from lamina.kernel import jit, loader
from lamina.kernel.ir import f32
from lamina.kernel.target import TARGETS, host_target

SYSTEMS = {
    "x86_64-unknown-linux-gnu": "avx2",
    "aarch64-unknown-linux-gnu": "neon",
    "arm64-apple-darwin": "neon",
    "x86_64-apple-darwin": "avx2",
    "x86_64-pc-windows-msvc": "avx2",
}
FAR = 1 << 20  # objects are mapped at the other end of the address space

# What stands between Windows' calling convention and this system's.
ADAPTERS = """
declare float @fmodf(float, float)
define win64cc float @remainder(float %a, float %b) nounwind {
  %c = call float @fmodf(float %a, float %b)
  ret float %c
}
define void @probe() nounwind {
  ret void
}
define void @enter(ptr %kernel, ptr %x, i64 %n) nounwind {
  call win64cc void %kernel(ptr %x, i64 %n)
  ret void
}
"""


def constants_stack_and_call(k):
    x, n, large = k.pointer(f32), k.argument(), k.array(f32, 10_000)
    large[n] = x[0] * 1.2345
    x[0] = large[n + n - 5000] % x[1]


@contextmanager
def one_free_page_above_gigabytes():
    """Sections that are mapped one by one then land on both sides of the gigabytes."""

    def address(mapping):
        return ctypes.addressof(ctypes.c_char.from_buffer(mapping))

    reserved = [mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE) for _ in range(5)]
    pages = [mmap.mmap(-1, mmap.PAGESIZE)]
    while address(pages[-1]) > min(map(address, reserved)) and len(pages) < 20_000:  # some systems map upwards
        pages.append(mmap.mmap(-1, mmap.PAGESIZE))
    pages[0].close()
    yield


def load(kernel, target, **known):
    function, prefix = kernel.function(target), "_" * ("apple" in target.triple)
    code = jit.compile_object(function, target)
    names = *loader.RUNTIME_SYMBOLS, *function.callees, *["__chkstk"] * target.is_windows
    imports = {prefix + name: known.get(name, FAR) for name in names}
    linker = loader.Loader(loader.linking_for(target).uses_jit_link)
    with one_free_page_above_gigabytes():
        return linker.load(code, prefix + function.name, imports)


def run_on_windows_terms(target):
    machine = jit._machine(host_target())
    code = machine.emit_object(jit.optimized(ADAPTERS, machine))
    remainder, probe, enter = (
        jit._loader().load(code, name, loader.runtime_addresses()) for name in ("remainder", "probe", "enter")
    )
    kernel = load(build(constants_stack_and_call), target, fmodf=remainder.address, __chkstk=probe.address)
    x = np.float32([10, 4])
    ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(enter.address)(kernel.address, x.ctypes.data, 5000)
    assert x[0] == np.float32(10) * np.float32(1.2345) % 4


if __name__ == "__main__":
    kernels = launcher.launcher.kernel(), threads._worker(), threads.run_job()
    jit._machine(host_target())
    for triple, name in SYSTEMS.items():
        target = replace(TARGETS[name], triple=triple)
        for kernel in (*kernels, build(memory_and_remainder), build(constants_stack_and_call)):
            assert load(kernel, target).address > FAR + (1 << 40)
        if target.is_windows and platform.machine() == "x86_64":
            run_on_windows_terms(target)
        print(triple, flush=True)
