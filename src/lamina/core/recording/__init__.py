"""What eager code must know while `compile` or `trace` records it."""
