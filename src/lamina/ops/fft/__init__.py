"""Fourier transforms, of whole signals and of their frames, and the windows and frequencies that go with them."""
