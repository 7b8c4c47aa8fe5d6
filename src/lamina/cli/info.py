"""`lamina info`."""

import platform

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from lamina import caches
from lamina.base.system import usable_cores
from lamina.cli.reporting import one_line_errors
from lamina.core.device import device, openers
from lamina.core.errors import DeviceError
from lamina.devices.cpu.runtime.threads import get_num_threads
from lamina.kernel import object_cache
from lamina.kernel.target import host_target, runnable_targets
from lamina.version import __version__


def _state_of(name: str) -> str:
    try:
        return device(name).accelerator.description
    except DeviceError as error:
        return f"not available: {error}"


def _cache() -> str:
    folder, kernels, nbytes = caches.statistics().disk
    if exposure := object_cache.exposure():
        return f"{folder} (not used, since {exposure})"
    return f"{folder} ({kernels:,} kernels, {nbytes / 1e6:.1f} of {object_cache.limit_bytes() / 1e6:.0f} MB)"


def info() -> None:
    """Show versions, the target, the threads, the kernel cache and the GPUs."""
    with one_line_errors(RuntimeError):
        target, cache = host_target(), _cache()
    facts = {
        "Lamina": __version__,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "NumPy": np.__version__,
        "llvmlite": f"{llvmlite.__version__} with LLVM {'.'.join(map(str, llvm.llvm_version_info))}",
        "Processor": f"{llvm.get_host_cpu_name()}, which runs {' and '.join(runnable_targets())}",
        "Target": f"{target.name}: {target.registers} vector registers of {target.vector_bits} bits",
        "Threads": f"{get_num_threads()} (usable cores: {usable_cores()})",
        "Cache": cache,
    }
    facts |= {name: _state_of(name) for name in sorted(openers)}
    for name, fact in facts.items():
        print(f"{name:<10} {fact}")
