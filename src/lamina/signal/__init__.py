"""Signal processing, as in `torch.signal`."""

from lamina.signal import windows

__all__ = ["windows"]
