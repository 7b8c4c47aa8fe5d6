"""Derivatives: forward mode from each op's rule, reverse mode by transposing that, and the tape."""
