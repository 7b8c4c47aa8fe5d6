"""What the CPU and the GPUs share: elementwise bodies, reductions' accumulators, copies and memory planning."""
