"""Every vector width that this machine can run is run, and every other target at least compiles."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest
from devices.tour import defined_kernels, tour
from kernel.test_target import undefined_symbols

import lamina
from lamina.core.block_formats import FORMATS
from lamina.core.dispatch import forget_plans
from lamina.devices.cpu import scan
from lamina.devices.cpu.products import micro_kernels, packed_vector, tiles
from lamina.devices.cpu.runtime import launcher, threads
from lamina.kernel import jit, loader
from lamina.kernel.target import EXTENSIONS, TARGETS, host_target, runnable_targets, select_target, with_extensions

CHOICES = [*runnable_targets(), *[str(target.vector_bits) for target in TARGETS.values()]]


def unnamed(target):
    return replace(target, name="")


@pytest.fixture(scope="module")
def kernels():
    """The kernels of the tour, which is thereby run on this process's own target."""
    forget_plans()
    jit.kernels.clear()
    tour()
    return [*jit.kernels.values(), launcher.launcher.kernel(), threads._worker(), threads.run_job()]


def test_the_tour_meets_every_kernel_of_the_device(kernels):
    builds = {kernel._build for kernel in kernels if kernel._build.__module__.startswith("lamina.devices.cpu")}
    assert sorted([build.__name__ for build in builds]) == sorted(defined_kernels())


def test_a_large_frame_is_probed_before_any_branch():
    scanning = scan._scan("sum", False, (lamina.int64,) * 2, ("along",) * 2, 16)
    before, found, _ = scanning.assembly(TARGETS["avx2"]).partition("$4096, %rsp")
    assert found
    assert "\tj" not in before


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
        assert undefined <= {*function.callees, *loader.RUNTIME_SYMBOLS}, function.name


@pytest.mark.parametrize(("name", "instruction"), [("avx512", "vpdpbusd"), ("avx2", "vpdpbusd"), ("neon", "sdot")])
def test_quantized_products_use_a_dot_product_where_there_is_one(name, instruction):
    for type in ("Q4_0", "IQ4_NL"):
        kernel = packed_vector._packed_times_rows(FORMATS[type], False)
        assert instruction in kernel.assembly(with_extensions(TARGETS[name], EXTENSIONS[name][0]))
        assert instruction not in kernel.assembly(TARGETS[name])


@pytest.mark.parametrize(
    ("name", "micro", "instruction"),
    [
        ("avx512", "BYTES", "vpdpbusd"),
        ("avx512", "BFLOAT16_DOT", "vdpbf16ps"),
        ("avx512", "AMX", "tdpbf16ps"),
        ("neon", "BYTES", "sdot"),
        ("neon", "BYTES_TWO_BY_TWO", "smmla"),
        ("neon", "BFLOAT16_DOT", "bfdot"),
    ],
)
def test_each_micro_kernel_compiles_to_its_instruction(name, micro, instruction):
    micro, target = getattr(micro_kernels, micro), with_extensions(TARGETS[name], *EXTENSIONS[name])
    kernel = micro.kernel() if micro.padding > 1 else tiles._tiles(micro, tiles.TILE_ROWS, 4)
    assert instruction in kernel.assembly(target)
    assert not undefined_symbols(jit.compile_object(kernel.function(target), target)) - set(loader.RUNTIME_SYMBOLS)
