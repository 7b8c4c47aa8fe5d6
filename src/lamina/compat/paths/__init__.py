"""Modules that exist only under the alias. `compat/modules.py` says which of PyTorch's paths each one supplies."""
