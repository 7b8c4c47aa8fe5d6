"""Generating text: the decode loop, the KV cache, sampling, streaming and chat."""
