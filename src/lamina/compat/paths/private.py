"""Names that packages take from deep in PyTorch. Each appears in whichever of its modules has a name so spelt."""
