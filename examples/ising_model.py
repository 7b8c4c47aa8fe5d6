"""Find the 2D Ising model's free energy by tensor renormalization, and its specific heat by differentiating that twice.

The lattice is square, the coupling is 1 and the critical temperature is 2.269. Exits with status 1 unless the results
are those of Onsager's solution.
"""

import argparse
import math
import sys

import scipy.integrate
import scipy.special

import lamina
from lamina import einsum, linalg

# The largest relative error of each result.
TOLERANCES = {"free energy": 5e-6, "energy": 2e-4, "specific heat": 5e-3}


def site_tensor(beta):
    """A spin with half of each of its four bonds. The partition function is the trace of a lattice of these."""
    half_bond = lamina.tensor([[1, 1], [1, -1]]) * lamina.stack([beta.cosh(), beta.sinh()]).sqrt()
    return einsum("su,sl,sd,sr->uldr", *[half_bond] * 4)  # (up, left, down, right)


def square_root(values):
    """Of a diagonal matrix whose derivatives are not diagonal. Each correction makes one more order of them right."""
    roots = values.detach().diagonal().sqrt()
    root = roots.diag()
    for _ in range(2):
        root = root + (values - root @ root) / (roots[:, None] + roots)
    return root


def split(tensor, bond):
    """Two tensors, one with the first two legs and one with the others, that a new bond joins."""
    # Values at the level of rounding are dropped: their square roots would have no useful derivative.
    # The lattice's symmetries make values repeat, and only a matrix of them has derivatives there.
    u, values, vh = linalg.svd_truncated(tensor.flatten(2).flatten(0, 1), bond, rtol=1e-10, as_matrix=True)
    root = square_root(values)
    return (u @ root).unflatten(0, tensor.shape[:2]), (vh.T @ root.T).unflatten(0, tensor.shape[2:])


def coarser(tensor, bond):
    """Levin and Nave's step: split sites along alternate diagonals, and join the four halves round a plaquette."""
    up_left, down_right = split(tensor, bond)
    left_down, right_up = split(tensor.permute(1, 2, 3, 0), bond)
    return einsum("(wxU,zwL),(yzD,xyR)->ULDR", down_right, right_up, up_left, left_down)


def log_partition(beta, bond, steps):
    """ln Z for each site of a periodic lattice of `2**steps` sites."""
    tensor, total = site_tensor(beta), 0
    for step in range(steps):
        size = tensor.norm()
        total = total + size.log() / 2**step
        tensor = coarser(tensor / size, bond)
    return total + einsum("ulul", tensor).log() / 2**steps


def renormalized(temperature, bond, steps):
    """The free energy, energy and specific heat for each site."""
    beta = lamina.tensor(1 / temperature, dtype=lamina.float64, requires_grad=True)
    log_z = log_partition(beta, bond, steps)
    (slope,) = lamina.autograd.grad(log_z, beta, create_graph=True)
    (curvature,) = lamina.autograd.grad(slope, beta)
    return -temperature * log_z.item(), -slope.item(), curvature.item() / temperature**2


def onsager(temperature):
    """The same three for the infinite lattice, from their closed forms."""
    sinh, cosh, tanh = (f(2 / temperature) for f in (math.sinh, math.cosh, math.tanh))
    modulus, complement = 2 * sinh / cosh**2, 2 * tanh**2 - 1
    first, second = scipy.special.ellipkm1(complement**2), scipy.special.ellipe(1 - complement**2)
    integral, _ = scipy.integrate.quad(
        lambda angle: math.log((1 + math.sqrt(1 - (modulus * math.sin(angle)) ** 2)) / 2), 0, math.pi / 2
    )
    bracket = 2 * (first - second) - (1 - complement) * (math.pi / 2 + complement * first)
    return (
        -temperature * (math.log(2 * cosh) + integral / math.pi),
        -(1 + 2 / math.pi * complement * first) / tanh,
        2 / math.pi * bracket / (temperature * tanh) ** 2,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--temperature", type=float, default=2.3)
    parser.add_argument("--bond", type=int, default=24, help="the largest bond dimension")
    parser.add_argument("--steps", type=int, default=20, help="each halves the number of sites")
    options = parser.parse_args()
    if min(options.bond, options.steps) < 1:
        parser.error("--bond and --steps must be positive")
    if not 0.5 <= options.temperature <= 100:
        parser.error("--temperature must be from 0.5 to 100")

    results = renormalized(options.temperature, options.bond, options.steps)
    off = []
    for (name, tolerance), result, exact in zip(TOLERANCES.items(), results, onsager(options.temperature)):
        error = abs(result / exact - 1)
        print(f"{name:13} {result:12.8f}  Onsager {exact:12.8f}  relative error {error:.1e}")
        if not error <= tolerance:
            off.append(f"The {name} is off by more than {tolerance:g}.")
    if off:
        sys.exit(" ".join(off))


if __name__ == "__main__":
    main()
