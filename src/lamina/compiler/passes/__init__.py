"""The passes, each a small function from a graph to a graph. `compiler.pipeline` runs them in order."""
