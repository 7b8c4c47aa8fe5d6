"""Running every `cpu` program against guard pages. As a pytest plugin, `-p hardening.fences` does so for any tests.

A program runs twice, on copies of its arguments. The first time each buffer starts just after a protected page, and the
second time it ends just before one: arguments, temporaries and scratch memory alike, without the padding that the pool
and the arena would give them. So a kernel that strays by one byte, either way, ends the process.
"""

import ctypes
import mmap

import numpy as np

from lamina.core.memory.storage import Storage
from lamina.core.tensor import Tensor, make_tensor
from lamina.devices.common.spaces import round_up
from lamina.devices.cpu.runtime import program
from lamina.kernel.jit import Kernel

PAGE = mmap.PAGESIZE
_mprotect = ctypes.CDLL(None).mprotect
launched = set()  # the names of the kernels that have been fenced


def fenced(sizes, at_end):
    """Memory with a buffer of each size between protected pages, and each one's offset. It is full of NaN and -1."""
    fences = np.cumsum([0, *[round_up(size, PAGE) + PAGE for size in sizes]]).tolist()
    memory = np.frombuffer(mmap.mmap(-1, fences[-1] + PAGE), np.uint8)
    offsets = [end - size for end, size in zip(fences[1:], sizes)] if at_end else [x + PAGE for x in fences[:-1]]
    for offset, size in zip(offsets, sizes):
        memory[offset : offset + size] = 0xFF
    for fence in fences:
        assert _mprotect(ctypes.c_void_p(memory.ctypes.data + fence), ctypes.c_size_t(PAGE), 0) == 0
    return memory, offsets


def _names(kernels):
    """Theirs, and those of the kernels that they call."""
    kernels = [each for each in kernels if isinstance(each, Kernel)]
    return {name for each in kernels for name in (each._build.__name__, *_names(each._callees))}


def _link(self):
    """`Program.link`, with an arena for each side."""
    sizes, sides = list(self._temporaries.values()), []
    for at_end in (False, True):
        offsets = dict(zip(self._temporaries, fenced(sizes, at_end)[1]))
        sides.append(self._stretches(offsets, is_joined=True))
    kernels = _names(
        [x for each in self.launches if isinstance(each, program.CpuLaunch) for x in (each.kernel, *each.callees)]
    )

    def run(*arguments):
        arguments = [program._boxed(x, self.schedule.device) for x in arguments]
        storages = list({x._storage: None for x in arguments if isinstance(x, Tensor)})
        originals = [np.asarray(storage) for storage in storages]
        launched.update(kernels)
        for at_end, stretches in enumerate(sides):
            memory, offsets = fenced(sizes + [len(x) for x in originals], at_end)
            copies = [memory[offset : offset + len(x)] for offset, x in zip(offsets[len(sizes) :], originals)]
            for copy, original in zip(copies, originals):
                copy[:] = original
            moved = {old: Storage(copy.ctypes.data, len(copy), copy) for old, copy in zip(storages, copies)}
            slots = [make_tensor(moved[x._storage], x._offset, None) if isinstance(x, Tensor) else x for x in arguments]
            for stretch in stretches:
                stretch(memory.ctypes.data, *slots)
        for copy, original in zip(copies, originals):
            if not np.array_equal(copy, original):  # what is only read may lie in memory that cannot be written
                original[:] = copy

    return run


def install():
    program.CpuProgram.link = _link
    program.CpuProgram.describe = lambda self: None  # a plan from a template would not be linked
    program.ALIGNMENT = 1  # of scratch memory


def pytest_configure():
    install()
