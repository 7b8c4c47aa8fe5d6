"""What every floor may use, and what knows neither kernels nor tensors: a bounded cache, system calls and signals."""
