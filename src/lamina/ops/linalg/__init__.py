"""Matrix products, distances and linear algebra. `lamina.linalg` is the public namespace of the last."""
