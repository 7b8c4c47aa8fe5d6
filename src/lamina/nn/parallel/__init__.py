"""Modules that spread a batch over devices or processes."""

from lamina.nn.parallel.data_parallel import DataParallel, data_parallel
from lamina.nn.parallel.distributed import DistributedDataParallel

__all__ = ["DataParallel", "DistributedDataParallel", "data_parallel"]
