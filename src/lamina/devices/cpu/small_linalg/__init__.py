"""Linear algebra on large batches of small matrices, with one matrix in each lane of a vector.

Sizes are read at run time, so a kernel serves them all. A lane's result never depends on its neighbours.
"""
