"""Convolutions on the CPU: as products, in bands for narrow groups, and the transforms of Winograd's algorithm."""
