"""The size of a card's memory, which Vulkan tells and WebGPU does not. The layouts are `vulkan_core.h`'s."""

from __future__ import annotations

import ctypes
import struct
import sys
from ctypes import byref, c_uint32, c_void_p

_INSTANCE_CREATE_INFO, _DEVICE_LOCAL = 1, 1
_MOST_DEVICES, _PROPERTIES_BYTES = 64, 1024


def card_bytes(vendor_id: int, device_id: int) -> int | None:
    """The largest heap on a card, or None if Vulkan does not know the card."""
    try:
        vulkan = ctypes.CDLL("vulkan-1" if sys.platform == "win32" else "libvulkan.so.1")
    except OSError:
        return None
    instance, devices, count = c_void_p(), (c_void_p * _MOST_DEVICES)(), c_uint32(_MOST_DEVICES)
    if vulkan.vkCreateInstance((ctypes.c_uint64 * 8)(_INSTANCE_CREATE_INFO), None, byref(instance)):
        return None
    try:
        vulkan.vkEnumeratePhysicalDevices(instance, byref(count), devices)
        properties = (ctypes.c_uint64 * (_PROPERTIES_BYTES // 8))()
        for device in map(c_void_p, filter(None, devices)):
            vulkan.vkGetPhysicalDeviceProperties(device, properties)
            if struct.unpack_from("<8xII", properties) == (vendor_id, device_id):
                vulkan.vkGetPhysicalDeviceMemoryProperties(device, properties)
                (heaps,) = struct.unpack_from("<I", properties, 260)
                found = [struct.unpack_from("<QI", properties, 264 + 16 * heap) for heap in range(heaps)]
                return max([size for size, flags in found if flags & _DEVICE_LOCAL], default=None)
        return None
    finally:
        vulkan.vkDestroyInstance(instance, None)
