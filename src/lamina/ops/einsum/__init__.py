"""Einstein summation, and the products that are made of it.

`equations` reads a specification, `paths` orders the pairwise products, `orders` lays out their results, and `networks`
joins the three into an op that runs as one plan.
"""

from lamina.ops.einsum.calls import EinsumPlan, einsum, einsum_plan
from lamina.ops.einsum.products import kron, multi_dot, tensordot

__all__ = ["EinsumPlan", "einsum", "einsum_plan", "kron", "multi_dot", "tensordot"]
