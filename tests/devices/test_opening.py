"""Finding a GPU, with none at hand."""

import subprocess
import sys

import pytest

import lamina
from lamina.core import device as devices


def test_nothing_of_a_gpu_is_imported_until_one_is_used():
    code = "import sys, lamina; lamina.ones(2, device='reference'); lamina.device('webgpu'); print(*sys.modules)"
    names = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert [name for name in names if "gpu" in name or "wgsl" in name] == []


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.delitem(devices.backends, "webgpu", raising=False)
    monkeypatch.setattr("lamina.devices.webgpu.find_spec", lambda name: None)
    with pytest.raises(RuntimeError, match=r'pip install ".\[webgpu\]"'):
        lamina.ones(2).to("webgpu")


def test_a_missing_driver_is_named(monkeypatch):
    pytest.importorskip("wgpu")
    monkeypatch.delitem(devices.backends, "webgpu", raising=False)
    monkeypatch.setattr("lamina.devices.webgpu.adapters.wgpu.gpu.enumerate_adapters_sync", list)
    with pytest.raises(RuntimeError, match=r"found no adapter.*mesa-vulkan-drivers"):
        lamina.ones(2, device="webgpu")


def test_on_a_mac_mps_selects_webgpu(monkeypatch):
    monkeypatch.setitem(devices.aliases, "mps", "webgpu")
    monkeypatch.setitem(devices.backends, "webgpu", devices.backends["meta"])
    assert devices.resolve("mps:0") is lamina.device("webgpu")
