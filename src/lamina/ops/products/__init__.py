"""Matrix products: `matmul`, `linear`, `addmm` and their kin, and products with quantized weights."""
