"""Attention on the CPU, each way: `flash` for blocks of queries, and `rows` for a few or over a cache."""
