"""Points that fill the unit cube more evenly than random ones, as in `torch.quasirandom`."""

from __future__ import annotations

import warnings

from scipy.stats import qmc

from lamina.core import dtypes
from lamina.core.dispatch import deliver
from lamina.core.tensor import Tensor
from lamina.ops.array.creation import tensor
from lamina.ops.random.basic import randint

__all__ = ["SobolEngine"]


class SobolEngine:
    """Sobol's sequence, from SciPy. Unscrambled, its points are PyTorch's; a `seed` scrambles them in another way."""

    MAXBIT, MAXDIM = 30, 21201

    def __init__(self, dimension: int, scramble: bool = False, seed: int | None = None) -> None:
        if not 1 <= dimension <= self.MAXDIM:
            raise ValueError(f"SobolEngine: the dimension must be from 1 to {self.MAXDIM}, got {dimension}")
        self.dimension, self.scramble, self.seed = dimension, scramble, seed
        if scramble and seed is None:
            seed = int(randint(1 << 62, (), device="cpu"))
        self._sequence = qmc.Sobol(dimension, scramble=scramble, bits=self.MAXBIT, rng=(seed or 0) % (1 << 64))

    @property
    def num_generated(self) -> int:
        """How many points have been drawn or skipped."""
        return int(self._sequence.num_generated)

    def draw(self, n: int = 1, out: Tensor | None = None, dtype: dtypes.dtype | None = None) -> Tensor:
        """The next `n` points, as rows."""
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # SciPy would like a power of two
            points = tensor(self._sequence.random(n), dtype=dtype or dtypes.get_default_dtype())
        return points if out is None else deliver("draw", points, out, may_resize=True)

    def draw_base2(self, m: int, out: Tensor | None = None, dtype: dtypes.dtype | None = None) -> Tensor:
        """The next `2 ** m` points, which must bring the total to a power of two, where the points are balanced."""
        if (total := self.num_generated + 2**m).bit_count() != 1:
            raise ValueError(f"draw_base2: that makes {total} points, which is not a power of two; use draw or reset")
        return self.draw(2**m, out, dtype)

    def reset(self) -> SobolEngine:
        """Go back to the first point."""
        self._sequence.reset()
        return self

    def fast_forward(self, n: int) -> SobolEngine:
        """Skip `n` points."""
        if n:
            self._sequence.fast_forward(n)
        return self

    def __repr__(self) -> str:
        return f"SobolEngine(dimension={self.dimension}, scramble={self.scramble}, seed={self.seed})"
