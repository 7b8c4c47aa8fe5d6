"""Whole models, and generating from them."""
