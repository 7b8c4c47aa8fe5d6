"""What the alias adds under `torch.optim`."""
