"""The back ends. Importing this package registers them."""

from lamina.core.device import backends
from lamina.devices.cpu import CpuBackend
from lamina.devices.meta import MetaBackend
from lamina.devices.reference import ReferenceBackend

backends["cpu"] = CpuBackend()
backends["reference"] = ReferenceBackend()
backends["meta"] = MetaBackend()
