"""The bytes behind tensors: storages, the memory pool, and memory that is shared with NumPy and others."""
