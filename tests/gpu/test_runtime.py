"""Memory, copies between devices, errors and limits."""

import copy
import gc
import io
import pickle
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import test_custom
from support import array, assert_close, draw

import lamina
from lamina.core.dispatch import forget_plans
from lamina.core.errors import DeviceError, OutOfMemoryError
from lamina.core.memory.storage import PendingStorage


def floats(*shape, device):
    return draw(*shape, dtype=lamina.float32, device=device)


@pytest.fixture
def backend(device):
    return lamina.device(device).backend


@pytest.fixture
def limit(backend, monkeypatch):
    """Makes the device a smaller one."""
    yield lambda **limits: monkeypatch.setattr(backend.driver, "limits", backend.driver.limits._replace(**limits))
    forget_plans()


def test_a_round_trip_keeps_values_and_memory_order(device):
    x = floats(5, 6, 7, device="cpu").permute(2, 0, 1)
    for each in (x, x[1:, ::2], x[0, 0, 0], x[:0], x > 0, x.bfloat16()[3:], x.to(lamina.int8)[1, 1, 1:]):
        back = each.to(device).cpu()
        assert lamina.equal(back, each) and (back.stride() == each.clone().stride() or not each.numel())
    assert x.to(device).to(lamina.int8)[3, 2, 1].item() == x.to(lamina.int8)[3, 2, 1].item()
    assert lamina.equal(x.double().to(device, lamina.float32).to("cpu", lamina.float64), x.double())


def test_gradients_cross_devices(device):
    x = lamina.tensor([1.0, 2.0], requires_grad=True)
    (x.to(device) ** 2).cpu().sum().backward()
    assert x.grad.tolist() == [2, 4]


def test_a_copy_that_does_not_block_has_the_values_of_its_time(device):
    x = lamina.ones(3, device=device)
    fetched = x.to("cpu", non_blocking=True)
    x += 1
    assert type(fetched._storage) is PendingStorage
    assert (fetched * 3).tolist() == [3, 3, 3]


def test_a_write_from_the_host_waits_for_earlier_readers(device):
    results = [lamina.tensor([float(n)], device=device) + 1 for n in range(5)]  # each reuses the last one's buffer
    assert [x.item() for x in results] == [1, 2, 3, 4, 5]


def test_copies_pickles_and_files_keep_the_device_and_the_sharing(device):
    x = floats(4, 3, device=device)
    lamina.save([x, x[1]], file := io.BytesIO())
    file.seek(0)
    for whole, row in (copy.deepcopy([x, x[1]]), pickle.loads(pickle.dumps([x, x[1]])), lamina.load(file)):
        assert whole.device == x.device and lamina.equal(whole, x)
        row.zero_()
        assert not whole[1].any() and x[1].all()


def test_printing_names_the_device(device):
    assert repr(lamina.arange(2, device=device)) == f"tensor([0, 1], device='{device}')"


def test_random_numbers_are_the_cpus(device):
    def draws(device):
        lamina.manual_seed(7)
        weights, on = lamina.arange(1.0, 9, device=device), {"device": device}
        plain = lamina.rand(99, **on), lamina.randn(99, **on), lamina.randint(1 << 40, (99,), **on)
        return *plain, lamina.randperm(99, **on), lamina.bernoulli(weights / 9), lamina.multinomial(weights, 4)

    for ours, expected in zip(draws(device), draws("cpu")):
        assert_close(ours, expected)


def test_mixed_devices_are_named(device):
    with pytest.raises(RuntimeError, match=f"add: expected tensors on one device, got cpu and {device}"):
        lamina.ones(2, device=device) + lamina.ones(2)
    with pytest.raises(TypeError, match=r"tensor\.cpu\(\)"):
        lamina.ones(2, device=device).numpy()
    with pytest.raises(DeviceError, match="index is 0"):
        lamina.ones(2, device=f"{device}:1")


def test_what_the_device_lacks_is_named(device):
    x = lamina.eye(2, device=device)
    with pytest.raises(NotImplementedError, match=f"lacks a kernel for .* on the {device} device"):
        lamina.linalg.cholesky(x)
    wide = lamina.ones(2, dtype=lamina.float64)
    attempts = x.double, lambda: wide.to(device), lambda: lamina.tensor(np.ones(2), device=device)
    for attempt in () if x.device.has(lamina.float64) else (*attempts, lamina.compile(lambda: x.double().float())):
        with pytest.raises(TypeError, match=f"the {device} device lacks float64"):
            attempt()


@pytest.mark.parametrize("wrap", [lambda f: f, lamina.compile], ids=["eager", "compiled"])
def test_a_bad_index_raises_by_the_next_read(device, wrap):
    x, index = lamina.zeros(3, device=device), lamina.tensor([1, 1 << 33], device=device)
    wrap(lambda: x[index] + 1)().sum()
    with pytest.raises(IndexError, match="index 8589934592 is out of range for dimension 0 with size 3"):
        x.tolist()
    wrap(lambda: x.index_put_((index,), lamina.ones(2, device=device)))()
    with pytest.raises(IndexError):
        x.device.synchronize()
    assert x.tolist() == [0, 0, 0]
    with pytest.raises(ZeroDivisionError):
        wrap(lambda: index // (index - 1))().tolist()


def test_running_out_of_memory_leaves_the_device_usable(device):
    for make in (lamina.empty, lamina.zeros):
        with pytest.raises(OutOfMemoryError, match="4,398,046,511,104 bytes"):
            make(1 << 40, device=device)
    assert lamina.ones(3, device=device).sum().item() == 3


def test_idle_buffers_are_reused_and_given_back_when_memory_is_short(device, backend, monkeypatch):
    address = lamina.empty(5000, device=device).data_ptr()
    assert lamina.empty(4990, device=device).data_ptr() == address
    allocate = backend.driver.allocate

    def scarce(nbytes):
        if backend.memory.statistics().idle_bytes:
            raise OutOfMemoryError("full")
        return allocate(nbytes)

    # The collector may give a buffer back while the pool waits for the device.
    garbage, synchronize = [lamina.empty(70, device=device)], backend.driver.synchronize
    monkeypatch.setattr(backend.driver, "synchronize", lambda: (synchronize(), garbage.clear()))
    monkeypatch.setattr(backend.driver, "allocate", scarce)
    assert lamina.ones(1_234_567, device=device).sum().item() == 1_234_567


def test_idle_buffers_go_before_the_card_is_full_although_its_driver_would_not_refuse(device, backend, monkeypatch):
    backend.empty_cache()
    spare, least = backend.driver.spare_bytes, []
    taken = spare() - (10 << 20)
    monkeypatch.setattr(backend.driver, "spare_bytes", lambda: spare() - taken)
    for megabytes in (1, 2, 3, 4, 5, 6, 7):
        lamina.empty(megabytes << 20, dtype=lamina.uint8, device=device)
        least.append(backend.driver.spare_bytes())
    assert least[:4] == [9 << 20, 7 << 20, 4 << 20, 0] and min(least) >= 0


def test_vulkan_tells_the_size_of_a_card(device):
    if device != "webgpu" or "Vulkan" not in lamina.device(device).backend.description:
        pytest.skip("only WebGPU runs on Vulkan")
    from lamina.devices.webgpu import adapters, vulkan

    adapter = adapters.chosen_adapter()
    assert 1 << 28 <= vulkan.card_bytes(adapter.info["vendor_id"], adapter.info["device_id"]) <= 1 << 42
    assert vulkan.card_bytes(0, 0) is None


def test_a_buffer_from_a_collected_cycle_can_be_used_again(device):
    cycle = [lamina.empty(7777, device=device)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    again, _ = lamina.ones(7777, device=device), lamina.empty(777_777, device=device)
    assert again.sum().item() == 7777


def test_more_groups_than_one_dimension_holds(device):
    x = lamina.arange(9_000_001, dtype=lamina.int32, device=device)
    assert x[-300:].tolist() == list(range(8_999_701, 9_000_001))


def test_small_limits(device, backend, limit, monkeypatch):
    """Eight buffers are all that WebGPU promises. A part of a large buffer is bound alone, and arenas are split."""
    limit(buffers=8, reach=4096, allocation=8192)
    monkeypatch.setattr(backend, "fusion_limit", type(backend)(backend.driver).fusion_limit)
    x = floats(20, 100, device=device)

    def mix(rows):
        parts = [(a * b).cumsum(0) for a, b in zip(rows[:12], rows[8:])]
        return sum(lamina.where(a > b, b, a * c) for a, b, c in zip(parts, parts[1:], parts[2:]))

    assert_close(lamina.compile(mix)(x), mix(x.cpu()))
    with pytest.raises(OutOfMemoryError, match="8,000 bytes of one tensor"):
        x.tanh()


def test_a_compiled_step_is_one_submission(device, backend):
    if device != "webgpu":
        pytest.skip("only WebGPU has command buffers")
    x = floats(9, 9, device=device)

    @lamina.compile
    def step(x):
        for _ in range(100):
            x = (x @ x).tanh()
        return x

    x.device.synchronize()
    before = backend.driver.submissions
    step(x).sum().item()
    assert backend.driver.submissions == before + 2  # the step, and the sum


@pytest.mark.parametrize("tiling", range(5))
def test_every_tile_is_right_and_takes_an_epilogue(device, tiling, monkeypatch):
    monkeypatch.setattr("lamina.compiler.tuning._winner", lambda *_: tiling)
    a, b, bias = (floats(*shape, device=device) for shape in ((131, 19), (19, 140 + tiling), (140 + tiling,)))

    def layer(a, b, bias):
        return (a @ b + bias).relu()

    with lamina.profile() as profile:
        result = lamina.compile(layer, mode="max-autotune")(a, b, bias)
    assert_close(result, layer(*map(lamina.Tensor.cpu, (a, b, bias))))
    assert "tiled: contract + {add" in str(profile)


def test_tiles_are_chosen_by_measuring(device):
    a = floats(40, 33, device=device)
    assert_close(lamina.compile(lambda a: a @ a.T, mode="max-autotune", verify=True)(a), array(a) @ array(a).T)


def test_custom_kernels(device):
    x = floats(5, 37, device=device)
    assert_close(test_custom.cube(x), array(x) ** 3)
    assert_close(test_custom.running(x.T, 0.5), np.cumsum(array(x).T * 0.5, 1))
    total, count = test_custom.squares(x)
    assert_close(total, (array(x) ** 2).sum(1))
    assert count.tolist() == [37] * 5

    @lamina.custom.kernel(results=lambda x: x, items=lambda x: x.shape[0])
    def shifted(k, i, x, y):
        y[i] = x[i + 1]

    with pytest.raises(IndexError, match=r"shifted: .* array 0, of shape \(37,\)"):
        shifted(x[0]).tolist()


def test_the_manuals_example_runs(device):
    page = (Path(__file__).parents[2] / "docs" / "devices.md").read_text(encoding="utf-8")
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0].replace("webgpu", device), {})


def test_ops_that_widen_inside_use_what_the_device_has(device):
    def calls(**on):
        return lamina.logspace(0, 2, 5, **on), lamina.histc(lamina.arange(9.0, **on), 3), lamina.linspace(0, 1, 7, **on)

    for ours, expected in zip(calls(device=device), calls(device="reference")):
        assert_close(ours, expected)


def test_layers_can_be_made_and_initialized_on_the_default_device(device):
    with lamina.device(device):
        weight = lamina.nn.init.orthogonal_(lamina.nn.Linear(3, 3).weight)
    assert weight.device.type == device
    assert_close(weight @ weight.T, np.eye(3))


def test_the_facades_tell_the_truth(device, backend):
    assert lamina.accelerator.is_available() or backend.is_software
    assert lamina.accelerator.current_accelerator() != lamina.device(device) or not backend.is_software
    assert lamina.mps.is_available() == lamina.backends.mps.is_available() == (sys.platform == "darwin")
