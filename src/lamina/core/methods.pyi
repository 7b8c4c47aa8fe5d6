# Written by tools/generate_stub.py. Change the functions, and run it again.

import builtins
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self, SupportsIndex

from lamina.core.device import device as Device
from lamina.core.dtypes import dtype as DType
from lamina.core.memory.numpy_views import Array
from lamina.core.memory_formats import layout as Layout
from lamina.core.memory_formats import memory_format as MemoryFormat
from lamina.core.tensor import Operand, Tensor

class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor

class MantissaAndExponent(NamedTuple):
    mantissa: Tensor
    exponent: Tensor

class MinAndMax(NamedTuple):
    min: Tensor
    max: Tensor

class Histogram(NamedTuple):
    hist: Tensor
    bin_edges: Tensor

class QR(NamedTuple):
    Q: Tensor
    R: Tensor

class USV(NamedTuple):
    U: Tensor
    S: Tensor
    V: Tensor

class Reflectors(NamedTuple):
    a: Tensor
    tau: Tensor

class SignAndLog(NamedTuple):
    sign: Tensor
    logabsdet: Tensor

class TriangularSolution(NamedTuple):
    solution: Tensor
    cloned_coefficient: Tensor

class TensorMethods:
    """The methods, properties and operators of `Tensor`."""

    __slots__ = ()
    @property
    def H(self) -> Tensor:
        """The conjugate transpose of a matrix."""
    @property
    def T(self) -> Tensor:
        """The dimensions in reverse order."""
    def abs(self, *, out: Tensor | None = None) -> Tensor:
        """The magnitude."""
    def abs_(self) -> Tensor:
        """`abs`, in place, so not of complex numbers."""
    def absolute(self, *, out: Tensor | None = None) -> Tensor:
        """The magnitude."""
    def absolute_(self) -> Tensor:
        """`abs`, in place, so not of complex numbers."""
    def acos(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse cosine."""
    def acos_(self) -> Tensor:
        """`acos`, in place."""
    def acosh(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse hyperbolic cosine."""
    def acosh_(self) -> Tensor:
        """`acosh`, in place."""
    def add(self, other: Operand, *older: Tensor, alpha: Operand = 1, out: Tensor | None = None) -> Tensor:
        """`input + alpha * other`. Older programs write `add(input, alpha, other)`."""
    def add_(self, other: Operand, *older: Tensor, alpha: Operand = 1) -> Tensor:
        """`add`, in place."""
    def addbmm(self, batch1: Tensor, batch2: Tensor, *, beta: Operand = 1, alpha: Operand = 1) -> Tensor:
        """`beta * input + alpha * (batch1 @ batch2).sum(0)`"""
    def addbmm_(self, batch1: Tensor, batch2: Tensor, *, beta: Operand = 1, alpha: Operand = 1) -> Tensor:
        """`addbmm`, in place."""
    def addcdiv(
        self, tensor1: Tensor, tensor2: Tensor, *older: Tensor, value: Operand = 1, out: Tensor | None = None
    ) -> Tensor:
        """`input + value * tensor1 / tensor2`. Older programs write `addcdiv(input, value, tensor1, tensor2)`."""
    def addcdiv_(self, tensor1: Tensor, tensor2: Tensor, *older: Tensor, value: Operand = 1) -> Tensor:
        """`addcdiv`, in place."""
    def addcmul(
        self, tensor1: Tensor, tensor2: Tensor, *older: Tensor, value: Operand = 1, out: Tensor | None = None
    ) -> Tensor:
        """`input + value * tensor1 * tensor2`. Older programs write `addcmul(input, value, tensor1, tensor2)`."""
    def addcmul_(self, tensor1: Tensor, tensor2: Tensor, *older: Tensor, value: Operand = 1) -> Tensor:
        """`addcmul`, in place."""
    def addmm(
        self, mat1: Tensor, mat2: Tensor, *, out_dtype: DType | None = None, beta: Operand = 1, alpha: Operand = 1
    ) -> Tensor:
        """`beta * input + alpha * (mat1 @ mat2)`"""
    def addmm_(
        self, mat1: Tensor, mat2: Tensor, *, out_dtype: DType | None = None, beta: Operand = 1, alpha: Operand = 1
    ) -> Tensor:
        """`addmm`, in place."""
    def addmv(self, mat: Tensor, vec: Tensor, *, beta: Operand = 1, alpha: Operand = 1) -> Tensor:
        """`beta * input + alpha * (mat @ vec)`"""
    def addmv_(self, mat: Tensor, vec: Tensor, *, beta: Operand = 1, alpha: Operand = 1) -> Tensor:
        """`addmv`, in place."""
    def addr(self, vec1: Tensor, vec2: Tensor, *, beta: Operand = 1, alpha: Operand = 1) -> Tensor:
        """`beta * input + alpha * outer(vec1, vec2)`"""
    def addr_(self, vec1: Tensor, vec2: Tensor, *, beta: Operand = 1, alpha: Operand = 1) -> Tensor:
        """`addr`, in place."""
    def adjoint(self) -> Tensor:
        """The conjugate, with the last two dimensions exchanged."""
    def all(self, dim: builtins.int | Sequence[builtins.int] | None = None, keepdim: builtins.bool = False) -> Tensor:
        """Whether every element is other than zero."""
    def allclose(
        self,
        other: Tensor,
        rtol: builtins.float = 1e-05,
        atol: builtins.float = 1e-08,
        equal_nan: builtins.bool = False,
    ) -> builtins.bool:
        """Whether `isclose` holds everywhere."""
    def amax(self, dim: builtins.int | Sequence[builtins.int] | None = (), keepdim: builtins.bool = False) -> Tensor:
        """The largest element, or NaN if there is one."""
    def amin(self, dim: builtins.int | Sequence[builtins.int] | None = (), keepdim: builtins.bool = False) -> Tensor:
        """The smallest element, or NaN if there is one."""
    def aminmax(self, *, dim: builtins.int | None = None, keepdim: builtins.bool = False) -> MinAndMax:
        """The smallest and the largest element."""
    def angle(self) -> Tensor:
        """The angle in the complex plane, from -π to π. That of a negative real number is π."""
    def any(self, dim: builtins.int | Sequence[builtins.int] | None = None, keepdim: builtins.bool = False) -> Tensor:
        """Whether some element is other than zero."""
    def apply_(self, callable: Callable[..., Any]) -> Tensor:
        """Overwrite each element with `callable(element)`."""
    def arccos(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse cosine."""
    def arccos_(self) -> Tensor:
        """`acos`, in place."""
    def arccosh(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse hyperbolic cosine."""
    def arccosh_(self) -> Tensor:
        """`acosh`, in place."""
    def arcsin(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse sine."""
    def arcsin_(self) -> Tensor:
        """`asin`, in place."""
    def arcsinh(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse hyperbolic sine."""
    def arcsinh_(self) -> Tensor:
        """`asinh`, in place."""
    def arctan(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse tangent."""
    def arctan2(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """The angle of the point (other, input)."""
    def arctan2_(self, other: Operand) -> Tensor:
        """`atan2`, in place."""
    def arctan_(self) -> Tensor:
        """`atan`, in place."""
    def arctanh(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse hyperbolic tangent."""
    def arctanh_(self) -> Tensor:
        """`atanh`, in place."""
    def argmax(self, dim: builtins.int | None = None, keepdim: builtins.bool = False) -> Tensor:
        """The index of the first largest element, or of the first NaN."""
    def argmin(self, dim: builtins.int | None = None, keepdim: builtins.bool = False) -> Tensor:
        """The index of the first smallest element, or of the first NaN."""
    def argsort(
        self, dim: builtins.int = -1, descending: builtins.bool = False, stable: builtins.bool = False
    ) -> Tensor:
        """The indices that sort along `dim`. Equal elements always keep their order, and NaN is the largest."""
    def argwhere(self) -> Tensor:
        """A row of indices for each element other than zero."""
    def as_strided(
        self, size: Sequence[builtins.int], stride: Sequence[builtins.int], storage_offset: builtins.int | None = None
    ) -> Tensor:
        """A view of the memory with any strides, from the tensor's first element or `storage_offset` elements in."""
    def as_strided_(
        self, size: Sequence[builtins.int], stride: Sequence[builtins.int], storage_offset: builtins.int | None = None
    ) -> Tensor:
        """`as_strided`, of the tensor itself."""
    def as_strided_scatter(
        self,
        src: Tensor,
        size: Sequence[builtins.int],
        stride: Sequence[builtins.int],
        storage_offset: builtins.int | None = None,
    ) -> Tensor:
        """A copy with the same strides, and `src` where `as_strided` would read."""
    def as_subclass(self, cls: Any) -> Any:
        """A view of the whole tensor, on the tape if it is, as an instance of `cls`."""
    def asin(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse sine."""
    def asin_(self) -> Tensor:
        """`asin`, in place."""
    def asinh(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse hyperbolic sine."""
    def asinh_(self) -> Tensor:
        """`asinh`, in place."""
    def atan(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse tangent."""
    def atan2(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """The angle of the point (other, input)."""
    def atan2_(self, other: Operand) -> Tensor:
        """`atan2`, in place."""
    def atan_(self) -> Tensor:
        """`atan`, in place."""
    def atanh(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse hyperbolic tangent."""
    def atanh_(self) -> Tensor:
        """`atanh`, in place."""
    def backward(
        self,
        gradient: Tensor | None = None,
        retain_graph: builtins.bool | None = None,
        create_graph: builtins.bool = False,
        inputs: Tensor | Sequence[Tensor] | None = None,
    ) -> None:
        """Add this tensor's gradients to the `.grad` of the leaves that it depends on."""
    def baddbmm(
        self, batch1: Tensor, batch2: Tensor, *, out_dtype: DType | None = None, beta: Operand = 1, alpha: Operand = 1
    ) -> Tensor:
        """`beta * input + alpha * (batch1 @ batch2)`, for batches of matrices."""
    def baddbmm_(
        self, batch1: Tensor, batch2: Tensor, *, out_dtype: DType | None = None, beta: Operand = 1, alpha: Operand = 1
    ) -> Tensor:
        """`baddbmm`, in place."""
    def bernoulli(self, p: builtins.float | None = None, *, generator: Any = None) -> Tensor:
        """For each probability, a one or a zero. If `p` is given, it is the probability for every element."""
    def bernoulli_(self, p: builtins.float | Tensor = 0.5, *, generator: Any = None) -> Tensor:
        """Overwrite with ones, with probability `p`, and zeros."""
    def bfloat16(self, *, memory_format: MemoryFormat | None = None) -> Tensor:
        """The tensor as bfloat16."""
    def bincount(self, weights: Tensor | None = None, minlength: builtins.int = 0) -> Tensor:
        """How often each number from zero up appears in a vector, or the sum of its weights."""
    def bitwise_and(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """The bits that both have."""
    def bitwise_and_(self, other: Operand) -> Tensor:
        """`bitwise_and`, in place."""
    def bitwise_left_shift(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """Shift bits up."""
    def bitwise_left_shift_(self, other: Operand) -> Tensor:
        """`bitwise_left_shift`, in place."""
    def bitwise_not(self, *, out: Tensor | None = None) -> Tensor:
        """Flip every bit."""
    def bitwise_not_(self) -> Tensor:
        """`bitwise_not`, in place."""
    def bitwise_or(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """The bits that either has."""
    def bitwise_or_(self, other: Operand) -> Tensor:
        """`bitwise_or`, in place."""
    def bitwise_right_shift(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """Shift bits down, keeping the sign."""
    def bitwise_right_shift_(self, other: Operand) -> Tensor:
        """`bitwise_right_shift`, in place."""
    def bitwise_xor(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """The bits that just one has."""
    def bitwise_xor_(self, other: Operand) -> Tensor:
        """`bitwise_xor`, in place."""
    def bmm(self, mat2: Tensor, out_dtype: DType | None = None, *, out: Tensor | None = None) -> Tensor:
        """The products of two batches of matrices."""
    def bool(self, *, memory_format: MemoryFormat | None = None) -> Tensor:
        """The tensor as bool."""
    def broadcast_to(self, size: Sequence[builtins.int]) -> Tensor:
        """`expand`, as a function."""
    def byte(self, *, memory_format: MemoryFormat | None = None) -> Tensor:
        """The tensor as uint8."""
    def cauchy_(self, median: builtins.float = 0.0, sigma: builtins.float = 1.0, *, generator: Any = None) -> Tensor:
        """Overwrite with values of density `sigma / (π * ((x - median)² + sigma²))`."""
    def cdouble(self, *, memory_format: MemoryFormat | None = None) -> Tensor:
        """The tensor as complex128."""
    def ceil(self, *, out: Tensor | None = None) -> Tensor:
        """Round up."""
    def ceil_(self) -> Tensor:
        """`ceil`, in place."""
    def cfloat(self, *, memory_format: MemoryFormat | None = None) -> Tensor:
        """The tensor as complex64."""
    def char(self, *, memory_format: MemoryFormat | None = None) -> Tensor:
        """The tensor as int8."""
    def cholesky(self, upper: builtins.bool = False) -> Tensor:
        """`linalg.cholesky`"""
    def cholesky_inverse(self, upper: builtins.bool = False) -> Tensor:
        """The inverse of the matrix with this Cholesky factor."""
    def cholesky_solve(self, input2: Tensor, upper: builtins.bool = False) -> Tensor:
        """The `X` with `A @ X = input`, where `input2` is the Cholesky factor of `A`."""
    def chunk(self, chunks: builtins.int, dim: builtins.int = 0) -> tuple[Tensor, ...]:
        """Cut along `dim` into at most `chunks` pieces of one size, the last perhaps smaller."""
    def clamp(self, min: Operand | None = None, max: Operand | None = None, *, out: Tensor | None = None) -> Tensor:
        """Limit each element to the range from `min` to `max`. Where they cross, `max` wins."""
    def clamp_(self, min: Operand | None = None, max: Operand | None = None) -> Tensor:
        """`clamp`, in place."""
    def clamp_max(self, max: Operand, *, out: Tensor | None = None) -> Tensor:
        """Lower each element to at most `max`."""
    def clamp_max_(self, max: Operand) -> Tensor:
        """`clamp_max`, in place."""
    def clamp_min(self, min: Operand, *, out: Tensor | None = None) -> Tensor:
        """Raise each element to at least `min`."""
    def clamp_min_(self, min: Operand) -> Tensor:
        """`clamp_min`, in place."""
    def clip(self, min: Operand | None = None, max: Operand | None = None, *, out: Tensor | None = None) -> Tensor:
        """Limit each element to the range from `min` to `max`. Where they cross, `max` wins."""
    def clip_(self, min: Operand | None = None, max: Operand | None = None) -> Tensor:
        """`clamp`, in place."""
    def clone(self, *, memory_format: MemoryFormat | None = None) -> Tensor:
        """A copy, in the same memory order unless a format says otherwise."""
    def conj(self) -> Tensor:
        """The complex conjugate, as a view; a real tensor itself."""
    def conj_physical(self) -> Tensor:
        """The complex conjugate, as a copy; a real tensor itself."""
    def conj_physical_(self) -> Tensor:
        """`conj_physical`, in place."""
    def contiguous(self, memory_format: MemoryFormat | None = None) -> Tensor:
        """The tensor itself if it has no gaps and is row-major, or in a format's order; otherwise a copy that is."""
    def copy_(self, other: Operand, non_blocking: builtins.bool = False) -> Tensor:
        """Overwrite with another tensor's elements, broadcast and converted, from any device."""
    def copysign(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """The magnitude of `input` with the sign of `other`."""
    def copysign_(self, other: Operand) -> Tensor:
        """`copysign`, in place."""
    def corrcoef(self) -> Tensor:
        """Pearson's correlation coefficients of the rows."""
    def cos(self, *, out: Tensor | None = None) -> Tensor:
        """The cosine."""
    def cos_(self) -> Tensor:
        """`cos`, in place."""
    def cosh(self, *, out: Tensor | None = None) -> Tensor:
        """The hyperbolic cosine."""
    def cosh_(self) -> Tensor:
        """`cosh`, in place."""
    def count_nonzero(self, dim: builtins.int | Sequence[builtins.int] | None = None) -> Tensor:
        """How many elements are other than zero."""
    def cov(
        self, *, correction: builtins.int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
    ) -> Tensor:
        """The covariances of the rows. `fweights` says how often each column was seen, `aweights` how much it
        matters.
        """
    def cpu(self, memory_format: MemoryFormat | None = None) -> Tensor:
        """The tensor on the `cpu` device."""
    def cross(self, other: Tensor, dim: builtins.int | None = None) -> Tensor:
        """`linalg.cross`, by default along the first dimension that has three elements."""
    def cuda(
        self,
        device: builtins.int | str | Device | None = None,
        non_blocking: builtins.bool = False,
        memory_format: MemoryFormat | None = None,
    ) -> Tensor:
        """The tensor on a CUDA device."""
    def cummax(self, dim: builtins.int) -> ValuesAndIndices:
        """The largest element so far along `dim`, or NaN after one, and the last index that holds it."""
    def cummin(self, dim: builtins.int) -> ValuesAndIndices:
        """The smallest element so far along `dim`, or NaN after one, and the last index that holds it."""
    def cumprod(self, dim: builtins.int, *, dtype: DType | None = None) -> Tensor:
        """The running product along `dim`."""
    def cumprod_(self, dim: builtins.int, *, dtype: DType | None = None) -> Tensor:
        """`cumprod`, in place."""
    def cumsum(self, dim: builtins.int, *, dtype: DType | None = None) -> Tensor:
        """The running sum along `dim`."""
    def cumsum_(self, dim: builtins.int, *, dtype: DType | None = None) -> Tensor:
        """`cumsum`, in place."""
    @property
    def data(self) -> Tensor:
        """The same memory, hidden from autodiff altogether: writing to it does not even invalidate saved tensors."""
    @data.setter
    def data(self, data: Tensor) -> None: ...
    def data_ptr(self) -> builtins.int:
        """The address of the first element. Asking for it counts as a write, since one may follow."""
    def deg2rad(self) -> Tensor:
        """Degrees as radians."""
    def deg2rad_(self) -> Tensor:
        """`deg2rad`, in place."""
    def dense_dim(self) -> builtins.int:
        """The number of dimensions, all of which are dense."""
    def det(self) -> Tensor:
        """The determinant."""
    def detach(self) -> Tensor:
        """The same memory without the history. Writing to it still invalidates saved tensors."""
    def detach_(self) -> Tensor:
        """Forget the history."""
    def diag(self, diagonal: builtins.int = 0) -> Tensor:
        """A matrix with a vector on one of its diagonals, or a copy of a matrix's diagonal."""
    def diag_embed(self, offset: builtins.int = 0, dim1: builtins.int = -2, dim2: builtins.int = -1) -> Tensor:
        """Square matrices in `dim1` and `dim2`, with the last dimension of `input` on a diagonal and zeros
        elsewhere.
        """
    def diagflat(self, offset: builtins.int = 0) -> Tensor:
        """A matrix with all the elements on one of its diagonals."""
    def diagonal(self, offset: builtins.int = 0, dim1: builtins.int = 0, dim2: builtins.int = 1) -> Tensor:
        """A view of a diagonal of two dimensions, as a new last one. A positive `offset` is above the main diagonal."""
    def diagonal_scatter(
        self, src: Tensor, offset: builtins.int = 0, dim1: builtins.int = 0, dim2: builtins.int = 1
    ) -> Tensor:
        """A copy with `src` where `diagonal` would read."""
    def diff(
        self, n: builtins.int = 1, dim: builtins.int = -1, prepend: Tensor | None = None, append: Tensor | None = None
    ) -> Tensor:
        """Each element less the one before it along `dim`, `n` times over. For booleans, whether they differ."""
    def digamma(self, *, out: Tensor | None = None) -> Tensor:
        """The derivative of `lgamma`."""
    def digamma_(self) -> Tensor:
        """`digamma`, in place."""
    def dim_order(self) -> tuple[builtins.int, ...]:
        """The dimensions as they lie in memory, from outermost to innermost."""
    def dist(self, other: Tensor, p: builtins.float = 2) -> Tensor:
        """The `p`-norm of `input - other`."""
    def div(self, other: Operand, *, rounding_mode: str | None = None, out: Tensor | None = None) -> Tensor:
        """The quotient: exact, or rounded by "floor" or "trunc"."""
    def div_(self, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
        """`div`, in place."""
    def divide(self, other: Operand, *, rounding_mode: str | None = None, out: Tensor | None = None) -> Tensor:
        """The quotient: exact, or rounded by "floor" or "trunc"."""
    def divide_(self, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
        """`div`, in place."""
    def dot(self, tensor: Tensor, *, out: Tensor | None = None) -> Tensor:
        """The sum of the products of two vectors' elements."""
    def double(self, *, memory_format: MemoryFormat | None = None) -> Tensor:
        """The tensor as float64."""
    def dsplit(self, indices_or_sections: builtins.int | Sequence[builtins.int]) -> tuple[Tensor, ...]:
        """`tensor_split` of the third dimension. Sections must be equal."""
    def eq(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """Whether the elements are equal."""
    def eq_(self, other: Operand) -> Tensor:
        """`eq`, in place."""
    def equal(self, other: Tensor) -> builtins.bool:
        """Whether two tensors have the same shape and elements."""
    def erf(self, *, out: Tensor | None = None) -> Tensor:
        """The error function."""
    def erf_(self) -> Tensor:
        """`erf`, in place."""
    def erfc(self, *, out: Tensor | None = None) -> Tensor:
        """`1 - erf(input)`, accurate for large inputs."""
    def erfc_(self) -> Tensor:
        """`erfc`, in place."""
    def erfinv(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse of `erf`."""
    def erfinv_(self) -> Tensor:
        """`erfinv`, in place."""
    def exp(self, *, out: Tensor | None = None) -> Tensor:
        """e to the power of each element."""
    def exp2(self, *, out: Tensor | None = None) -> Tensor:
        """2 to the power of each element."""
    def exp2_(self) -> Tensor:
        """`exp2`, in place."""
    def exp_(self) -> Tensor:
        """`exp`, in place."""
    def expand(
        self, *sizes: builtins.int | Sequence[builtins.int], size: Sequence[builtins.int] | None = None
    ) -> Tensor:
        """Repeat new leading dimensions and those of size 1, without copying. A size of -1 stays as it is."""
    def expand_as(self, other: Tensor) -> Tensor:
        """`expand` to another tensor's shape."""
    def expm1(self, *, out: Tensor | None = None) -> Tensor:
        """`exp(input) - 1`, accurate near zero."""
    def expm1_(self) -> Tensor:
        """`expm1`, in place."""
    def exponential_(self, lambd: builtins.float = 1.0, *, generator: Any = None) -> Tensor:
        """Overwrite with values of density `lambd * exp(-lambd * x)`."""
    def fill_(self, value: Operand) -> Tensor:
        """Overwrite every element with one value."""
    def fill_diagonal_(self, fill_value: builtins.float, wrap: builtins.bool = False) -> Tensor:
        """Overwrite the elements whose indices are all equal. With `wrap`, a tall matrix starts over after a row's
        gap.
        """
    def fix(self, *, out: Tensor | None = None) -> Tensor:
        """Round toward zero."""
    def fix_(self) -> Tensor:
        """`trunc`, in place."""
    def flatten(self, start_dim: builtins.int = 0, end_dim: builtins.int = -1) -> Tensor:
        """Merge the dimensions from `start_dim` to `end_dim`, both included."""
    def flip(self, *order: builtins.int | Sequence[builtins.int], dims: Sequence[builtins.int] | None = None) -> Tensor:
        """A copy with the elements reversed along some dimensions."""
    def fliplr(self) -> Tensor:
        """A copy with the columns in reverse order."""
    def flipud(self) -> Tensor:
        """A copy with the rows in reverse order."""
    def float(self, *, memory_format: MemoryFormat | None = None) -> Tensor:
        """The tensor as float32."""
    def float_power(self, exponent: Operand) -> Tensor:
        """`pow`, in float64 or complex128."""
    def float_power_(self, exponent: Operand) -> Tensor:
        """`float_power`, in place."""
    def floor(self, *, out: Tensor | None = None) -> Tensor:
        """Round down."""
    def floor_(self) -> Tensor:
        """`floor`, in place."""
    def floor_divide(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """The quotient, rounded down."""
    def floor_divide_(self, other: Operand) -> Tensor:
        """`floor_divide`, in place."""
    def fmax(self, other: Tensor) -> Tensor:
        """The larger; NaN only if both are."""
    def fmin(self, other: Tensor) -> Tensor:
        """The smaller; NaN only if both are."""
    def fmod(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """What division toward zero leaves; it has the dividend's sign."""
    def fmod_(self, other: Operand) -> Tensor:
        """`fmod`, in place."""
    def frac(self) -> Tensor:
        """What is left after `trunc`."""
    def frac_(self) -> Tensor:
        """`frac`, in place."""
    def frexp(self) -> MantissaAndExponent:
        """Mantissas of a magnitude from a half up to 1, and the powers of two that scale them back."""
    def gather(self, dim: builtins.int, index: Tensor, *, sparse_grad: builtins.bool = False) -> Tensor:
        """`result[i][j] = input[index[i][j]][j]` for `dim` 0, and likewise for the others."""
    def gcd(self, other: Tensor) -> Tensor:
        """The greatest common divisor, which is zero for two zeros."""
    def gcd_(self, other: Tensor) -> Tensor:
        """`gcd`, in place."""
    def ge(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """Whether `input` is greater or equal."""
    def ge_(self, other: Operand) -> Tensor:
        """`ge`, in place."""
    def geometric_(self, p: builtins.float, *, generator: Any = None) -> Tensor:
        """Overwrite with the number of trials up to the first success, if each succeeds with probability `p`."""
    def geqrf(self) -> Reflectors:
        """LAPACK's compact QR: `R` with Householder reflectors beneath it, and their scales. It has no derivative."""
    def ger(self, vec2: Tensor, *, out: Tensor | None = None) -> Tensor:
        """Each element of one vector times each of another."""
    def get_device(self) -> builtins.int:
        """The index of the tensor's GPU, or -1 if it is on none."""
    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients that `backward` has computed for this tensor."""
    @grad.setter
    def grad(self, grad: Tensor | None) -> None: ...
    @grad.deleter
    def grad(self) -> None: ...
    @property
    def grad_fn(self) -> Any:
        """The tape's node for the op that computed this tensor; None for a leaf."""
    def greater(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """Whether `input` is greater."""
    def greater_(self, other: Operand) -> Tensor:
        """`gt`, in place."""
    def greater_equal(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """Whether `input` is greater or equal."""
    def greater_equal_(self, other: Operand) -> Tensor:
        """`ge`, in place."""
    def gt(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """Whether `input` is greater."""
    def gt_(self, other: Operand) -> Tensor:
        """`gt`, in place."""
    def half(self, *, memory_format: MemoryFormat | None = None) -> Tensor:
        """The tensor as float16."""
    def hardshrink(self, lambd: builtins.float = 0.5) -> Tensor:
        """Zero within `lambd` of zero, and `input` elsewhere."""
    def heaviside(self, values: Tensor) -> Tensor:
        """0 below zero, 1 above it, and `values` at zero."""
    def heaviside_(self, values: Tensor) -> Tensor:
        """`heaviside`, in place."""
    def histc(self, bins: builtins.int = 100, min: builtins.float = 0, max: builtins.float = 0) -> Tensor:
        """How many elements lie in each of some equal bins from `min` to `max`; if those are equal, over all the
        values.
        """
    def histogram(
        self,
        bins: builtins.int | Tensor = 100,
        *,
        range: Sequence[builtins.float] | None = None,
        weight: Tensor | None = None,
        density: builtins.bool = False,
    ) -> Histogram:
        """The number or the weight of the elements in each bin, and the edges. Only the last bin holds its upper
        edge.

        `bins` is the edges, or a number of equal bins over `range`. With `density`, the result integrates to one.
        """
    def hsplit(self, indices_or_sections: builtins.int | Sequence[builtins.int]) -> tuple[Tensor, ...]:
        """`tensor_split` of the columns, or of a vector. Sections must be equal."""
    def hypot(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """The length of the vector (input, other)."""
    def hypot_(self, other: Operand) -> Tensor:
        """`hypot`, in place."""
    def i0(self) -> Tensor:
        """The modified Bessel function of the first kind, of order 0."""
    def i0_(self) -> Tensor:
        """`i0`, in place."""
    def igamma(self, other: Tensor, *, out: Tensor | None = None) -> Tensor:
        """The share of the integral for Γ(`input`) that lies below `other`. It has a derivative by `other`."""
    def igamma_(self, other: Tensor) -> Tensor:
        """`igamma`, in place."""
    def igammac(self, other: Tensor, *, out: Tensor | None = None) -> Tensor:
        """`1 - igamma(input, other)`, accurate where that is small."""
    def igammac_(self, other: Tensor) -> Tensor:
        """`igammac`, in place."""
    @property
    def imag(self) -> Tensor:
        """The imaginary parts of a complex tensor, as a view."""
    @imag.setter
    def imag(self, value: Operand) -> None: ...
    def index_add(
        self, dim: builtins.int, index: Tensor, source: Tensor, *, alpha: builtins.float = 1, out: Tensor | None = None
    ) -> Tensor:
        """A copy with `alpha * source` added to the slices that `index_select` would read."""
    def index_add_(self, dim: builtins.int, index: Tensor, source: Tensor, *, alpha: builtins.float = 1) -> Tensor:
        """`index_add`, in place."""
    def index_copy(self, dim: builtins.int, index: Tensor, source: Tensor, *, out: Tensor | None = None) -> Tensor:
        """A copy with `source` in the slices that `index_select` would read."""
    def index_copy_(self, dim: builtins.int, index: Tensor, source: Tensor) -> Tensor:
        """`index_copy`, in place."""
    def index_fill(self, dim: builtins.int, index: Tensor, value: Operand) -> Tensor:
        """`index_fill_` on a copy."""
    def index_fill_(self, dim: builtins.int, index: Tensor, value: Operand) -> Tensor:
        """Overwrite the slices along `dim` that a vector of indices names with one value."""
    def index_put(self, indices: Sequence[Tensor], values: Tensor, accumulate: builtins.bool = False) -> Tensor:
        """`index_put_` on a copy."""
    def index_put_(self, indices: Sequence[Tensor], values: Tensor, accumulate: builtins.bool = False) -> Tensor:
        """`input[indices] = values`; with `accumulate` they are added, once for each time that an index appears."""
    def index_reduce(
        self,
        dim: builtins.int,
        index: Tensor,
        source: Tensor,
        reduce: str,
        *,
        include_self: builtins.bool = True,
        out: Tensor | None = None,
    ) -> Tensor:
        """`index_copy`, where the slices that go to one place give their "prod", "mean", "amax" or "amin"."""
    def index_reduce_(
        self, dim: builtins.int, index: Tensor, source: Tensor, reduce: str, *, include_self: builtins.bool = True
    ) -> Tensor:
        """`index_reduce`, in place."""
    def index_select(self, dim: builtins.int, index: Tensor) -> Tensor:
        """The slices along `dim` that a vector of indices names."""
    def inner(self, other: Tensor, *, out: Tensor | None = None) -> Tensor:
        """`dot` along the last dimensions, for each position in the other dimensions of one and then of the other."""
    def int(self, *, memory_format: MemoryFormat | None = None) -> Tensor:
        """The tensor as int32."""
    def inverse(self) -> Tensor:
        """`linalg.inv`"""
    def is_complex(self) -> builtins.bool:
        """Whether the dtype is complex."""
    def is_conj(self) -> builtins.bool:
        """Whether the tensor is a view that conjugates its memory."""
    @property
    def is_cpu(self) -> builtins.bool:
        """Whether the tensor is on a device of type `cpu`."""
    @property
    def is_cuda(self) -> builtins.bool:
        """Whether the tensor is on a CUDA device."""
    def is_floating_point(self) -> builtins.bool:
        """Whether the dtype is a real floating-point one."""
    def is_inference(self) -> builtins.bool:
        """False: the tensors that `inference_mode` makes are ordinary ones."""
    @property
    def is_ipu(self) -> builtins.bool:
        """Whether the tensor is on a device of type `ipu`."""
    @property
    def is_leaf(self) -> builtins.bool:
        """Whether no tracked op computed this tensor."""
    @property
    def is_maia(self) -> builtins.bool:
        """Whether the tensor is on a device of type `maia`."""
    @property
    def is_meta(self) -> builtins.bool:
        """Whether the tensor is on the meta device, where it has a shape and no values."""
    @property
    def is_mkldnn(self) -> builtins.bool:
        """False, since Lamina has no mkldnn tensors."""
    @property
    def is_mps(self) -> builtins.bool:
        """Whether the tensor is on a device of type `mps`."""
    @property
    def is_mtia(self) -> builtins.bool:
        """Whether the tensor is on a device of type `mtia`."""
    def is_neg(self) -> builtins.bool:
        """Whether the tensor is a view that negates its memory, as `z.conj().imag` does."""
    @property
    def is_nested(self) -> builtins.bool:
        """False, since Lamina has no nested tensors."""
    def is_nonzero(self) -> builtins.bool:
        """Whether the only element is other than zero."""
    def is_pinned(self) -> builtins.bool:
        """False, since no memory is locked."""
    @property
    def is_quantized(self) -> builtins.bool:
        """False, since Lamina has no quantized tensors."""
    def is_same_size(self, other: Tensor) -> builtins.bool:
        """Whether the shapes are equal."""
    def is_set_to(self, tensor: Tensor) -> builtins.bool:
        """Whether both show the same memory in the same layout."""
    def is_shared(self) -> builtins.bool:
        """Whether `share_memory_` has moved the tensor's memory."""
    def is_signed(self) -> builtins.bool:
        """Whether the dtype has negative values."""
    @property
    def is_sparse(self) -> builtins.bool:
        """False, since Lamina has no sparse tensors."""
    @property
    def is_sparse_csr(self) -> builtins.bool:
        """False, since Lamina has no sparse_csr tensors."""
    @property
    def is_vulkan(self) -> builtins.bool:
        """Whether the tensor is on a device of type `vulkan`."""
    @property
    def is_xla(self) -> builtins.bool:
        """Whether the tensor is on a device of type `xla`."""
    @property
    def is_xpu(self) -> builtins.bool:
        """Whether the tensor is on a device of type `xpu`."""
    def isclose(
        self,
        other: Tensor,
        rtol: builtins.float = 1e-05,
        atol: builtins.float = 1e-08,
        equal_nan: builtins.bool = False,
    ) -> Tensor:
        """Whether `|input - other| <= atol + rtol * |other|`."""
    def isfinite(self) -> Tensor:
        """Whether each element is neither infinite nor NaN."""
    def isinf(self) -> Tensor:
        """Whether each element is infinite."""
    def isnan(self) -> Tensor:
        """Whether each element is NaN."""
    def isneginf(self) -> Tensor:
        """Whether each element is negative infinity."""
    def isposinf(self) -> Tensor:
        """Whether each element is positive infinity."""
    def isreal(self) -> Tensor:
        """Whether each element's imaginary part is zero."""
    def istft(
        self,
        n_fft: builtins.int,
        hop_length: builtins.int | None = None,
        win_length: builtins.int | None = None,
        window: Tensor | None = None,
        center: builtins.bool = True,
        normalized: builtins.bool = False,
        onesided: builtins.bool | None = None,
        length: builtins.int | None = None,
        return_complex: builtins.bool = False,
    ) -> Tensor:
        """The signal whose `stft`, with the same arguments, is nearest to `input`. Every point must lie under a
        window.
        """
    def item(self) -> Any:
        """The only element, as a Python number."""
    @property
    def itemsize(self) -> builtins.int:
        """Bytes per element."""
    def kron(self, other: Tensor) -> Tensor:
        """The Kronecker product: `input`, with each element replaced by that element times `other`."""
    def kthvalue(self, k: builtins.int, dim: builtins.int = -1, keepdim: builtins.bool = False) -> ValuesAndIndices:
        """The `k`-th smallest element along `dim`, counting from one, and its index."""
    @property
    def layout(self) -> Layout:
        """`strided`, as for every tensor."""
    def lcm(self, other: Tensor) -> Tensor:
        """The least common multiple, which is zero if either is."""
    def lcm_(self, other: Tensor) -> Tensor:
        """`lcm`, in place."""
    def ldexp(self, other: Tensor) -> Tensor:
        """`input * 2 ** other`"""
    def ldexp_(self, other: Tensor) -> Tensor:
        """`ldexp`, in place."""
    def le(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """Whether `input` is less or equal."""
    def le_(self, other: Operand) -> Tensor:
        """`le`, in place."""
    def lerp(self, end: Tensor, weight: Operand) -> Tensor:
        """The point that is `weight` of the way from `input` to `end`; exact at both ends."""
    def lerp_(self, end: Tensor, weight: Operand) -> Tensor:
        """`lerp`, in place."""
    def less(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """Whether `input` is less."""
    def less_(self, other: Operand) -> Tensor:
        """`lt`, in place."""
    def less_equal(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """Whether `input` is less or equal."""
    def less_equal_(self, other: Operand) -> Tensor:
        """`le`, in place."""
    def lgamma(self, *, out: Tensor | None = None) -> Tensor:
        """The logarithm of the gamma function's magnitude."""
    def lgamma_(self) -> Tensor:
        """`lgamma`, in place."""
    def log(self, *, out: Tensor | None = None) -> Tensor:
        """The natural logarithm."""
    def log10(self, *, out: Tensor | None = None) -> Tensor:
        """The logarithm to base 10."""
    def log10_(self) -> Tensor:
        """`log10`, in place."""
    def log1p(self, *, out: Tensor | None = None) -> Tensor:
        """`log(1 + input)`, accurate near zero."""
    def log1p_(self) -> Tensor:
        """`log1p`, in place."""
    def log2(self, *, out: Tensor | None = None) -> Tensor:
        """The logarithm to base 2."""
    def log2_(self) -> Tensor:
        """`log2`, in place."""
    def log_(self) -> Tensor:
        """`log`, in place."""
    def log_normal_(self, mean: builtins.float = 1.0, std: builtins.float = 2.0, *, generator: Any = None) -> Tensor:
        """Overwrite with values whose logarithms are normal, with this `mean` and `std`."""
    def log_softmax(
        self,
        dim: builtins.int | None = None,
        dtype: DType | None = None,
        *,
        axis: builtins.int | None = None,
        out: Tensor | None = None,
    ) -> Tensor:
        """`log(softmax(input, dim))`, without overflow."""
    def logaddexp(self, other: Tensor) -> Tensor:
        """`log(exp(input) + exp(other))`, without overflow."""
    def logaddexp2(self, other: Tensor) -> Tensor:
        """`log2(2 ** input + 2 ** other)`, without overflow."""
    def logcumsumexp(self, dim: builtins.int) -> Tensor:
        """`log(cumsum(exp(input)))`, without overflow."""
    def logdet(self) -> Tensor:
        """The logarithm of the determinant. It is NaN if that is real and negative."""
    def logical_and(self, other: Tensor) -> Tensor:
        """Whether both elements are other than zero."""
    def logical_and_(self, other: Tensor) -> Tensor:
        """`logical_and`, in place."""
    def logical_not(self, *, out: Tensor | None = None) -> Tensor:
        """Whether each element is zero."""
    def logical_not_(self) -> Tensor:
        """`logical_not`, in place."""
    def logical_or(self, other: Tensor) -> Tensor:
        """Whether either element is other than zero."""
    def logical_or_(self, other: Tensor) -> Tensor:
        """`logical_or`, in place."""
    def logical_xor(self, other: Tensor) -> Tensor:
        """Whether just one of the elements is other than zero."""
    def logical_xor_(self, other: Tensor) -> Tensor:
        """`logical_xor`, in place."""
    def logit(self, eps: builtins.float | None = None, *, out: Tensor | None = None) -> Tensor:
        """The inverse of `sigmoid`. With `eps`, the input is first kept that far from 0 and 1."""
    def logit_(self, eps: builtins.float | None = None) -> Tensor:
        """`logit`, in place."""
    def logsumexp(self, dim: builtins.int | Sequence[builtins.int] | None, keepdim: builtins.bool = False) -> Tensor:
        """`log(sum(exp(input)))`, without overflow."""
    def long(self, *, memory_format: MemoryFormat | None = None) -> Tensor:
        """The tensor as int64."""
    def lt(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """Whether `input` is less."""
    def lt_(self, other: Operand) -> Tensor:
        """`lt`, in place."""
    def lu(self, pivot: builtins.bool = True, get_infos: builtins.bool = False) -> tuple[Tensor, ...]:
        """`linalg.lu_factor_ex`, with its last result only if `get_infos`."""
    def lu_solve(self, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
        """`linalg.lu_solve`, with the right-hand sides first."""
    @property
    def mH(self) -> Tensor:
        """The conjugate of `mT`."""
    @property
    def mT(self) -> Tensor:
        """The last two dimensions exchanged."""
    def map2_(self, x: Tensor, y: Tensor, callable: Callable[..., Any]) -> Tensor:
        """`map_`, with two other tensors."""
    def map_(self, tensor: Tensor, callable: Callable[..., Any]) -> Tensor:
        """Overwrite each element with `callable` of it and of the matching one of `tensor`."""
    def masked_fill(self, mask: Tensor, value: Operand, *, out: Tensor | None = None) -> Tensor:
        """`value` where `mask` holds, and `input` elsewhere."""
    def masked_fill_(self, mask: Tensor, value: Operand) -> Tensor:
        """`masked_fill`, in place."""
    def masked_scatter(self, mask: Tensor, source: Tensor) -> Tensor:
        """A copy with the first elements of `source`, in row-major order, in the places where `mask` holds."""
    def masked_scatter_(self, mask: Tensor, source: Tensor) -> Tensor:
        """`masked_scatter`, in place."""
    def masked_select(self, mask: Tensor) -> Tensor:
        """The elements where `mask` holds, as a vector."""
    def matmul(self, other: Tensor, *, out: Tensor | None = None) -> Tensor:
        """The product over the last two dimensions; the others broadcast. A vector is a row on the left, else a
        column.
        """
    def matrix_exp(self) -> Tensor:
        """The sum of `matrix_power(A, n) / n!`. A matrix that is not finite gives NaN."""
    def matrix_power(self, n: builtins.int) -> Tensor:
        """`A` times itself `n` times, by repeated squaring. A negative `n` takes the inverse first."""
    def max(
        self, dim: builtins.int | Tensor | None = None, keepdim: builtins.bool = False, *, other: Tensor | None = None
    ) -> Any:
        """The largest element; along `dim`, the values and their indices; or with an `other` tensor, `maximum`."""
    def maximum(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """The larger, or NaN if either is."""
    def maximum_(self, other: Operand) -> Tensor:
        """`maximum`, in place."""
    def mean(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        keepdim: builtins.bool = False,
        *,
        dtype: DType | None = None,
    ) -> Tensor:
        """The average."""
    def median(self, dim: builtins.int | None = None, keepdim: builtins.bool = False) -> Any:
        """The middle element in order, the lower one of two, or NaN if there is one; along `dim`, with its index."""
    def min(
        self, dim: builtins.int | Tensor | None = None, keepdim: builtins.bool = False, *, other: Tensor | None = None
    ) -> Any:
        """The smallest element; along `dim`, the values and their indices; or with an `other` tensor, `minimum`."""
    def minimum(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """The smaller, or NaN if either is."""
    def minimum_(self, other: Operand) -> Tensor:
        """`minimum`, in place."""
    def mm(self, mat2: Tensor, out_dtype: DType | None = None, *, out: Tensor | None = None) -> Tensor:
        """The product of two matrices."""
    def mode(self, dim: builtins.int = -1, keepdim: builtins.bool = False) -> ValuesAndIndices:
        """The commonest element along `dim`, the smallest if there are several, and the last index that holds it."""
    def moveaxis(
        self, source: builtins.int | Sequence[builtins.int], destination: builtins.int | Sequence[builtins.int]
    ) -> Tensor:
        """Move dimensions to new places; the others keep their order."""
    def movedim(
        self, source: builtins.int | Sequence[builtins.int], destination: builtins.int | Sequence[builtins.int]
    ) -> Tensor:
        """Move dimensions to new places; the others keep their order."""
    def msort(self) -> Tensor:
        """The elements in order along the first dimension."""
    def mul(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """The product."""
    def mul_(self, other: Operand) -> Tensor:
        """`mul`, in place."""
    def multinomial(
        self, num_samples: builtins.int, replacement: builtins.bool = False, *, generator: Any = None
    ) -> Tensor:
        """Indices along the last dimension, drawn in proportion to the weights there."""
    def multiply(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """The product."""
    def multiply_(self, other: Operand) -> Tensor:
        """`mul`, in place."""
    def mv(self, vec: Tensor, *, out: Tensor | None = None) -> Tensor:
        """A matrix times a vector."""
    def mvlgamma(self, p: builtins.int, *, out: Tensor | None = None) -> Tensor:
        """The logarithm of the gamma function in `p` dimensions, for elements above `(p - 1) / 2`."""
    def mvlgamma_(self, p: builtins.int) -> Tensor:
        """`mvlgamma`, in place."""
    @property
    def names(self) -> tuple[None, ...]:
        """None for each dimension, since dimensions have no names."""
    def nan_to_num(
        self,
        nan: builtins.float | None = 0.0,
        posinf: builtins.float | None = None,
        neginf: builtins.float | None = None,
    ) -> Tensor:
        """Replace NaN and the infinities; by default with zero and the dtype's extremes."""
    def nan_to_num_(
        self,
        nan: builtins.float | None = 0.0,
        posinf: builtins.float | None = None,
        neginf: builtins.float | None = None,
    ) -> Tensor:
        """`nan_to_num`, in place."""
    def nanmean(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        keepdim: builtins.bool = False,
        *,
        dtype: DType | None = None,
    ) -> Tensor:
        """The average of the elements that are not NaN."""
    def nanmedian(self, dim: builtins.int | None = None, keepdim: builtins.bool = False) -> Any:
        """`median` of the elements that are not NaN."""
    def nanquantile(
        self,
        q: Tensor | builtins.float,
        dim: builtins.int | None = None,
        keepdim: builtins.bool = False,
        *,
        interpolation: str = "linear",
    ) -> Tensor:
        """`quantile` of the elements that are not NaN."""
    def nansum(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        keepdim: builtins.bool = False,
        *,
        dtype: DType | None = None,
    ) -> Tensor:
        """The sum of the elements that are not NaN."""
    def narrow(self, dim: builtins.int, start: builtins.int, length: builtins.int) -> Tensor:
        """`length` slices along `dim`, from `start` on."""
    def narrow_copy(self, dim: builtins.int, start: builtins.int, length: builtins.int) -> Tensor:
        """`narrow`, as a contiguous copy."""
    @property
    def nbytes(self) -> builtins.int:
        """The size of all the elements."""
    def ndimension(self) -> builtins.int:
        """The number of dimensions."""
    def ne(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """Whether the elements differ."""
    def ne_(self, other: Operand) -> Tensor:
        """`ne`, in place."""
    def neg(self, *, out: Tensor | None = None) -> Tensor:
        """The negative."""
    def neg_(self) -> Tensor:
        """`neg`, in place."""
    def negative(self, *, out: Tensor | None = None) -> Tensor:
        """The negative."""
    def negative_(self) -> Tensor:
        """`neg`, in place."""
    def nelement(self) -> builtins.int:
        """The number of elements."""
    def new(self, *args: Any, size: Sequence[builtins.int] | None = None, device: str | Device | None = None) -> Tensor:
        """A tensor with this one's dtype and device: a copy of a sequence, or of these sizes and not initialised."""
    def new_empty(
        self,
        *sizes: builtins.int | Sequence[builtins.int],
        dtype: DType | None = None,
        device: str | Device | None = None,
        layout: Layout | None = None,
        pin_memory: builtins.bool = False,
        memory_format: MemoryFormat | None = None,
        **options: Any,
    ) -> Tensor:
        """A tensor whose memory is not initialised, with this one's dtype and device."""
    def new_empty_strided(
        self,
        size: Sequence[builtins.int],
        stride: Sequence[builtins.int],
        *,
        dtype: DType | None = None,
        device: str | Device | None = None,
        requires_grad: builtins.bool = False,
        layout: Layout | None = None,
        pin_memory: builtins.bool = False,
        memory_format: MemoryFormat | None = None,
    ) -> Tensor:
        """`empty_strided`, with this tensor's dtype and device."""
    def new_full(
        self,
        size: Sequence[builtins.int],
        fill_value: Operand,
        *,
        dtype: DType | None = None,
        device: str | Device | None = None,
        requires_grad: builtins.bool = False,
        layout: Layout | None = None,
        pin_memory: builtins.bool = False,
        memory_format: MemoryFormat | None = None,
    ) -> Tensor:
        """`full`, with this tensor's dtype and device."""
    def new_ones(
        self,
        *sizes: builtins.int | Sequence[builtins.int],
        dtype: DType | None = None,
        device: str | Device | None = None,
        layout: Layout | None = None,
        pin_memory: builtins.bool = False,
        memory_format: MemoryFormat | None = None,
        **options: Any,
    ) -> Tensor:
        """A tensor of ones, with this one's dtype and device."""
    def new_tensor(
        self,
        data: Any,
        *,
        dtype: DType | None = None,
        device: str | Device | None = None,
        requires_grad: builtins.bool = False,
        layout: Layout | None = None,
        pin_memory: builtins.bool = False,
        memory_format: MemoryFormat | None = None,
    ) -> Tensor:
        """`tensor`, with this tensor's dtype and device."""
    def new_zeros(
        self,
        *sizes: builtins.int | Sequence[builtins.int],
        dtype: DType | None = None,
        device: str | Device | None = None,
        layout: Layout | None = None,
        pin_memory: builtins.bool = False,
        memory_format: MemoryFormat | None = None,
        **options: Any,
    ) -> Tensor:
        """A tensor of zeros, with this one's dtype and device."""
    def nextafter(self, other: Tensor, *, out: Tensor | None = None) -> Tensor:
        """The float that follows `input` on the way to `other`."""
    def nextafter_(self, other: Tensor) -> Tensor:
        """`nextafter`, in place."""
    def nonzero(self, *, as_tuple: builtins.bool = False) -> Any:
        """The indices of the elements other than zero: a row for each, or a vector for each dimension."""
    def nonzero_static(self, *, size: builtins.int, fill_value: builtins.int = -1) -> Tensor:
        """`nonzero`, cut or filled up to `size` rows, so that no shape depends on values."""
    def norm(
        self,
        p: builtins.float | str | None = "fro",
        dim: builtins.int | Sequence[builtins.int] | None = None,
        keepdim: builtins.bool = False,
        dtype: DType | None = None,
    ) -> Tensor:
        """The `p`-norm of the elements along `dim`, taken as one vector; or with "nuc", `linalg.matrix_norm`."""
    def normal_(self, mean: builtins.float = 0.0, std: builtins.float = 1.0, *, generator: Any = None) -> Tensor:
        """Overwrite with values from a normal distribution."""
    def not_equal(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """Whether the elements differ."""
    def not_equal_(self, other: Operand) -> Tensor:
        """`ne`, in place."""
    def numpy(self, *, force: builtins.bool = False) -> Array:
        """An array that shares the tensor's memory. A tensor that requires grad, or is on a GPU, needs `force`."""
    def orgqr(self, input2: Tensor) -> Tensor:
        """`linalg.householder_product`"""
    def ormqr(
        self, input2: Tensor, input3: Tensor, left: builtins.bool = True, transpose: builtins.bool = False
    ) -> Tensor:
        """`input3` multiplied from one side by the square `Q` that `geqrf`'s results stand for, or by its adjoint."""
    def outer(self, vec2: Tensor, *, out: Tensor | None = None) -> Tensor:
        """Each element of one vector times each of another."""
    def permute(
        self, *order: builtins.int | Sequence[builtins.int], dims: Sequence[builtins.int] | None = None
    ) -> Tensor:
        """Put the dimensions in another order."""
    def pin_memory(self, device: str | Device | None = None) -> Tensor:
        """A copy. No device reads host memory directly, so none is locked."""
    def pinverse(self, rcond: builtins.float = 1e-15) -> Tensor:
        """`linalg.pinv`"""
    def polygamma(self, n: builtins.int) -> Tensor:
        """The `n`-th derivative of `digamma`."""
    def polygamma_(self, n: builtins.int) -> Tensor:
        """`polygamma`, in place."""
    def positive(self) -> Tensor:
        """The tensor itself, which must hold numbers."""
    def pow(self, exponent: Operand, *, out: Tensor | None = None) -> Tensor:
        """`input` to the power of `exponent`."""
    def pow_(self, exponent: Operand) -> Tensor:
        """`pow`, in place."""
    def prelu(self, weight: Tensor) -> Tensor:
        """`leaky_relu` with learned slopes: one, or one for each channel along dimension 1."""
    def prod(
        self, dim: builtins.int | None = None, keepdim: builtins.bool = False, *, dtype: DType | None = None
    ) -> Tensor:
        """The product. Integers and booleans multiply to int64."""
    def put(self, index: Tensor, source: Tensor, accumulate: builtins.bool = False) -> Tensor:
        """`put_` on a copy."""
    def put_(self, index: Tensor, source: Tensor, accumulate: builtins.bool = False) -> Tensor:
        """Write, or with `accumulate` add, the elements of `source` where `take` would read."""
    def qr(self, some: builtins.bool = True) -> QR:
        """`linalg.qr`, reduced if `some` and else complete."""
    def quantile(
        self,
        q: Tensor | builtins.float,
        dim: builtins.int | None = None,
        keepdim: builtins.bool = False,
        *,
        interpolation: str = "linear",
    ) -> Tensor:
        """The value a fraction `q` of the way through the sorted elements. A vector of fractions adds a first
        dimension.

        Between two elements it is "linear", "lower", "higher", "midpoint" or "nearest".
        """
    def rad2deg(self) -> Tensor:
        """Radians as degrees."""
    def rad2deg_(self) -> Tensor:
        """`rad2deg`, in place."""
    def random_(self, *bounds: builtins.int | None, generator: Any = None, **named: builtins.int | None) -> Tensor:
        """Overwrite with integers drawn evenly: `random_(to)` or `random_(from, to)`, without `to` itself.

        They start at 0 by default, and go as far as the dtype holds every integer.
        """
    def ravel(self) -> Tensor:
        """The elements as a contiguous vector, which is a view if it can be."""
    @property
    def real(self) -> Tensor:
        """The real parts, as a view; a real tensor itself."""
    @real.setter
    def real(self, value: Operand) -> None: ...
    def reciprocal(self) -> Tensor:
        """One over each element."""
    def reciprocal_(self) -> Tensor:
        """`reciprocal`, in place."""
    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> Any:
        """Call `hook(gradient)` when this tensor's gradient is known. It may return another to use instead."""
    def register_post_accumulate_grad_hook(self, hook: Callable[[Tensor], None]) -> Any:
        """Call `hook(tensor)` when this leaf's `.grad` has been added to."""
    def relu(self, inplace: builtins.bool = False) -> Tensor:
        """`max(input, 0)`"""
    def relu_(self) -> Tensor:
        """`relu`, in place."""
    def remainder(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """What `floor_divide` leaves; it has the divisor's sign."""
    def remainder_(self, other: Operand) -> Tensor:
        """`remainder`, in place."""
    def renorm(self, p: builtins.float, dim: builtins.int, maxnorm: builtins.float) -> Tensor:
        """Scale down each slice along `dim` whose `p`-norm is above `maxnorm`, so that it has that norm."""
    def renorm_(self, p: builtins.float, dim: builtins.int, maxnorm: builtins.float) -> Tensor:
        """`renorm`, in place."""
    def repeat(
        self, *counts: builtins.int | Sequence[builtins.int], repeats: Sequence[builtins.int] | None = None
    ) -> Tensor:
        """Copies of the whole tensor, this many along each dimension."""
    def repeat_interleave(
        self,
        repeats: Tensor | builtins.int | None = None,
        dim: builtins.int | None = None,
        *,
        output_size: builtins.int | None = None,
    ) -> Tensor:
        """Each slice along `dim`, or each element, as many times over as `repeats` says.

        Given only a vector of counts, each of its indices that many times. `output_size` saves reading their sum.
        """
    @property
    def requires_grad(self) -> builtins.bool:
        """Whether ops on this tensor are put on the tape."""
    @requires_grad.setter
    def requires_grad(self, requires_grad: builtins.bool) -> None: ...
    def requires_grad_(self, requires_grad: builtins.bool = True) -> Tensor:
        """Set `requires_grad`, and return the tensor."""
    def reshape(
        self, *sizes: builtins.int | Sequence[builtins.int], shape: Sequence[builtins.int] | None = None
    ) -> Tensor:
        """The same elements in row-major order, in a shape that may hold one -1. A view if possible, or else a copy."""
    def reshape_as(self, other: Tensor) -> Tensor:
        """`reshape` to another tensor's shape."""
    def resize(self, *sizes: builtins.int) -> Tensor:
        """`reshape`, under its oldest name."""
    def resize_(
        self,
        *sizes: builtins.int | Sequence[builtins.int],
        size: Sequence[builtins.int] | None = None,
        memory_format: MemoryFormat | None = None,
    ) -> Tensor:
        """Show the memory from the first element on in another shape. What it lacks is added, and not initialised."""
    def resize_as(self, tensor: Tensor) -> Tensor:
        """`reshape_as`, under its oldest name."""
    def resize_as_(self, the_template: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
        """`resize_` to another tensor's shape, and with `preserve_format` to its memory order."""
    def resolve_conj(self) -> Tensor:
        """A copy if the tensor is a conjugate's view, and otherwise itself."""
    def resolve_neg(self) -> Tensor:
        """A copy if the tensor `is_neg`, and otherwise itself."""
    def retain_grad(self) -> None:
        """Have `backward` fill this tensor's `.grad` although it is not a leaf."""
    @property
    def retains_grad(self) -> builtins.bool:
        """Whether `retain_grad` was called."""
    def roll(
        self, shifts: builtins.int | Sequence[builtins.int], dims: builtins.int | Sequence[builtins.int] | None = None
    ) -> Tensor:
        """A copy with the elements moved on along `dims`, or in row-major order; those that leave come back in
        front.
        """
    def rot90(self, k: builtins.int = 1, dims: Sequence[builtins.int] = (0, 1)) -> Tensor:
        """A copy turned by `k` right angles, from the first of two dimensions towards the second."""
    def round(self, *, decimals: builtins.int = 0, out: Tensor | None = None) -> Tensor:
        """Round to the nearest value with this many decimals; halves go to the even one."""
    def round_(self, *, decimals: builtins.int = 0) -> Tensor:
        """`round`, in place."""
    def rsqrt(self, *, out: Tensor | None = None) -> Tensor:
        """One over the square root."""
    def rsqrt_(self) -> Tensor:
        """`rsqrt`, in place."""
    def scatter(
        self,
        dim: builtins.int,
        index: Tensor,
        src: Operand | None = None,
        *,
        value: Operand | None = None,
        reduce: str | None = None,
        out: Tensor | None = None,
    ) -> Tensor:
        """A copy with `src`, or one `value`, written where `gather` would read. `reduce` may be "add" or "multiply"."""
    def scatter_(
        self,
        dim: builtins.int,
        index: Tensor,
        src: Operand | None = None,
        *,
        value: Operand | None = None,
        reduce: str | None = None,
    ) -> Tensor:
        """`scatter`, in place."""
    def scatter_add(self, dim: builtins.int, index: Tensor, src: Tensor, *, out: Tensor | None = None) -> Tensor:
        """A copy with `src` added where `gather` would read."""
    def scatter_add_(self, dim: builtins.int, index: Tensor, src: Tensor) -> Tensor:
        """`scatter_add`, in place."""
    def scatter_reduce(
        self,
        dim: builtins.int,
        index: Tensor,
        src: Tensor,
        reduce: str,
        *,
        include_self: builtins.bool = True,
        out: Tensor | None = None,
    ) -> Tensor:
        """`scatter`, where the values that go to one place give their "sum", "prod", "mean", "amax" or "amin"."""
    def scatter_reduce_(
        self, dim: builtins.int, index: Tensor, src: Tensor, reduce: str, *, include_self: builtins.bool = True
    ) -> Tensor:
        """`scatter_reduce`, in place."""
    def select(self, dim: builtins.int, index: builtins.int) -> Tensor:
        """The slice at `index` along `dim`, without that dimension."""
    def select_scatter(self, src: Tensor, dim: builtins.int, index: builtins.int) -> Tensor:
        """A copy with `src` where `select` would read."""
    def set_(
        self,
        source: Any = None,
        storage_offset: builtins.int | None = None,
        size: Sequence[builtins.int] | None = None,
        stride: Sequence[builtins.int] | None = None,
    ) -> Tensor:
        """Show the memory of a tensor or a storage, as that does or in the given layout. Without one, show nothing."""
    def sgn(self) -> Tensor:
        """Each element over its magnitude, and zero for zero."""
    def sgn_(self) -> Tensor:
        """`sgn`, in place."""
    def share_memory_(self) -> Tensor:
        """Move the memory, for every view of it, to where the processes that inherit or are sent the tensor share
        it.
        """
    def short(self, *, memory_format: MemoryFormat | None = None) -> Tensor:
        """The tensor as int16."""
    def sigmoid(self, *, out: Tensor | None = None) -> Tensor:
        """`1 / (1 + exp(-input))`."""
    def sigmoid_(self) -> Tensor:
        """`sigmoid`, in place."""
    def sign(self, *, out: Tensor | None = None) -> Tensor:
        """-1, 0 or 1."""
    def sign_(self) -> Tensor:
        """`sign`, in place."""
    def signbit(self) -> Tensor:
        """Whether each element has its sign bit set, as -0.0 does."""
    def sin(self, *, out: Tensor | None = None) -> Tensor:
        """The sine."""
    def sin_(self) -> Tensor:
        """`sin`, in place."""
    def sinc(self) -> Tensor:
        """`sin(π input) / (π input)`, and 1 at zero."""
    def sinc_(self) -> Tensor:
        """`sinc`, in place."""
    def sinh(self, *, out: Tensor | None = None) -> Tensor:
        """The hyperbolic sine."""
    def sinh_(self) -> Tensor:
        """`sinh`, in place."""
    def slice_scatter(
        self,
        src: Tensor,
        dim: builtins.int = 0,
        start: builtins.int | None = None,
        end: builtins.int | None = None,
        step: builtins.int = 1,
    ) -> Tensor:
        """A copy with `src` in the slice `start:end:step` along `dim`."""
    def slogdet(self) -> SignAndLog:
        """The determinant's sign or phase, and the logarithm of its size, which does not overflow."""
    def softmax(
        self,
        dim: builtins.int | None = None,
        dtype: DType | None = None,
        *,
        axis: builtins.int | None = None,
        out: Tensor | None = None,
    ) -> Tensor:
        """Exponentiate and normalize along `dim`, so that each slice sums to one."""
    def sort(
        self, dim: builtins.int = -1, descending: builtins.bool = False, stable: builtins.bool | None = False
    ) -> ValuesAndIndices:
        """The elements in order along `dim`, and where each came from."""
    def sparse_dim(self) -> builtins.int:
        """Zero, since no dimension is sparse."""
    def split(self, split_size: builtins.int | Sequence[builtins.int], dim: builtins.int = 0) -> tuple[Tensor, ...]:
        """Cut along `dim` into pieces of one size, the last perhaps smaller, or into pieces of the listed sizes."""
    def split_with_sizes(self, split_sizes: Sequence[builtins.int], dim: builtins.int = 0) -> tuple[Tensor, ...]:
        """Cut along `dim` into pieces of the listed sizes."""
    def sqrt(self, *, out: Tensor | None = None) -> Tensor:
        """The square root."""
    def sqrt_(self) -> Tensor:
        """`sqrt`, in place."""
    def square(self) -> Tensor:
        """Each element times itself."""
    def square_(self) -> Tensor:
        """`square`, in place."""
    def squeeze(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        *more: builtins.int,
        axis: builtins.int | Sequence[builtins.int] | None = None,
    ) -> Tensor:
        """Drop the dimensions of size 1, or those of them in `dim`."""
    def squeeze_(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        *more: builtins.int,
        axis: builtins.int | Sequence[builtins.int] | None = None,
    ) -> Tensor:
        """`squeeze`, of the tensor itself."""
    def std(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        unbiased: builtins.bool | None = None,
        keepdim: builtins.bool = False,
        *,
        correction: builtins.float | None = None,
    ) -> Tensor:
        """The square root of `var`."""
    def stft(
        self,
        n_fft: builtins.int,
        hop_length: builtins.int | None = None,
        win_length: builtins.int | None = None,
        window: Tensor | None = None,
        center: builtins.bool = True,
        pad_mode: str = "reflect",
        normalized: builtins.bool = False,
        onesided: builtins.bool | None = None,
        return_complex: builtins.bool | None = None,
        align_to_window: builtins.bool | None = None,
    ) -> Tensor:
        """The short-time Fourier transform, from `([batch], time)` to `([batch], frequency, frame)`.

        Frame `t` has its middle at `t * hop_length`. Without `center` it starts there, or with `align_to_window` its
        window does. A real signal gives the frequencies from zero up, unless `onesided` is False.
        """
    def storage(self) -> Any:
        """The elements that this tensor is a view of."""
    def sub(self, other: Operand, *older: Tensor, alpha: Operand = 1, out: Tensor | None = None) -> Tensor:
        """`input - alpha * other`. Older programs write `sub(input, alpha, other)`."""
    def sub_(self, other: Operand, *older: Tensor, alpha: Operand = 1) -> Tensor:
        """`sub`, in place."""
    def subtract(self, other: Operand, *older: Tensor, alpha: Operand = 1, out: Tensor | None = None) -> Tensor:
        """`input - alpha * other`. Older programs write `sub(input, alpha, other)`."""
    def subtract_(self, other: Operand, *older: Tensor, alpha: Operand = 1) -> Tensor:
        """`sub`, in place."""
    def sum(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        keepdim: builtins.bool = False,
        *,
        dtype: DType | None = None,
    ) -> Tensor:
        """The sum. Integers and booleans sum to int64."""
    def sum_to_size(
        self, *sizes: builtins.int | Sequence[builtins.int], size: Sequence[builtins.int] | None = None
    ) -> Tensor:
        """Sum over the dimensions along which a tensor of this size would broadcast to the input's."""
    def svd(self, some: builtins.bool = True, compute_uv: builtins.bool = True) -> USV:
        """`linalg.svd`, thin by default, with `V` in place of `Vh`. Without `compute_uv`, `U` and `V` are zeros."""
    def swapaxes(self, axis0: builtins.int, axis1: builtins.int) -> Tensor:
        """`transpose`."""
    def swapaxes_(self, axis0: builtins.int, axis1: builtins.int) -> Tensor:
        """`swapaxes`, of the tensor itself."""
    def swapdims(self, dim0: Any, dim1: builtins.int | None = None) -> Tensor:
        """Exchange two dimensions. Given one tuple of them all, as by opt_einsum, it is `permute`, as in NumPy."""
    def swapdims_(self, dim0: Any, dim1: builtins.int | None = None) -> Tensor:
        """`swapdims`, of the tensor itself."""
    def t(self) -> Tensor:
        """The transpose of a matrix."""
    def t_(self) -> Tensor:
        """`t`, of the tensor itself."""
    def take(self, index: Tensor) -> Tensor:
        """The elements at some row-major positions, in the shape of those."""
    def take_along_dim(self, indices: Tensor, dim: builtins.int | None = None) -> Tensor:
        """`gather`, where the other dimensions broadcast. Without `dim`, both tensors are flattened."""
    def tan(self, *, out: Tensor | None = None) -> Tensor:
        """The tangent."""
    def tan_(self) -> Tensor:
        """`tan`, in place."""
    def tanh(self, *, out: Tensor | None = None) -> Tensor:
        """The hyperbolic tangent."""
    def tanh_(self) -> Tensor:
        """`tanh`, in place."""
    def tensor_split(
        self,
        indices_or_sections: builtins.int | Sequence[builtins.int] | Tensor | None = None,
        dim: builtins.int = 0,
        *,
        sections: builtins.int | None = None,
        indices: Sequence[builtins.int] | None = None,
    ) -> tuple[Tensor, ...]:
        """Cut along `dim` before each of some indices, or into a number of pieces whose sizes differ by one at most."""
    def tile(
        self, *counts: builtins.int | Sequence[builtins.int], dims: Sequence[builtins.int] | None = None
    ) -> Tensor:
        """`repeat`, where leading dimensions without a count have one copy."""
    def to(
        self,
        *args: Any,
        device: str | Device | None = None,
        dtype: DType | None = None,
        non_blocking: builtins.bool = False,
        copy: builtins.bool = False,
        memory_format: MemoryFormat | None = None,
    ) -> Tensor:
        """The tensor with another dtype, device, or both, or with those of another tensor; itself if nothing
        changes.
        """
    def to_dense(self, dtype: Any = None, *, masked_grad: builtins.bool | None = None) -> Tensor:
        """The tensor, which is dense already."""
    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers."""
    def topk(
        self, k: builtins.int, dim: builtins.int = -1, largest: builtins.bool = True, sorted: builtins.bool = True
    ) -> ValuesAndIndices:
        """The `k` largest or smallest elements along `dim`, in order, and where each came from."""
    def trace(self) -> Tensor:
        """The sum of a matrix's diagonal."""
    def transpose(self, dim0: Any, dim1: builtins.int | None = None) -> Tensor:
        """Exchange two dimensions. Given one tuple of them all, as by opt_einsum, it is `permute`, as in NumPy."""
    def transpose_(self, dim0: Any, dim1: builtins.int | None = None) -> Tensor:
        """`transpose`, of the tensor itself."""
    def triangular_solve(
        self,
        A: Tensor,
        upper: builtins.bool = True,
        transpose: builtins.bool = False,
        unitriangular: builtins.bool = False,
    ) -> TriangularSolution:
        """`linalg.solve_triangular` for `A` or its transpose, with the right-hand sides first; and a copy of `A`."""
    def tril(self, diagonal: builtins.int = 0, *, out: Tensor | None = None) -> Tensor:
        """Zero what lies above a diagonal of the last two dimensions."""
    def tril_(self, diagonal: builtins.int = 0) -> Tensor:
        """`tril`, in place."""
    def triu(self, diagonal: builtins.int = 0, *, out: Tensor | None = None) -> Tensor:
        """Zero what lies below a diagonal of the last two dimensions."""
    def triu_(self, diagonal: builtins.int = 0) -> Tensor:
        """`triu`, in place."""
    def true_divide(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """The quotient, as floats."""
    def true_divide_(self, other: Operand) -> Tensor:
        """`true_divide`, in place."""
    def trunc(self, *, out: Tensor | None = None) -> Tensor:
        """Round toward zero."""
    def trunc_(self) -> Tensor:
        """`trunc`, in place."""
    def type(self, dtype: Any = None, non_blocking: builtins.bool = False) -> Any:
        """The tensor as a dtype, a tensor type or its name. Without one, the name of its own type, as PyTorch spells
        it.
        """
    def type_as(self, tensor: Tensor) -> Tensor:
        """The tensor with the dtype and device of another."""
    def unbind(self, dim: builtins.int = 0) -> tuple[Tensor, ...]:
        """Every slice along `dim`, without that dimension."""
    def unflatten(self, dim: builtins.int, sizes: Sequence[builtins.int]) -> Tensor:
        """Cut one dimension into several."""
    def unfold(self, dimension: builtins.int, size: builtins.int, step: builtins.int) -> Tensor:
        """Windows of `size` elements along a dimension, `step` apart, with a new last dimension through each."""
    def uniform_(
        self, a: builtins.float = 0.0, b: builtins.float = 1.0, *, generator: Any = None, **named: builtins.float
    ) -> Tensor:
        """Overwrite with values drawn evenly from [a, b). PyTorch calls those ends `from` and `to`."""
    def unique(
        self,
        sorted: builtins.bool = True,
        return_inverse: builtins.bool = False,
        return_counts: builtins.bool = False,
        dim: builtins.int | None = None,
    ) -> Any:
        """The distinct elements, or slices along `dim`, always in order.

        With them may come the index among those of each element or slice of the input, and how often each appears.
        """
    def unique_consecutive(
        self,
        return_inverse: builtins.bool = False,
        return_counts: builtins.bool = False,
        dim: builtins.int | None = None,
    ) -> Any:
        """`unique`, which merges only neighbours that are equal, and keeps the order."""
    def unsafe_chunk(self, chunks: builtins.int, dim: builtins.int = 0) -> tuple[Tensor, ...]:
        """`chunk`. Writes to the pieces are tracked all the same."""
    def unsafe_split(self, split_size: builtins.int, dim: builtins.int = 0) -> tuple[Tensor, ...]:
        """`split`. Writes to the pieces are tracked all the same."""
    def unsafe_split_with_sizes(self, split_sizes: Sequence[builtins.int], dim: builtins.int = 0) -> tuple[Tensor, ...]:
        """`split_with_sizes`. Writes to the pieces are tracked all the same."""
    def unsqueeze(self, dim: builtins.int | None = None, *, axis: builtins.int | None = None) -> Tensor:
        """Insert a dimension of size 1."""
    def unsqueeze_(self, dim: builtins.int | None = None, *, axis: builtins.int | None = None) -> Tensor:
        """`unsqueeze`, of the tensor itself."""
    def untyped_storage(self) -> Any:
        """The bytes that this tensor is a view of."""
    def var(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        unbiased: builtins.bool | None = None,
        keepdim: builtins.bool = False,
        *,
        correction: builtins.float | None = None,
    ) -> Tensor:
        """The variance: the sum of squared deviations over the count less `correction`, which is 1 by default."""
    def vdot(self, other: Tensor, *, out: Tensor | None = None) -> Tensor:
        """`dot`, with the first vector conjugated."""
    def view(
        self,
        *shape: builtins.int | Sequence[builtins.int] | DType,
        size: Sequence[builtins.int] | None = None,
        dtype: DType | None = None,
    ) -> Tensor:
        """`reshape` that never copies; or given a dtype, the same bytes as that dtype."""
    def view_as(self, other: Tensor) -> Tensor:
        """`view` with another tensor's shape."""
    def vsplit(self, indices_or_sections: builtins.int | Sequence[builtins.int]) -> tuple[Tensor, ...]:
        """`tensor_split` of the rows. Sections must be equal."""
    def where(self, condition: Tensor, other: Operand) -> Tensor:
        """This tensor where `condition` holds, and `other` elsewhere."""
    def xlogy(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """`input * log(other)`, and zero where `input` is."""
    def xlogy_(self, other: Operand) -> Tensor:
        """`xlogy`, in place."""
    def zero_(self) -> Tensor:
        """Overwrite every element with zero."""
    def __abs__(self) -> Tensor: ...
    def __add__(self, other: Any) -> Tensor: ...
    def __and__(self, other: Any) -> Tensor: ...
    def __array__(self, dtype: Any = None, copy: builtins.bool | None = None) -> Array: ...
    def __array_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Make `np.sum(tensor, axis=0)` and the other reductions treat the tensor as an array."""
    def __array_wrap__(self, array: Array, context: Any = None, return_scalar: builtins.bool = False) -> Any:
        """Make `np.exp(tensor)` and the like give tensors, unless NumPy chose a dtype that Lamina lacks."""
    def __bool__(self) -> builtins.bool: ...
    def __complex__(self) -> complex: ...
    def __contains__(self, element: Operand) -> builtins.bool: ...
    def __copy__(self) -> Self:
        """A new leaf on the same memory."""
    def __deepcopy__(self, memo: dict[Any, Any]) -> Self:
        """A leaf on a copy of the memory, with a copy of `.grad`."""
    def __delitem__(self, index: Any) -> None: ...
    def __div__(self, other: Any) -> Tensor: ...
    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[builtins.int, builtins.int] | None = None,
        dl_device: tuple[builtins.int, builtins.int] | None = None,
        copy: builtins.bool | None = None,
    ) -> Any:
        """A capsule on the tensor's memory. Negative strides, on which some consumers abort, are copied away."""
    def __dlpack_device__(self) -> tuple[builtins.int, builtins.int]: ...
    def __eq__(self, other: Any) -> Tensor: ...  # type: ignore[override]
    def __float__(self) -> builtins.float: ...
    def __floordiv__(self, other: Any) -> Tensor: ...
    def __format__(self, format_spec: str) -> str:
        """A 0-d tensor is formatted as its number."""
    def __ge__(self, other: Any) -> Tensor: ...
    def __getitem__(self, key: Any) -> Tensor: ...
    def __gt__(self, other: Any) -> Tensor: ...
    def __iadd__(self, other: Any) -> Tensor: ...
    def __iand__(self, other: Any) -> Tensor: ...
    def __idiv__(self, other: Any) -> Tensor: ...
    def __ifloordiv__(self, other: Any) -> Tensor: ...
    def __ilshift__(self, other: Any) -> Tensor: ...
    def __imod__(self, other: Any) -> Tensor: ...
    def __imul__(self, other: Any) -> Tensor: ...
    def __index__(self) -> builtins.int: ...
    def __init_subclass__(cls, **kwargs: Any) -> None: ...
    def __int__(self) -> builtins.int: ...
    def __invert__(self) -> Tensor: ...
    def __ior__(self, other: Any) -> Tensor: ...
    def __ipow__(self, other: Any) -> Tensor: ...
    def __irshift__(self, other: Any) -> Tensor: ...
    def __isub__(self, other: Any) -> Tensor: ...
    def __iter__(self) -> Iterator[Tensor]: ...
    def __itruediv__(self, other: Any) -> Tensor: ...
    def __ixor__(self, other: Any) -> Tensor: ...
    def __le__(self, other: Any) -> Tensor: ...
    def __long__(self) -> builtins.int: ...
    def __lshift__(self, other: Any) -> Tensor: ...
    def __lt__(self, other: Any) -> Tensor: ...
    def __matmul__(self, other: Any) -> Tensor: ...
    def __mod__(self, other: Any) -> Tensor: ...
    def __mul__(self, other: Any) -> Tensor: ...
    def __ne__(self, other: Any) -> Tensor: ...  # type: ignore[override]
    def __neg__(self) -> Tensor: ...
    def __new__(cls, *args: Any, device: str | Device | None = None, **kwargs: Any) -> Self:
        """`Tensor(data)` has the default dtype, and `Tensor(2, 3)` is not initialised. `lamina.tensor` is clearer."""
    def __nonzero__(self) -> builtins.bool: ...
    def __or__(self, other: Any) -> Tensor: ...
    def __pos__(self) -> Tensor: ...
    def __pow__(self, other: Any) -> Tensor: ...
    def __radd__(self, other: Any) -> Tensor: ...
    def __rand__(self, other: Any) -> Tensor: ...
    def __rdiv__(self, other: Any) -> Tensor: ...
    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]: ...
    def __repr__(self) -> str: ...
    def __reversed__(self) -> Tensor: ...
    def __rfloordiv__(self, other: Any) -> Tensor: ...
    def __rlshift__(self, other: Any) -> Tensor: ...
    def __rmatmul__(self, other: Any) -> Tensor: ...
    def __rmod__(self, other: Any) -> Tensor: ...
    def __rmul__(self, other: Any) -> Tensor: ...
    def __ror__(self, other: Any) -> Tensor: ...
    def __rpow__(self, other: Any) -> Tensor: ...
    def __rrshift__(self, other: Any) -> Tensor: ...
    def __rshift__(self, other: Any) -> Tensor: ...
    def __rsub__(self, other: Any) -> Tensor: ...
    def __rtruediv__(self, other: Any) -> Tensor: ...
    def __rxor__(self, other: Any) -> Tensor: ...
    def __setitem__(self, key: Any, value: Any) -> None: ...
    def __sub__(self, other: Any) -> Tensor: ...
    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Sequence[Any], args: Any = (), kwargs: Any = None
    ) -> Any:
        """Call `func`, and give the tensors among its results as instances of this class."""
    def __truediv__(self, other: Any) -> Tensor: ...
    def __xor__(self, other: Any) -> Tensor: ...
    @property
    def _base(self) -> Tensor | None: ...
    @property
    def _grad(self) -> Tensor | None:
        """The sum of the gradients that `backward` has computed for this tensor."""
    @_grad.setter
    def _grad(self, grad: Tensor | None) -> None: ...
    @_grad.deleter
    def _grad(self) -> None: ...
    def _is_view(self) -> builtins.bool: ...
    @staticmethod
    def _make_subclass(cls: Any, data: Tensor, require_grad: builtins.bool = False) -> Tensor:
        """A leaf of class `cls` on the memory of `data`."""
