"""What only `cuda` has: cuBLAS, graphs, DLPack and `lamina.cuda`."""

import gc
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from devices import cases
from devices.comparing import compare, values
from support import array, assert_close, draw

import lamina
from lamina import cuda, nn
from lamina.core.memory.pool import size_class


@pytest.fixture(autouse=True)
def _only_cuda(device):
    if device != "cuda":
        pytest.skip("it is about cuda")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def products(monkeypatch):
    """Has cuBLAS take even small products, and lists those that it was given."""
    from lamina.devices.cuda import products

    made, gemm = [], products.Gemm
    for name, least in (("LEAST_SIDE", 2), ("LEAST_TERMS", 1), ("LEAST_USES", 1)):
        monkeypatch.setattr(products, name, least)
    monkeypatch.setattr(products, "Gemm", lambda *arguments: made.append(gemm(*arguments)) or made[-1])
    lamina.caches.clear()
    yield made
    lamina.caches.clear()


def on_cuda(*shape, dtype=lamina.float32, seed=0):
    return draw(*shape, dtype=dtype, device="cuda", seed=seed)


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32", "float64", "complex64", "complex128"])
def test_cublas_reads_transposed_and_padded_matrices_where_they_lie(products, name):
    dtype = getattr(lamina, name)
    if dtype is lamina.bfloat16 and not cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("cuBLAS lacks bfloat16 on this GPU")

    def matrices(batch, rows, columns, is_transposed):
        whole = on_cuda(*batch, 40, 41, dtype=dtype, seed=rows)
        return whole[..., 1 : columns + 1, 3 : rows + 3].mT if is_transposed else whole[..., 2 : rows + 2, :columns]

    for batch, *transposed in itertools.product([(), (3,)], (False, True), (False, True)):
        a, b = matrices(batch, 7, 19, transposed[0]), matrices(batch, 19, 33, transposed[1])
        assert_close(a @ b, array(a) @ array(b))
        assert products[-1].sizes == (33, 7, 19)
        assert [x[:2] for x in products.pop().operands] == [(transposed[1], 41), (transposed[0], 41), (False, 33)]


def test_cublas_on_any_layout(products, rng):
    for number in range(12):
        batch = (3,) * (number % 3)
        a, b = values(rng, (*batch, 9, 14), lamina.float32), values(rng, (*batch[number % 2 :], 14, 5), lamina.float32)
        compare(rng, lamina.matmul, a, b, slack=1)
    assert len(products) >= 12
    for _ in range(3):
        cases.convolution(rng, lamina.float32, 2)


def test_a_large_product_is_cublas_and_keeps_its_precision():
    a, b = on_cuda(256, 192), on_cuda(192, 160)
    assert_close(a @ b, array(a) @ array(b))
    assert "cublas" in str(lamina.explain(lambda a, b: (a @ b).relu(), a, b))


def test_remainders_are_exact():
    for dtype in (np.float32, np.float64):
        tiny, huge = np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max
        numbers = np.array([0.0, -0.0, 3 * tiny, 7 * tiny, 0.1, -3, 6, 1e20, -huge, np.inf, np.nan], dtype)
        x = lamina.tensor(numbers, device="cuda")
        with np.errstate(invalid="ignore"):
            expected = np.fmod(numbers[:, None], numbers)
        assert repr(array(x[:, None].fmod(x)).tolist()) == repr(expected.tolist())


def training(device):
    lamina.manual_seed(0)
    layers = [layer for _ in range(4) for layer in (nn.Linear(12, 12), nn.Tanh())]
    model = nn.Sequential(*layers, nn.Dropout(0.2)).to(device)
    optimizer = lamina.optim.AdamW(model.parameters())

    @lamina.compile
    def step(x):
        optimizer.zero_grad()
        loss = (model(x) - x).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    def losses(steps):
        batches = [draw(10, 12, dtype=lamina.float32, device=device, seed=number) for number in range(steps)]
        for number, batch in enumerate(batches):
            optimizer.param_groups[0]["lr"] = 0.02 / (1 + number)
            yield step(batch)

    return losses


def test_a_replayed_step_sees_new_addresses_and_numbers(products):
    expected = [loss.item() for loss in training("reference")(16)]
    np.testing.assert_allclose([loss.item() for loss in list(training("cuda")(16))], expected, rtol=1e-4)
    assert products


def test_any_thread_can_compute():
    def total(number):
        x = lamina.full((300,), float(number), device="cuda")
        return sum((x + step).sum().item() for step in range(20))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(total, range(8))) == [300 * (20 * number + 190) for number in range(8)]


def test_memory_is_counted():
    gc.collect()
    cuda.empty_cache()
    cuda.reset_peak_memory_stats()
    allocated, reserved, size = cuda.memory_allocated(), cuda.memory_reserved(), size_class(4_000_000)
    x, y = (lamina.empty(1_000_000, device="cuda") for _ in range(2))
    address = y.data_ptr()
    del y
    assert (cuda.memory_allocated(), cuda.max_memory_allocated()) == (allocated + size, allocated + 2 * size)
    assert lamina.empty_like(x).data_ptr() == address and cuda.memory_reserved() == reserved + 2 * size
    del x
    cuda.empty_cache()
    assert list(cuda.memory_stats().values()) == [allocated, allocated + 2 * size, reserved, reserved + 2 * size]


def test_the_device_describes_itself():
    properties = cuda.get_device_properties(0)
    assert cuda.is_initialized() and cuda.device_count() == 1 and properties.multi_processor_count > 0
    assert cuda.get_device_name() in lamina.device("cuda").accelerator.description and "\0" not in properties.name
    assert cuda.get_device_capability() >= (7, 0) and properties.total_memory > 1 << 28
    with pytest.raises(RuntimeError, match="no device 1"):
        cuda.get_device_name(1)


def test_events_time_the_work_between_them():
    start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True, blocking=True)
    with pytest.raises(ValueError, match="recorded"):
        start.elapsed_time(end)
    with cuda.stream(stream := cuda.Stream()):
        start.record()
        lamina.ones(10_000, device="cuda").sum()
        stream.record_event(end)
    end.synchronize()
    assert end.query() and start.elapsed_time(end) > 0
    with pytest.raises(ValueError, match="enable_timing"):
        start.elapsed_time(stream.record_event())
    cuda.synchronize()
    assert stream.query()


@pytest.mark.parametrize("dtype", [lamina.float32, lamina.bfloat16])
def test_dlpack_shares_memory(dtype):
    x = on_cuda(4, 6, dtype=dtype)
    expected = array(x).copy()
    assert x.__dlpack_device__() == (2, 0)
    for source in (x[1:, ::2].T, x[1:, ::2].T.__dlpack__(stream=2), x[1:, ::2].T.__dlpack__(max_version=(1, 0))):
        shared = lamina.from_dlpack(source)
        assert (shared.device.type, shared.stride(), shared.data_ptr()) == ("cuda", (2, 6), x[1].data_ptr())
    copy = lamina.from_dlpack(x, copy=True)
    shared.zero_()
    assert_close(copy, expected)
    expected[1:, ::2] = 0
    assert_close(x, expected)
    assert_close(lamina.from_dlpack(x, device="cpu"), expected)
    assert lamina.from_dlpack(x[:0]).shape == (0, 6)


def test_dlpack_keeps_the_memory_for_as_long_as_it_is_used():
    gc.collect()
    before = cuda.memory_allocated()
    shared = lamina.from_dlpack(lamina.full((1024,), 3.0, device="cuda"))
    assert cuda.memory_allocated() == before + 4096 and shared.sum().item() == 3072
    del shared
    assert cuda.memory_allocated() == before


def test_a_recorded_op_does_not_see_a_later_write_through_dlpack():
    x = lamina.ones(8, device="cuda")
    shared = lamina.from_dlpack(x)

    @lamina.compile
    def double_and_clear():
        doubled = shared * 2
        x.zero_()
        return doubled

    assert (double_and_clear().tolist(), shared.tolist()) == ([2] * 8, [0] * 8)


def test_dlpack_copies_to_the_host_only_if_asked():
    x = on_cuda(5)
    assert_close(x, np.from_dlpack(x, device="cpu"))
    with pytest.raises((RuntimeError, BufferError), match="device"):
        np.from_dlpack(x)
    for options in ({"stream": 0}, {"dl_device": (2, 1)}, {"dl_device": (1, 0), "copy": False}):
        with pytest.raises(BufferError, match="stream"):
            x.__dlpack__(**options)
    with pytest.raises(BufferError, match="copy=False"):
        lamina.from_dlpack(x, device="cpu", copy=False)
