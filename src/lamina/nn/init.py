"""Ways to initialise a tensor in place. None is put on the tape, and each returns its tensor."""

from __future__ import annotations

import math

import numpy as np

from lamina.autodiff.grad_mode import no_grad
from lamina.core import dtypes
from lamina.core.tensor import Tensor
from lamina.ops.array import creation
from lamina.ops.elementwise.arithmetic import where
from lamina.ops.random.basic import rand, randn
from lamina.ops.random.generators import Generator

__all__ = [
    "calculate_gain",
    "constant",
    "constant_",
    "dirac",
    "dirac_",
    "eye",
    "eye_",
    "kaiming_normal",
    "kaiming_normal_",
    "kaiming_uniform",
    "kaiming_uniform_",
    "normal",
    "normal_",
    "ones_",
    "orthogonal",
    "orthogonal_",
    "sparse",
    "sparse_",
    "trunc_normal_",
    "uniform",
    "uniform_",
    "xavier_normal",
    "xavier_normal_",
    "xavier_uniform",
    "xavier_uniform_",
    "zeros_",
]

_GAINS = {"linear": 1.0, "sigmoid": 1.0, "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}
_GAINS |= {f"{kind}{rank}d": 1.0 for kind in ("conv", "conv_transpose") for rank in (1, 2, 3)}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on a weight's standard deviation that makes up for a nonlinearity. `param` is a leaky ReLU's slope."""
    if nonlinearity == "leaky_relu":
        slope = 0.01 if param is None else param
        if isinstance(slope, bool) or not isinstance(slope, int | float):
            raise ValueError(f"calculate_gain: the slope of leaky_relu must be a number, got {param!r}")
        return math.sqrt(2 / (1 + slope**2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"calculate_gain: {nonlinearity!r} is not one of leaky_relu, {', '.join(_GAINS)}")
    return _GAINS[nonlinearity]


@no_grad()
def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with `val`."""
    return tensor.fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with zeros."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with ones."""
    return constant_(tensor, 1)


@no_grad()
def eye_(tensor: Tensor) -> Tensor:
    """Fill a matrix with ones on the diagonal and zeros elsewhere."""
    if tensor.ndim != 2:
        raise ValueError(f"eye_: expected a matrix, got shape {tuple(tensor.shape)}")
    return tensor.copy_(creation.eye(*tensor.shape, dtype=tensor.dtype, device=tensor.device))


@no_grad()
def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Fill a convolution's weight so that it passes on as many of each group's channels as it can, unchanged."""
    if tensor.ndim not in (3, 4, 5) or len(tensor) % groups:
        raise ValueError(
            f"dirac_: expected 3 to 5 dimensions and {groups} groups of outputs, got {tuple(tensor.shape)}"
        )
    centre = tensor.zero_()[(..., *[size // 2 for size in tensor.shape[2:]])]
    for group in centre.chunk(groups):
        eye_(group)
    return tensor


@no_grad()
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Fill with values drawn evenly from [a, b)."""
    return tensor.uniform_(a, b, generator=generator)


@no_grad()
def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Fill with values from a normal distribution."""
    return tensor.normal_(mean, std, generator=generator)


def _propose(like: Tensor, low: float, high: float, generator: Generator | None) -> tuple[Tensor, Tensor]:
    """Candidates for a standard normal cut to [low, high], and which of them to accept."""
    dtype, device = dtypes.widened(like.dtype), like.device
    if math.erf(high / math.sqrt(2)) - math.erf(low / math.sqrt(2)) > 0.5:
        values = randn(like.shape, dtype=dtype, device=device, generator=generator)
        return values, (values >= low) & (values <= high)
    # Normal draws would seldom land in the interval. So draw evenly from the part of it where the density is above
    # exp(-20) of its peak, and accept in proportion to the density.
    peak = min(max(low, 0.0), high)
    reach = math.sqrt(peak**2 + 40)
    low, high = max(low, -reach), min(high, reach)
    position, chance = rand((2, *like.shape), dtype=dtype, device=device, generator=generator).unbind()
    values = low + position * (high - low)
    return values, chance < ((peak - values) * (peak + values) / 2).exp()


@no_grad()
def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Fill with values from a normal distribution that is cut to [a, b]. The bounds are not in units of `std`."""
    dtypes.require("trunc_normal_", tensor.dtype, (dtypes.FLOATING,))
    if not (a <= b and 0 < std < math.inf and math.isfinite(mean)):
        raise ValueError(f"trunc_normal_: expected a <= b and std > 0, got mean={mean}, std={std}, a={a}, b={b}")
    low, high = (a - mean) / std, (b - mean) / std
    if max(low, -high) > 1000:
        raise ValueError(f"trunc_normal_: [{a}, {b}] is over 1000 standard deviations from the mean {mean}")
    values, done = _propose(tensor, low, high, generator)
    while not (done.is_meta or done.all()):
        candidates, accepted = _propose(tensor, low, high, generator)
        values, done = where(done, values, candidates), done | accepted
    return tensor.copy_((mean + std * values).clamp(a, b))


def _fans(name: str, tensor: Tensor) -> dict[str, int]:
    """How many inputs each output sums, and the reverse, for a weight of shape (outputs, inputs, *kernel)."""
    if tensor.ndim < 2:
        raise ValueError(f"{name}: expected at least two dimensions, got shape {tuple(tensor.shape)}")
    outputs, inputs, *kernel = tensor.shape
    return {"fan_in": inputs * math.prod(kernel), "fan_out": outputs * math.prod(kernel)}


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, ...]:
    return tuple(_fans("fan in and fan out", tensor).values())


def _calculate_correct_fan(tensor: Tensor, mode: str, name: str = "fan") -> int:
    fans = _fans(name, tensor)
    if mode.lower() not in fans:
        raise ValueError(f"{name}: mode must be 'fan_in' or 'fan_out', got {mode!r}")
    return fans[mode.lower()]


def _xavier_std(name: str, tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / (sum(_fans(name, tensor).values()) or 1))


def _kaiming_std(name: str, tensor: Tensor, slope: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, slope) / math.sqrt(_calculate_correct_fan(tensor, mode, name) or 1)


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Fill evenly around zero, with a standard deviation of `gain * sqrt(2 / (fan_in + fan_out))`."""
    bound = math.sqrt(3) * _xavier_std("xavier_uniform_", tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Fill from a normal distribution with a standard deviation of `gain * sqrt(2 / (fan_in + fan_out))`."""
    return normal_(tensor, 0.0, _xavier_std("xavier_normal_", tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Fill evenly around zero, with a standard deviation of `calculate_gain(nonlinearity, a) / sqrt(fan)`."""
    bound = math.sqrt(3) * _kaiming_std("kaiming_uniform_", tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Fill from a normal distribution with a standard deviation of `calculate_gain(nonlinearity, a) / sqrt(fan)`."""
    return normal_(tensor, 0.0, _kaiming_std("kaiming_normal_", tensor, a, mode, nonlinearity), generator)


@no_grad()
def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Fill with `gain` times a random matrix whose rows, or columns if they are fewer, are orthonormal.

    Dimensions after the first count as one. The factorization is LAPACK's, on the host.
    """
    if tensor.is_meta:
        return tensor
    columns, rows = _fans("orthogonal_", tensor)["fan_in"], len(tensor)
    device = "cpu" if tensor.device.is_accelerator else tensor.device
    tall = randn(max(rows, columns), min(rows, columns), dtype=dtypes.float64, device=device, generator=generator)
    q, r = np.linalg.qr(tall.numpy(force=True))
    q *= np.copysign(1, r.diagonal()) * gain  # without these signs, some matrices would be likelier than others
    matrix = (q.T if rows < columns else q).reshape(tensor.shape)
    return tensor.copy_(creation.tensor(matrix, device=device))


@no_grad()
def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None) -> Tensor:
    """Fill a matrix from a normal distribution, and zero a random share `sparsity` of each column, rounded up."""
    if tensor.ndim != 2:
        raise ValueError(f"sparse_: expected a matrix, got shape {tuple(tensor.shape)}")
    ranks = rand(tensor.shape, device=tensor.device, generator=generator).argsort(0)
    return normal_(tensor, 0.0, std, generator).masked_fill_(ranks < math.ceil(sparsity * len(tensor)), 0)


# Their older names, and private ones that libraries use.
constant, dirac, eye, orthogonal, sparse = constant_, dirac_, eye_, orthogonal_, sparse_
uniform, xavier_uniform, kaiming_uniform = uniform_, xavier_uniform_, kaiming_uniform_
normal, xavier_normal, kaiming_normal = normal_, xavier_normal_, kaiming_normal_
_no_grad_uniform_, _no_grad_normal_, _no_grad_trunc_normal_ = uniform_, normal_, trunc_normal_
_no_grad_fill_, _no_grad_zero_ = constant_, zeros_
