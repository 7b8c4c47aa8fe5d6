"""Every vector width that this machine can run is run, and every other target at least compiles."""

import os
import struct
import subprocess
import sys
from dataclasses import replace

import pytest
from devices.tour import defined_kernels, tour
from kernel.test_target import undefined_symbols

from lamina.core.block_formats import FORMATS
from lamina.core.dispatch import forget_plans
from lamina.devices.cpu import launcher, threads
from lamina.devices.cpu.inference import matmul
from lamina.kernel import jit
from lamina.kernel.target import TARGETS, host_target, runnable_targets, select_target, with_dot_product

CHOICES = [*runnable_targets(), *[str(target.vector_bits) for target in TARGETS.values()]]


def unnamed(target):
    return replace(target, name="")


@pytest.fixture(scope="module")
def kernels():
    """The kernels of the tour, which is thereby run on this process's own target."""
    forget_plans()
    jit.kernels.clear()
    tour()
    return [*jit.kernels.values(), launcher._launch(), threads._worker(), threads.run_job()]


def test_the_tour_meets_every_kernel_of_the_device(kernels):
    assert len({kernel._build for kernel in kernels}) == len(defined_kernels())


@pytest.mark.parametrize("choice", CHOICES)
def test_every_width_agrees_with_the_reference(choice, kernels):
    target = select_target(choice)
    if unnamed(target) == unnamed(host_target()):
        return
    environment = os.environ | {"LAMINA_CPU": choice, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-m", "devices.tour"], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == (0, target.name), done.stderr


def with_callees(kernels, target):
    """Each kernel's function, and those of the kernels that it calls, which depend on the target's tiles."""
    functions, pending = {}, list(kernels)
    while pending:
        if (kernel := pending.pop()) not in functions:
            functions[kernel] = kernel.function(target)
            pending += [x for x in functions[kernel].callees.values() if isinstance(x, jit.Kernel)]
    return functions.values()


@pytest.mark.parametrize("name", TARGETS)
def test_every_kernel_compiles_to_an_object_that_would_link(name, kernels):
    callees = {x for kernel in kernels for x in kernel._callees}
    for function in with_callees([x for x in kernels if x not in callees], TARGETS[name]):
        undefined = undefined_symbols(jit.compile_object(function, TARGETS[name]))
        assert undefined <= {*function.callees, *jit.RUNTIME_SYMBOLS}, function.name


@pytest.mark.parametrize(("name", "instruction"), [("avx512", "vpdpbusd"), ("avx2", "vpdpbusd"), ("neon", "sdot")])
def test_quantized_products_use_a_dot_product_where_there_is_one(name, instruction):
    for type in ("Q4_0", "IQ4_NL"):
        kernel = matmul._quantized_matmul(FORMATS[type], True, False)
        assert instruction in kernel.assembly(with_dot_product(TARGETS[name]))
        assert instruction not in kernel.assembly(TARGETS[name])


def undefined_in_mach_o(code):
    position = 32
    while (command := struct.unpack_from("<6I", code, position))[0] != 2:  # the symbol table
        position += command[1]
    start, count, names = command[2:5]
    symbols = struct.iter_unpack("<IB11x", code[start : start + 16 * count])
    return {code[names + name + 1 : code.index(0, names + name)].decode() for name, kind in symbols if kind == 1}


def undefined_in_coff(code):
    position, count = struct.unpack_from("<II", code, 8)
    names, found = position + 18 * count, set()
    while position < names:
        name, section, kind, extras = struct.unpack_from("<8s4xh2xBB", code, position)
        if name[:4] == bytes(4):
            name = code[names + int.from_bytes(name[4:], "little") :]
        if section == 0 and kind == 2:
            found.add(name.partition(b"\0")[0].decode())
        position += 18 * (1 + extras)
    return found - {"_fltused"}  # a note to Microsoft's linker, to which no code refers


@pytest.mark.parametrize(
    ("name", "triple", "undefined_in"),
    [("neon", "arm64-apple-darwin", undefined_in_mach_o), ("avx2", "x86_64-pc-windows-msvc", undefined_in_coff)],
)
def test_the_launcher_and_the_pool_compile_for_other_systems(name, triple, undefined_in):
    target = replace(TARGETS[name], triple=triple)
    for kernel in (launcher._launch(), threads._worker(), threads.run_job()):
        function = kernel.function(target)
        assert undefined_in(jit.compile_object(function, target)) - {*jit.RUNTIME_SYMBOLS} == {*function.callees}
