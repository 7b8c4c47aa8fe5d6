"""Running kernels on any GPU: the driver's interface, memory, kernel arguments and the queue of launches."""
