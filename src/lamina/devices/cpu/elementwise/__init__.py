"""Fused elementwise ops, reductions and copies on the CPU."""
