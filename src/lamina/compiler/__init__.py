"""Capturing ops as graphs, and the passes that turn graphs into faster ones."""
