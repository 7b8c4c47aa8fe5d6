"""The tape, which is PyTorch's autograd graph: recording ops as nodes, and walking them in `backward()`."""
