"""Matrix products and convolutions on a GPU, of floats and of quantized weights."""
