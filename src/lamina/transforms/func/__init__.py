"""The transforms of `lamina.func`: `vmap`, `grad`, `jvp`, `vjp` and Jacobians; and `gradcheck`."""
