"""Fused elementwise ops and reductions on a GPU."""
