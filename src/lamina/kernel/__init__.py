"""The kernel language: Python functions that build machine code. It knows no tensors."""
