"""Linear algebra on batches of real or complex matrices, differentiable to any order."""

from lamina.base.public_names import publish
from lamina.core.errors import LinAlgError as LinAlgError
from lamina.ops.einsum import multi_dot as multi_dot
from lamina.ops.linalg.exponential import matrix_exp as matrix_exp
from lamina.ops.linalg.factorizations import cholesky as cholesky
from lamina.ops.linalg.factorizations import cholesky_ex as cholesky_ex
from lamina.ops.linalg.factorizations import householder_product as householder_product
from lamina.ops.linalg.factorizations import ldl_factor as ldl_factor
from lamina.ops.linalg.factorizations import ldl_factor_ex as ldl_factor_ex
from lamina.ops.linalg.factorizations import lu as lu
from lamina.ops.linalg.factorizations import lu_factor as lu_factor
from lamina.ops.linalg.factorizations import lu_factor_ex as lu_factor_ex
from lamina.ops.linalg.factorizations import qr as qr
from lamina.ops.linalg.norms import cond as cond
from lamina.ops.linalg.norms import cross as cross
from lamina.ops.linalg.norms import diagonal as diagonal
from lamina.ops.linalg.norms import matrix_norm as matrix_norm
from lamina.ops.linalg.norms import norm as norm
from lamina.ops.linalg.norms import vander as vander
from lamina.ops.linalg.norms import vecdot as vecdot
from lamina.ops.linalg.norms import vector_norm as vector_norm
from lamina.ops.linalg.solvers import det as det
from lamina.ops.linalg.solvers import inv as inv
from lamina.ops.linalg.solvers import inv_ex as inv_ex
from lamina.ops.linalg.solvers import ldl_solve as ldl_solve
from lamina.ops.linalg.solvers import lu_solve as lu_solve
from lamina.ops.linalg.solvers import matrix_power as matrix_power
from lamina.ops.linalg.solvers import slogdet as slogdet
from lamina.ops.linalg.solvers import solve as solve
from lamina.ops.linalg.solvers import solve_ex as solve_ex
from lamina.ops.linalg.solvers import solve_triangular as solve_triangular
from lamina.ops.linalg.solvers import tensorinv as tensorinv
from lamina.ops.linalg.solvers import tensorsolve as tensorsolve
from lamina.ops.linalg.spectra import eig as eig
from lamina.ops.linalg.spectra import eigh as eigh
from lamina.ops.linalg.spectra import eigvals as eigvals
from lamina.ops.linalg.spectra import eigvalsh as eigvalsh
from lamina.ops.linalg.spectra import lstsq as lstsq
from lamina.ops.linalg.spectra import matrix_rank as matrix_rank
from lamina.ops.linalg.spectra import pinv as pinv
from lamina.ops.linalg.spectra import svd as svd
from lamina.ops.linalg.spectra import svd_truncated as svd_truncated
from lamina.ops.linalg.spectra import svdvals as svdvals
from lamina.ops.products.matmul import matmul as matmul

publish(globals())
