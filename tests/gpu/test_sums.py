"""Sums of 16-bit floats are rounded once on a GPU too."""

from ops.test_promotion import (  # noqa: F401
    tensor,
    test_factors_scale_promoted_operands,
    test_sums_at_indices_do_not_stall,
)
from support import assert_close, draw

import lamina


def test_addmm_adds_to_unrounded_sums(device):
    """The sizes reach a thin product, tiles, parts of a deep product, and cuBLAS."""
    for rows, depth in ((1, 9), (40, 9), (20, 3000), (192, 128)):
        a, b = (draw(*shape, dtype=lamina.bfloat16, device="cpu") for shape in ((rows, depth), (depth, rows)))
        exact = a.double() @ b.double()
        rounded = exact.bfloat16()
        operands = [x.to(device) for x in (-rounded, a, b)]
        for addmm in (lamina.addmm, lamina.compile(lamina.addmm)):
            assert_close(addmm(*operands), exact - rounded)
