"""Attention on the CPU: flash attention with its backward, and attention over a KV cache."""
