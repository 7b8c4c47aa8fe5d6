"""The back ends. Importing this package registers them."""

from lamina.core.device import Accelerator, backends, openers
from lamina.devices.cpu import CpuBackend
from lamina.devices.meta import MetaBackend
from lamina.devices.reference import ReferenceBackend


def _open_cuda() -> Accelerator:
    from lamina.devices.cuda import open_backend

    return open_backend()


def _open_webgpu() -> Accelerator:
    from lamina.devices.webgpu import open_backend

    return open_backend()


backends["cpu"] = CpuBackend()
backends["reference"] = ReferenceBackend()
backends["meta"] = MetaBackend()
openers["cuda"] = _open_cuda
openers["webgpu"] = _open_webgpu
