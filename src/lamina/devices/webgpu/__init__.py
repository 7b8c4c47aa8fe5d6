"""The `webgpu` device: the shared GPU schedules, printed as WGSL and run by `wgpu` on Vulkan, Metal or DirectX 12."""

from __future__ import annotations

from importlib.util import find_spec

from lamina.base.extras import how_to_install
from lamina.core.errors import DeviceError
from lamina.devices.gpu import GpuBackend


def open_backend() -> GpuBackend:
    if find_spec("wgpu") is None:
        raise DeviceError(f"the webgpu device needs the wgpu package, which comes with {how_to_install('webgpu')}")
    from lamina.devices.webgpu.adapters import chosen_adapter
    from lamina.devices.webgpu.driver import WebGpuDriver

    return GpuBackend(WebGpuDriver(chosen_adapter()))
