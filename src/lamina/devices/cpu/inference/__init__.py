"""Kernels for weights and caches that lie in panels: see `core/block_formats.py`.

`floats` and `integers` are the register tiles, `matmul` and `recall` the kernels around them.
"""
