"""The base of `Tensor`. `functions.methods` attaches its methods at import; `methods.pyi` shows them to editors."""


class TensorMethods:
    __slots__ = ()
