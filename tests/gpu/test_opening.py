"""The check that a device makes of itself."""

import pytest

import lamina
from lamina.core import device as devices
from lamina.core.errors import DeviceError
from lamina.devices.gpu.products import tiles
from lamina.devices.gpu.runtime import self_check
from lamina.devices.gpu.runtime.arguments import Check
from lamina.kernel import object_cache


@pytest.fixture
def reopen(device, monkeypatch):
    """Closes the device, to be opened again on its next use. Its driver is then one that has no verdict."""
    backend, stored = lamina.device(device).backend, {}
    monkeypatch.setitem(devices.openers, device, lambda: backend)
    monkeypatch.setattr(backend.driver, "identity", "another driver")
    monkeypatch.setattr(self_check, "object_cache", type("Cache", (), {}))
    for name, function in {"key": object_cache.key, "read": stored.get, "write": stored.__setitem__}.items():
        setattr(self_check.object_cache, name, function)

    def close():
        devices.backends.pop(device, None)
        devices.is_available.cache_clear()

    yield close
    close()
    devices.backends[device] = backend
    lamina.caches.clear()


@pytest.fixture
def runs(monkeypatch):
    """The devices on which a check ran, which has only its first case."""
    seen, first = [], self_check.CASES[0]
    monkeypatch.setattr(self_check, "CASES", [lambda new: seen.append(new.floats(1).device.type) or first(new)])
    return seen


def test_the_verdict_is_kept_for_each_driver(device, reopen, runs):
    for _ in range(2):
        reopen()
        assert devices.is_available(device) and runs == [device, "cpu"]
    lamina.device(device).backend.driver.identity = "a newer driver"
    reopen()
    assert devices.is_available(device) and runs == [device, "cpu"] * 2


def test_a_device_that_computes_wrongly_is_not_available(device, reopen, monkeypatch):
    accumulate = tiles.Tiler.accumulate

    def without_the_last_term(self, sums, a, b, start, stop):
        return accumulate(self, sums, a, b, start, stop - 1)

    lamina.caches.clear()
    monkeypatch.setattr(tiles.Tiler, "accumulate", without_the_last_term)
    monkeypatch.setattr(Check, "has_failed", lambda self: self.status.pointer[0] < 0)
    reopen()
    with pytest.warns(RuntimeWarning, match="disagrees with cpu in: products, convolution, attention, bad indices"):
        assert not devices.is_available(device)
    monkeypatch.setattr(self_check, "CASES", [])
    with pytest.raises(DeviceError, match="disagrees with cpu"):
        lamina.ones(2, device=device)


def test_a_check_that_cannot_finish_leaves_no_verdict(device, reopen, monkeypatch):
    cases = self_check.CASES[:1]
    monkeypatch.setattr(self_check, "CASES", [lambda new: [lamina.empty(1 << 40, device=device)]])
    reopen()
    with pytest.raises(DeviceError, match=r"failed in its first check: .*4,398,046,511,104 bytes"):
        lamina.ones(2, device=device)
    monkeypatch.setattr(self_check, "CASES", cases)
    assert lamina.ones(2, device=device).tolist() == [1, 1]


def test_the_check_is_hidden_from_whatever_is_running(device, reopen):
    @lamina.compile(fullgraph=True)
    def double(x):
        with lamina.autocast("cpu"), lamina.device("meta"):
            assert devices.is_available(device)
        return x * 2

    reopen()
    state = lamina.get_rng_state()
    assert lamina.vmap(double)(lamina.ones(2, 1)).tolist() == [[2], [2]]
    assert lamina.equal(lamina.get_rng_state(), state)
