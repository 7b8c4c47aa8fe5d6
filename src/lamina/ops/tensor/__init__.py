"""The tensor as a Python object: its methods, protocols, printing, pickling, subclasses, NumPy and DLPack."""
