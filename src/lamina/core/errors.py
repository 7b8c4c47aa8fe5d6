"""Errors. Each subclasses the built-in that PyTorch raises for the same mistake."""


class ShapeError(RuntimeError):
    """Shapes or strides do not fit an op."""


class DTypeError(RuntimeError):
    """An op does not take this dtype."""


class LackedDType(DTypeError, TypeError):
    """A device lacks this dtype. PyTorch raises TypeError for a tensor, and RuntimeError for an op."""


class DeviceError(RuntimeError):
    """A device is unknown, or cannot be used as asked."""


class UnfitDevice(DeviceError):
    """A GPU is there, and did not pass its check."""


class MixedDevices(DeviceError):
    """Operands are on different devices."""


class DimensionError(IndexError):
    """A dimension is out of range."""


class IndexOutOfRange(IndexError, RuntimeError):
    """An index held in a tensor is out of range. PyTorch raises either built-in, depending on the op."""


class DivisionByZero(RuntimeError, ZeroDivisionError):
    """An integer was divided by zero."""


class Overflow(RuntimeError, ValueError, OverflowError):
    """A number does not fit a dtype. PyTorch raises one built-in or another, depending on the dtype."""


class LinAlgError(RuntimeError):
    """A matrix is singular, indefinite or not finite, or an iteration on it did not converge."""


class OutOfMemoryError(RuntimeError):
    """A device could not allocate a buffer."""


class NoValues(NotImplementedError, TypeError):
    """Values are needed from the meta device. PyTorch raises either built-in, depending on the op."""


class AutogradError(RuntimeError):
    """A derivative cannot be computed as asked."""


# What an op raises when its operands do not fit it. Their tracebacks leave most of Lamina's frames out.
OPERAND_ERRORS = (ShapeError, DTypeError, DimensionError, MixedDevices)

# What an op can raise because of its operands' values, which is to say after it has been recorded.
VALUE_ERRORS = (IndexError, ZeroDivisionError, LinAlgError)
