"""Computations as data: graphs of primitives, their symbolic sizes, and their layout in memory as a schedule."""
