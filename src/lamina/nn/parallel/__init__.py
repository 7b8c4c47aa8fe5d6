"""Modules that spread a batch over devices."""

from lamina.nn.parallel.data_parallel import DataParallel, data_parallel

__all__ = ["DataParallel", "data_parallel"]
