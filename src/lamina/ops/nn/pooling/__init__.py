"""Pooling over windows, and unpooling."""
