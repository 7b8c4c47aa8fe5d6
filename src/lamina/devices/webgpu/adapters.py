"""Finding an adapter, and what it allows."""

from __future__ import annotations

import os
import platform
import sys
from contextlib import suppress
from typing import Any

import wgpu
from wgpu.backends.wgpu_native.extras import set_instance_extras

from lamina.base.system import usable_memory
from lamina.core.errors import DeviceError
from lamina.devices.gpu.runtime.driver import Limits
from lamina.devices.webgpu.vulkan import card_bytes

_PREFERENCE = ("DiscreteGPU", "IntegratedGPU", "VirtualGPU", "Unknown", "CPU")
# Metal's 31 buffers include the uniform block and wgpu's own table of sizes.
_MOST_BUFFERS = 28
# Mesa's software driver silently ends a thread's loops after 65,535 iterations in all.
_LLVMPIPE_ITERATIONS = 60_000


def is_software(adapter: Any) -> bool:
    return adapter.info["adapter_type"] == "CPU"


def describe(adapter: Any) -> str:
    info = adapter.info
    return f"{info['device']} on {info['backend_type']}" + (", in software" if is_software(adapter) else "")


def identify(adapter: Any) -> str:
    """Among the facts are the card's numbers and the driver's release."""
    return f"{sorted(adapter.info.items())} on {platform.platform()} with wgpu {wgpu.__version__}"


def memory_bytes(adapter: Any) -> int:
    """What Lamina may fill: a card's own memory, but for the display's share; or else half of the host's."""
    info = adapter.info
    own = card_bytes(info["vendor_id"], info["device_id"]) if info["adapter_type"] == "DiscreteGPU" else None
    return own - own // 8 if own else usable_memory() // 2


def chosen_adapter() -> Any:
    """The one whose description contains `LAMINA_ADAPTER`, or else the most powerful."""
    if sys.platform == "linux" and "XDG_RUNTIME_DIR" not in os.environ:
        os.environ.setdefault("NODEVICE_SELECT", "1")  # or Mesa looks for a display, and prints errors
    with suppress(RuntimeError):  # the program has used wgpu already
        set_instance_extras(backends=["Primary"])
    adapters = [each for each in wgpu.gpu.enumerate_adapters_sync() if each.info["backend_type"] != "OpenGL"]
    if not adapters:
        raise DeviceError(
            "the webgpu device found no adapter. Install your GPU's driver for Vulkan, Metal or DirectX 12; "
            "on Debian and Ubuntu, mesa-vulkan-drivers has those for AMD and Intel, and one that needs no GPU"
        )
    wanted = os.environ.get("LAMINA_ADAPTER", "").strip()
    if not (matching := [each for each in adapters if wanted.lower() in describe(each).lower()]):
        raise DeviceError(f"LAMINA_ADAPTER={wanted} matches none of: {'; '.join(map(describe, adapters))}")
    ranks = {kind: rank for rank, kind in enumerate(_PREFERENCE)}
    return min(matching, key=lambda each: ranks.get(each.info["adapter_type"], ranks["Unknown"]))


def limits_of(adapter: Any) -> Limits:
    given = adapter.limits
    # A shader counts bytes in 32 bits, and a binding starts a little before its tensor.
    binding = min(given["max-storage-buffer-binding-size"], 1 << 31)
    limits = Limits(
        buffers=min(given["max-storage-buffers-per-shader-stage"], _MOST_BUFFERS),
        reach=binding - given["min-storage-buffer-offset-alignment"] - 4,
        allocation=min(given["max-buffer-size"], 1 << 36),
        idle_bytes=1 << 31,
    )
    return limits._replace(iterations=_LLVMPIPE_ITERATIONS) if "llvmpipe" in adapter.info["device"] else limits
