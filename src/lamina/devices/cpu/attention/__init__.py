"""Attention on the CPU: `flash` for blocks of queries, with its backward, and `rows` for a few or over a cache."""
