"""Which calls the driver and cuBLAS get, and that the simulation notices what it is there to notice."""

import gc
import os
import warnings

import pytest
from gpu.test_cuda import on_cuda, products, training  # noqa: F401
from simulated_cuda import cublas
from simulated_cuda.assembling import assemble
from simulated_cuda.driver import OUT_OF_MEMORY, Executable, Graph, Module
from simulated_cuda.kernels import FAULTS, HostKernel

import lamina
from lamina.core.device import backends
from lamina.core.errors import DeviceError
from lamina.devices.cuda import context
from lamina.devices.cuda.backend import CudaBackend
from lamina.devices.cuda.driver import CudaDriver
from lamina.kernel import ir
from lamina.kernel.builder import Builder
from lamina.kernel.printers import ptx

pytestmark = pytest.mark.usefixtures("_default_precision")


@pytest.fixture
def _default_precision():
    yield
    lamina.set_float32_matmul_precision("highest")


def refuse_once(monkeypatch, name, status):
    real = getattr(context.cu, name)

    def refusing(*arguments):
        monkeypatch.setattr(context.cu, name, real)
        return (context.cu.CUresult(status), None)

    refusing.__name__ = name
    monkeypatch.setattr(context.cu, name, refusing)


@pytest.mark.usefixtures("products")
def test_a_training_step_settles_into_one_graph_launch(driver):
    losses = training("cuda")
    for _ in losses(4):
        pass
    driver.calls.clear()
    for _ in losses(8):
        pass
    assert driver.calls["cuGraphLaunch"] == 8
    assert driver.calls["cuGraphExecKernelNodeSetParams"] and driver.calls["cuGraphExecChildGraphNodeSetParams"]
    assert not any(driver.calls[name] for name in ("cuLaunchKernel", "cuGraphInstantiate", "cuStreamSynchronize"))


@pytest.mark.usefixtures("products")
def test_graphs_and_modules_go_with_their_programs(driver):
    list(training("cuda")(8))
    assert driver.live(Executable)
    lamina.caches.clear()
    gc.collect()
    lamina.cuda.synchronize()
    assert driver.live(Graph) == driver.live(Executable) == driver.live(Module) == 0


@pytest.mark.usefixtures("products")
def test_a_graph_follows_the_precision(blas):
    losses = training("cuda")
    list(losses(8))
    assert set(blas.computed) == {cublas.COMPUTE_32F}
    blas.computed.clear()
    lamina.backends.cuda.matmul.allow_tf32 = True
    list(losses(4))
    assert set(blas.computed) == {cublas.COMPUTE_32F_FAST_TF32}


def test_only_32_bit_products_use_tf32(blas):
    lamina.set_float32_matmul_precision("high")
    for dtype in (lamina.float32, lamina.bfloat16, lamina.float64):
        on_cuda(256, 128, dtype=dtype) @ on_cuda(128, 128, dtype=dtype)
    assert blas.computed == [cublas.COMPUTE_32F_FAST_TF32, cublas.COMPUTE_32F, cublas.COMPUTE_64F]


@pytest.mark.usefixtures("products")
@pytest.mark.parametrize(("name", "status"), [("cuGraphInstantiate", 2), ("cuGraphExecChildGraphNodeSetParams", 1)])
def test_a_step_runs_although_its_graph_is_refused(monkeypatch, name, status):
    refuse_once(monkeypatch, name, status)
    with pytest.warns(RuntimeWarning, match=f"without a CUDA graph: cuda: {name} failed"):
        losses = [loss.item() for loss in list(training("cuda")(8))]
    assert losses == pytest.approx([loss.item() for loss in training("reference")(8)], 1e-4)


def test_idle_memory_is_freed_before_memory_runs_out():
    lamina.cuda.empty_cache()
    free, total = lamina.cuda.mem_get_info()
    for share in (0.55, 0.7):
        lamina.empty(int(share * free), dtype=lamina.uint8, device="cuda")
    held = lamina.empty(int(0.7 * free), dtype=lamina.uint8, device="cuda")
    for nbytes in (free // 2, 4 * total):
        with pytest.raises(lamina.cuda.OutOfMemoryError, match="CUDA out of memory"):
            lamina.empty(nbytes, dtype=lamina.uint8, device="cuda")
    del held
    lamina.cuda.empty_cache()
    assert lamina.ones(5, device="cuda").sum().item() == 5


def test_idle_memory_makes_room_for_a_kernel(driver, monkeypatch):
    lamina.caches.clear()
    x = on_cuda(7)
    lamina.empty(1 << 20, device="cuda")
    refuse_once(monkeypatch, "cuModuleLoadData", OUT_OF_MEMORY)
    assert (x - x).tolist() == [0] * 7 and driver.calls["cuMemFree"]


def test_a_failed_call_is_named(monkeypatch):
    refuse_once(monkeypatch, "cuMemcpyDtoH", 700)
    with pytest.raises(DeviceError, match="cuMemcpyDtoH failed with CUDA_ERROR_ILLEGAL_ADDRESS"):
        on_cuda(3).tolist()
    refuse_once(monkeypatch, "cuInit", 100)
    with pytest.raises(DeviceError, match=r"CUDA_ERROR_NO_DEVICE.*nvidia-smi"):
        context.Context()


@pytest.mark.parametrize(
    ("version", "capability", "said"),
    [
        ((12, 4), (8, 0), "cuBLAS 13.1.0 needs a driver for CUDA 13, and this one is for CUDA 12.4"),
        ((13, 0), (7, 0), "cuBLAS 13.1.0 does not run on a Simulated GPU"),
    ],
)
def test_a_cublas_that_does_not_fit_is_named_on_opening_and_left_alone(monkeypatch, blas, version, capability, said):
    opened = context.Context()
    opened.version, opened.properties = version, opened.properties._replace(major=capability[0], minor=capability[1])
    with pytest.warns(RuntimeWarning, match=f"{said}.*nvidia-cublas-cu12"):
        monkeypatch.setitem(backends, "cuda", CudaBackend(CudaDriver(opened)))
    lamina.caches.clear()
    x = lamina.ones(170, 170, device="cuda")
    assert (x @ x).cpu().unique().tolist() == [170] and not blas.computed
    lamina.caches.clear()


def test_an_older_cublas_suits_a_newer_driver(monkeypatch, blas):
    monkeypatch.setattr(blas, "version", (12, 9, 1))
    assert CudaDriver(context.Context()).cublas_version == "12.9.1"


def test_another_stream_waits_for_what_dlpack_hands_over(driver):
    x = on_cuda(3) + 1
    lamina.cuda.synchronize()
    for stream, waits in ((None, 0), (1, 0), (-1, 0), (2, 1)):
        (x + 1).__dlpack__(stream=stream)
        assert driver.calls["cuStreamWaitEvent"] == waits


def test_a_fork_is_refused():
    x = on_cuda(3)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        try:
            x + 1
        except DeviceError as error:
            os._exit("spawn" not in str(error))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def test_the_simulation_notices_a_bad_address():
    k = Builder("lamina_copy", ptx.TARGET)
    x, (_, thread) = k.pointer(ir.f32), k.workgroup(4)
    x[thread] = 1
    kernel, memory = HostKernel(ptx.print_nvptx(k.function)), lamina.zeros(8)
    start = memory.data_ptr()
    faults = [kernel.run(1, 4, [start + skip], [(start, start + 20)]) for skip in (4, 8, 1)]
    assert faults == [None, FAULTS[1], FAULTS[1]] and memory.tolist() == [0, 1, 1, 1, 1, 0, 0, 0]


def test_the_simulation_notices_a_barrier_that_some_threads_miss():
    k = Builder("lamina_parting", ptx.TARGET)
    with k.when(k.workgroup(4)[1] < 2):
        k.barrier()
    assert HostKernel(ptx.print_nvptx(k.function)).run(1, 4, [0], [(0, 0)]) == FAULTS[2]


def test_a_spill_is_noticed():
    k = Builder("lamina_greedy", ptx.TARGET)
    x, (_, thread) = k.pointer(ir.f32), k.workgroup(1024)
    held = [x[thread + n] for n in range(100)]
    k.barrier()
    for n, value in enumerate(held):
        x[thread + n] = value * value
    assert assemble([ptx.compile_ptx(k.function)], "sm_80")["k0_lamina_greedy"] > 0
