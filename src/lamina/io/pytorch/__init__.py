"""PyTorch's file formats, which `lamina.save` writes and `lamina.load` reads."""
