"""Running kernels on the CPU: the table of launches, the launcher and the thread pool."""
