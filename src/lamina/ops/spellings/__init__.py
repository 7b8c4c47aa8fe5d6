"""PyTorch's other names and older signatures for ops that are defined elsewhere."""
