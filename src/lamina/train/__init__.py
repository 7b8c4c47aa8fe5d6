"""Training loops, and the data that they read."""
