"""The base of `Tensor`. `ops/tensor/methods.py` attaches its methods; `methods.pyi` shows them to editors."""


class TensorMethods:
    __slots__ = ()
