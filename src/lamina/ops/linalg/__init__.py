"""Linear algebra and distances. `lamina.linalg` is the public namespace of the former."""
