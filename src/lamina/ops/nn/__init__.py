"""The functions of neural networks. `lamina.nn.functional` is their public namespace."""
