"""Special functions. The common ones are generated and fuse like any other elementwise op; the rare ones call SciPy."""
