"""Each primitive's derivative (JVP and transpose) and batching rule, in a file named as in `core/primitives`."""
