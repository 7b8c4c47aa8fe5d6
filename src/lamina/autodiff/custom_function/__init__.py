"""`autograd.Function`: ops whose derivatives the user writes."""
