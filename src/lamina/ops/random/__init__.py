"""Random tensors, and the generators that seed them."""
