"""`torch.version`."""

from lamina.compat.catalog import PYTORCH_VERSION
from lamina.io.pytorch.version import TorchVersion

__version__ = TorchVersion(PYTORCH_VERSION)
cuda = hip = rocm = xpu = git_version = None  # PyTorch is not there, so it was built with nothing
debug = False

__all__ = ["TorchVersion", "__version__", "cuda", "debug", "git_version", "hip", "rocm", "xpu"]
