"""What the alias adds under `torch.utils`."""
