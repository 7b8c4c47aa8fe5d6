"""`torch.__config__`."""

from lamina.compat.catalog import PYTORCH_VERSION
from lamina.devices.cpu.runtime.threads import get_num_threads
from lamina.version import __version__


def show() -> str:
    """Packages search this for the settings of PyTorch's build."""
    return f"Lamina {__version__}, following PyTorch {PYTORCH_VERSION}: USE_MKL=OFF, USE_MKLDNN=OFF, USE_OPENMP=OFF\n"


def parallel_info() -> str:
    return f"Lamina's own pool of {get_num_threads()} threads\n"


__all__ = ["parallel_info", "show"]
