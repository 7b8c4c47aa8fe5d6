"""Attention on a GPU: flash attention with its backward, and attention over a KV cache."""
