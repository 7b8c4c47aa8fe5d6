"""The named tuples that functions return, each under its function's name. Those with the same fields may be one."""

from lamina.ops.elementwise import floating_point
from lamina.ops.linalg import factorizations, solvers, spectra
from lamina.ops.reductions import basic, histograms, moments
from lamina.ops.spellings import top_level_linalg

max = min = cummax = cummin = kthvalue = median = nanmedian = mode = sort = topk = basic.ValuesAndIndices
aminmax = moments.MinAndMax
frexp = floating_point.MantissaAndExponent
histogram = histograms.Histogram
histogramdd = histograms.HistogramOfPoints

geqrf = top_level_linalg.Reflectors
svd = top_level_linalg.USV
triangular_solve = top_level_linalg.TriangularSolution
qr = linalg_qr = factorizations.QR
lu_unpack = linalg_lu = factorizations.PLU
slogdet = linalg_slogdet = solvers.SignAndLog
linalg_cholesky_ex = factorizations.CholeskyAndInfo
linalg_eig = linalg_eigh = spectra.Eigenpairs
linalg_inv_ex = solvers.InverseAndInfo
linalg_ldl_factor = factorizations.LDLFactors
linalg_ldl_factor_ex = factorizations.LDLFactorsAndInfo
linalg_lstsq = spectra.LeastSquares
linalg_lu_factor = factorizations.LUFactors
linalg_lu_factor_ex = factorizations.LUFactorsAndInfo
linalg_solve_ex = solvers.SolutionAndInfo
linalg_svd = spectra.SVD

__all__ = [
    "all_return_types",
    "aminmax",
    "cummax",
    "cummin",
    "frexp",
    "geqrf",
    "histogram",
    "histogramdd",
    "kthvalue",
    "linalg_cholesky_ex",
    "linalg_eig",
    "linalg_eigh",
    "linalg_inv_ex",
    "linalg_ldl_factor",
    "linalg_ldl_factor_ex",
    "linalg_lstsq",
    "linalg_lu",
    "linalg_lu_factor",
    "linalg_lu_factor_ex",
    "linalg_qr",
    "linalg_slogdet",
    "linalg_solve_ex",
    "linalg_svd",
    "lu_unpack",
    "max",
    "median",
    "min",
    "mode",
    "nanmedian",
    "qr",
    "slogdet",
    "sort",
    "svd",
    "topk",
    "triangular_solve",
]

all_return_types = list(dict.fromkeys(globals()[name] for name in __all__ if name != "all_return_types"))
