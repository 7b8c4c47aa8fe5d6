"""Functions of each element: arithmetic, comparisons, and the functions of `math`."""
