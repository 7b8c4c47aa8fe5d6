"""Making, viewing, joining, indexing and sorting tensors."""
