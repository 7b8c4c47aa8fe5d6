"""Find the ground state of an open Heisenberg chain as a matrix product state, by two-site DMRG.

The Hamiltonian is the sum of S(i)·S(i+1) over spins of one half. Exits with status 1 unless the state's energy is that
of exact diagonalization.
"""

import argparse
import sys
from functools import partial

import scipy.sparse
import scipy.sparse.linalg

import lamina
from lamina import einsum, linalg

TOLERANCE = 1e-6
LANCZOS_STEPS = 8

# In the equations, a to d are bonds of the state, u to w bonds of the Hamiltonian, and s, t, S and T spins.


def hamiltonian(sites):
    """A matrix product operator. Its bond says that a term is yet to come (0), is half done (1 to 3), or is done."""
    one = lamina.eye(2)
    z, up = lamina.tensor([[0.5, 0], [0, -0.5]]), lamina.tensor([[0.0, 1], [0, 0]])
    bulk = lamina.zeros(5, 5, 2, 2)  # (left, right, spin out, spin in)
    bulk[0, :4] = lamina.stack([one, z, up, up.T])
    bulk[1:, 4] = lamina.stack([z, up.T / 2, up / 2, one])
    return [bulk[:1], *[bulk] * (sites - 2), bulk[:, 4:]]


def absorb(environment, site, operator):
    """Take one more site into the energy network on its left."""
    return einsum("aub,asc,uvst,btd->cvd", environment, site, operator, site)


def lowest_eigenvector(multiply, guess):
    """Improve a guess by a few steps of Lanczos's method."""
    basis, images = (guess / guess.norm()).reshape(-1, 1), []
    for _ in range(min(LANCZOS_STEPS, guess.numel())):
        if images:
            # QR gives a direction that is orthogonal to the others even if the guess was already exact.
            direction = linalg.qr(lamina.cat([basis, images[-1]], 1)).Q[:, -1:]
            basis = lamina.cat([basis, direction], 1)
        images.append(multiply(basis[:, -1].reshape(guess.shape)).reshape(-1, 1))
    weights = linalg.eigh(basis.T @ lamina.cat(images, 1)).eigenvectors[:, 0]
    return (basis @ weights).reshape(guess.shape)


def mirrored(state, operators):
    return [site.permute(2, 1, 0) for site in state[::-1]], [each.transpose(0, 1) for each in operators[::-1]]


def environments(state, operators):
    """The energy network of no site, of the first one, of the first two, and so on."""
    found = [lamina.ones(1, 1, 1)]
    for site, operator in zip(state, operators):
        found.append(absorb(found[-1], site, operator))
    return found


def sweep(state, operators, bond):
    """Optimize each pair of neighbours in place, from the left. All sites but the first must be isometries."""
    left, rights = lamina.ones(1, 1, 1), environments(*mirrored(state[2:], operators[2:]))
    for i in range(len(state) - 1):
        multiply = partial(einsum, "aub,uvsS,vwtT,cwd,bSTd->astc", left, *operators[i : i + 2], rights.pop())
        pair = lowest_eigenvector(multiply, einsum("asb,btc->astc", state[i], state[i + 1]))
        u, values, vh = linalg.svd_truncated(pair.flatten(2).flatten(0, 1), bond)
        state[i] = u.unflatten(0, (-1, 2))
        state[i + 1] = (values[:, None] / values.norm() * vh).unflatten(1, (2, -1))
        left = absorb(left, state[i], operators[i])


def exact_energy(sites):
    """The lowest eigenvalue of the whole sparse matrix, by SciPy alone."""
    coupling = scipy.sparse.csr_array([[1, 0, 0, 0], [0, -1, 2, 0], [0, 2, -1, 0], [0, 0, 0, 1]]) / 4
    eye, kron = scipy.sparse.eye_array, partial(scipy.sparse.kron, format="csr")
    matrix = sum(kron(kron(eye(2**i), coupling), eye(2 ** (sites - i - 2))) for i in range(sites - 1))
    return scipy.sparse.linalg.eigsh(matrix, k=1, which="SA", return_eigenvectors=False)[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=16, choices=range(2, 21), metavar="2..20")
    parser.add_argument("--bond", type=int, default=32, help="the largest bond dimension")
    parser.add_argument("--sweeps", type=int, default=8)
    options = parser.parse_args()
    if min(options.bond, options.sweeps) < 1:
        parser.error("--bond and --sweeps must be positive")

    lamina.set_default_dtype(lamina.float64)
    operators = hamiltonian(options.sites)
    state = [lamina.eye(2)[i % 2].reshape(1, 2, 1) for i in range(options.sites)]  # up, down, up, ...
    for count in range(1, options.sweeps + 1):
        sweep(state, operators, options.bond)
        energy = environments(state, operators)[-1].item()
        print(f"sweep {count}  bond {max(len(site) for site in state):3}  energy {energy:.10f}", flush=True)
        state, operators = mirrored(state, operators)

    exact = exact_energy(options.sites)
    print(f"energy {energy:.10f}  exact diagonalization {exact:.10f}  error {abs(energy - exact):.1e}")
    if not abs(energy - exact) <= TOLERANCE:
        sys.exit(f"The energy is off by more than {TOLERANCE:g}. Try a larger --bond or more --sweeps.")


if __name__ == "__main__":
    main()
