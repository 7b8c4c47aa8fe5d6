"""`torch.fx.experimental.symbolic_shapes`. Sizes are always plain numbers, so no question is left open."""

guard_bool = guard_or_false = guard_or_true = guard_size_oblivious = statically_known_true = bool
guard_int = int

__all__ = [
    "guard_bool",
    "guard_int",
    "guard_or_false",
    "guard_or_true",
    "guard_size_oblivious",
    "statically_known_true",
]
