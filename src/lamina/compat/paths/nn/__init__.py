"""What the alias adds under `torch.nn` and `torch._C._nn`."""
