"""An ordinary call of each op in `docs/ops.md`, in three sizes, for `sweep.py`. It is text, so any library runs it."""

import re
from pathlib import Path

import numpy as np

PAGE = Path(__file__).resolve().parents[1] / "docs" / "ops.md"
PREFIXES = {"lamina": "", "Tensor": "Tensor.", "lamina.nn.functional": "F."}

# Rows and columns of a matrix; the side of a square one; images, their channels and their side; a volume's side.
SIZES = {
    "small": {"m": 12, "n": 8, "s": 6, "b": 2, "c": 4, "h": 8, "d": 4},
    "middle": {"m": 160, "n": 100, "s": 40, "b": 3, "c": 12, "h": 20, "d": 8},
    "large": {"m": 768, "n": 520, "s": 240, "b": 6, "c": 32, "h": 52, "d": 14},
}

INPUTS = {
    **dict.fromkeys(("x", "y", "z"), "normal(m, n)"),
    **dict.fromkeys(("p", "q"), "uniform(m, n)"),
    **dict.fromkeys(("row", "row2"), "normal(n)"),
    **dict.fromkeys(("vector", "vector2"), "normal(m * n)"),
    **dict.fromkeys(("i", "j"), "integers(1, 30, m, n)"),
    **dict.fromkeys(("a", "a2"), "normal(s, s)"),
    **dict.fromkeys(("batch", "batch2"), "normal(2 * b, s // 2, s // 2)"),
    **dict.fromkeys(("points", "points2"), "normal(m * n // 3, 3)"),
    **dict.fromkeys(("heads", "heads2"), "normal(2, 4, s, c)"),
    "above_one": "uniform(m, n) + 1",
    "counts": "floats(rng.integers(0, 9, (m, n)))",
    "signs": "floats(rng.choice([-1, 1], (m, n)))",
    "mask": "t.tensor(rng.random((m, n)) < 0.5)",
    "column": "normal(m)",
    "weight": "normal(n, n)",
    "complexes": "t.complex(normal(m, n), normal(m, n))",
    "pairs": "normal(m, n, 2)",
    "edges": "normal(n).sort()[0]",
    "rows": "integers(0, m, m)",
    "order": "t.tensor(rng.permutation(m))",
    "columns": "integers(0, n, m, n)",
    "places": "integers(0, m * n, m * n // 2)",
    "labels": "integers(0, n, m)",
    "bags": "integers(0, m, m // 3, 10)",
    "definite": "floats((lambda a: a @ a.T / s + np.eye(s))(rng.standard_normal((s, s))))",
    "lower": "floats(np.tril(rng.standard_normal((s, s))) / s + np.eye(s))",
    "side": "uniform(s)",
    "pivots": "t.arange(1, s + 1, dtype=t.int32)",
    "signal": "normal(b, c, h * h)",
    "image": "normal(b, c, h, h)",
    "volume": "normal(b, c, d, d, d)",
    **{f"filters{rank}": f"normal(c, c, *[3] * {rank})" for rank in (1, 2, 3)},
    **dict.fromkeys(("scale", "shift"), "uniform(c)"),
    "grid": "uniform(b, h, h, 2) * 2 - 1",
    "grid3": "uniform(b, d, d, d, 3) * 2 - 1",
    "theta": "normal(b * c, 2, 3)",
    "steps": "normal(h, 2 * b, c)",
    "state": "normal(1, 2 * b, c)",
    **{f"gates{count}": f"[normal({count} * c, c) / c for _ in range(2)]" for count in (1, 3, 4)},
    **{f"cell{count}": f"[normal({count} * n, n) / n for _ in range(2)]" for count in (1, 3, 4)},
    "projections": "normal(3 * c, c)",
    "projection": "normal(c, c)",
    "forms": "normal(c, c, c)",
    "narrow": "normal(m, c)",
    "frames": "normal(3 * h, 2 * b, c).log_softmax(-1)",
    "letters": "integers(1, c, 2 * b, h // 2)",
    "patches": "normal(b, 9 * c, (h - 2) ** 2)",
    "spectra": "t.complex(normal(b, 2 * h + 1, m), normal(b, 2 * h + 1, m))",
    "window": "t.hann_window(4 * h) + 0.1",
    **{f"winners{rank}": f"t.arange(0, 2 * {x}[0, 0].numel(), 2).view({x}.shape[2:]).expand({x}.shape).contiguous()"
       for rank, x in enumerate(("signal", "image", "volume"), 1)},
}  # fmt: skip

_ARGUMENTS = {
    """acos arccos asin arcsin atanh arctanh bernoulli erfinv log log10 log1p log2 logit poisson rsqrt sqrt digamma
    lgamma special.bessel_y0 special.bessel_y1 special.digamma special.entr special.erfinv special.gammaln special.log1p
    special.logit special.modified_bessel_k0 special.modified_bessel_k1 special.ndtri special.psi
    special.scaled_modified_bessel_k0 special.scaled_modified_bessel_k1""": "p",
    "acosh arccosh": "above_one",
    """add allclose arctan2 atan2 cdist complex copysign cosine_similarity dist div divide eq equal floor_divide fmax
    fmin fmod ge greater greater_equal gt heaviside hypot inner isclose le less less_equal logaddexp logaddexp2
    logical_and logical_or logical_xor lt maximum minimum mul multiply ne nextafter not_equal pairwise_distance
    remainder rsub sub subtract tensordot true_divide linalg.vecdot F.cosine_similarity F.huber_loss F.l1_loss F.linear
    F.mse_loss F.pairwise_distance F.smooth_l1_loss""": "x, y",
    """float_power igamma igammac kl_div polar pow xlogy special.gammainc special.gammaincc special.xlog1py
    special.xlogy binary_cross_entropy_with_logits F.binary_cross_entropy F.binary_cross_entropy_with_logits F.kl_div
    F.multilabel_soft_margin_loss F.poisson_nll_loss""": "p, q",
    "special.zeta": "above_one, p",
    """special.chebyshev_polynomial_t special.chebyshev_polynomial_u special.chebyshev_polynomial_v
    special.chebyshev_polynomial_w special.hermite_polynomial_h special.hermite_polynomial_he
    special.laguerre_polynomial_l special.legendre_polynomial_p special.shifted_chebyshev_polynomial_t
    special.shifted_chebyshev_polynomial_u special.shifted_chebyshev_polynomial_v
    special.shifted_chebyshev_polynomial_w""": "p, 5",
    "bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor gcd lcm": "i, j",
    "bitwise_not unique unique_consecutive mode": "i",
    "all any argwhere nonzero logical_not count_nonzero": "mask",
    "isin": "places, rows",
    "ldexp": "x, i",
    "binomial": "counts, p",
    "addcdiv addcmul lerp triplet_margin_loss F.triplet_margin_loss F.triplet_margin_with_distance_loss": "x, y, z",
    "margin_ranking_loss F.margin_ranking_loss": "x, y, signs",
    "hinge_embedding_loss F.hinge_embedding_loss F.soft_margin_loss": "x, signs",
    "F.gaussian_nll_loss": "x, y, p",
    """amax argmax cummax cummin cumprod cumsum frobenius_norm logcumsumexp logsumexp special.logsumexp log_softmax
    softmax special.log_softmax special.softmax F.log_softmax F.softmax F.softmin max median nanmedian mean var std_mean
    nansum unsqueeze unsqueeze_copy""": "x, 1",
    "amin min std nanmean": "x, 0",
    "imag real angle conj_physical view_as_real view_as_real_copy": "complexes",
    "view_as_complex view_as_complex_copy": "pairs",
    "diag_embed diagflat vander linalg.vander combinations": "row",
    "dot vdot": "vector, vector2",
    "outer ger block_diag cartesian_prod": "row, row2",
    "meshgrid": "row, row2, indexing='ij'",
    "mv broadcast_tensors": "x, row",
    "matmul mm linalg.matmul chain_matmul": "x, weight",
    "addmm": "y, x, weight",
    "addmv": "column, x, row",
    "addr": "x, column, row",
    "bmm": "batch, batch2",
    "addbmm baddbmm": "batch[0], batch, batch2",
    "linalg.multi_dot": "[x, weight, weight]",
    "einsum": "'bij,bkj->bik', batch, batch2",
    "kron": "projection, forms[0]",
    "cross linalg.cross": "points, points2, dim=1",
    "bilinear F.bilinear": "narrow, narrow, forms, scale",
    "pdist F.pdist": "narrow",
    "renorm": "x, 2, 0, 1",
    "cat stack concat concatenate hstack vstack row_stack dstack column_stack": "[x, y]",
    "bucketize": "x, edges",
    "searchsorted": "edges, x",
    """tensor_split hsplit vsplit unsafe_chunk chunk roll repeat_interleave kthvalue""": "x, 2",
    "split unsafe_split split_copy": "x, m // 3",
    "split_with_sizes unsafe_split_with_sizes split_with_sizes_copy": "x, (2, m - 2)",
    "tile Tensor.repeat": "x, (2, 1)",
    "dsplit": "image, 2",
    "swapaxes swapdims moveaxis movedim transpose select select_copy transpose_copy": "x, 0, 1",
    "flip": "x, (1,)",
    "permute permute_copy": "x, (1, 0)",
    "reshape Tensor.view view_copy": "x, (n, m)",
    "broadcast_to Tensor.expand expand_copy": "x, (2, m, n)",
    "Tensor.contiguous": "x.T",
    "narrow narrow_copy": "x, 1, 1, n // 2",
    "Tensor.unfold unfold_copy": "x, 1, 4, 2",
    "unflatten": "x, 0, (2, -1)",
    "as_strided as_strided_copy": "x, (m // 2, n // 2), (n, 2)",
    "as_strided_scatter": "x, row, (n,), (2,)",
    "select_scatter": "x, row, 0, 1",
    "slice_scatter": "x, y[::2], 0, 0, m, 2",
    "diagonal_scatter": "x, row",
    "quantile nanquantile": "x, 0.3, 1",
    "topk": "x, 4",
    "multinomial": "p, 4",
    "take": "x, places",
    "put": "x, places, vector[: len(places)], True",
    "take_along_dim": "x, columns, 1",
    "gather": "x, 1, columns",
    "scatter scatter_add": "x, 1, columns, y",
    "scatter_reduce": "x, 1, columns, y, 'amax'",
    "index_select": "x, 0, rows",
    "index_add": "x, 0, rows, y",
    "index_copy": "x, 0, order, y",
    "index_reduce": "x, 0, rows, y, 'mean'",
    "index_fill": "x, 0, rows, 1",
    "index_put": "x, (order,), y",
    "where": "mask, x, y",
    "masked_fill": "x, mask, 1",
    "masked_select": "x, mask",
    "masked_scatter": "x, mask, y",
    "nonzero_static": "mask, size=m * n // 2",
    "segment_reduce": "x, 'sum', lengths=t.full((m // 4,), 4)",
    "bincount": "places",
    "histogramdd": "points, [4, 4, 4]",
    "unravel_index": "places, (m, n)",
    "fill full_like clamp clip clamp_min clamp_max": "x, 1",
    "randint_like": "x, 100",
    "mvlgamma special.multigammaln": "above_one, 2",
    "polygamma special.polygamma": "2, p",
    "fake_quantize_per_tensor_affine": "x, 0.1, 0, -128, 127",
    "fake_quantize_per_channel_affine": "a, side, pivots * 0, 0, -128, 127",
    "scalar_tensor": "1.5",
    "arange randperm fft.fftfreq fft.rfftfreq bartlett_window blackman_window hamming_window hann_window": "m * n",
    "kaiser_window": "m * n",
    "linspace logspace": "0, 1, m * n",
    "range": "0, m * n",
    "eye tril_indices triu_indices empty ones zeros rand randn": "m, n",
    "empty_strided": "(m, n), (1, m)",
    "empty_permuted": "(m, n), (1, 0)",
    "full": "(m, n), 1.5",
    "randint": "0, 100, (m, n)",
    "normal": "x, 1.0",
    "stft": "x.view(b, -1), 4 * h, window=window, pad_mode='constant', return_complex=True",
    "istft": "spectra, 4 * h, window=window",
    """cholesky det inverse logdet lu slogdet linalg.cholesky linalg.cholesky_ex linalg.det linalg.eigh linalg.eigvalsh
    linalg.inv linalg.inv_ex linalg.ldl_factor linalg.ldl_factor_ex linalg.slogdet lobpcg""": "definite",
    """geqrf nuclear_norm pinverse qr svd trace linalg.cond linalg.eig linalg.eigvals linalg.lu linalg.lu_factor
    linalg.lu_factor_ex linalg.matrix_rank linalg.pinv linalg.qr linalg.svd linalg.svdvals""": "a",
    "matrix_exp linalg.matrix_exp cholesky_inverse": "lower",
    "matrix_power linalg.matrix_power": "lower, 5",
    "linalg.lstsq linalg.solve linalg.solve_ex": "definite, a",
    "cholesky_solve": "a, lower",
    "triangular_solve": "a, lower, False",
    "linalg.solve_triangular": "lower, a, upper=False",
    "lu_solve": "a, definite, pivots",
    "lu_unpack": "definite, pivots",
    "linalg.lu_solve linalg.ldl_solve": "definite, pivots, a",
    "orgqr linalg.householder_product": "lower, side",
    "ormqr": "lower, side, a",
    "linalg.svd_truncated": "a, 2",
    "linalg.tensorinv": "definite, 1",
    "linalg.tensorsolve": "definite, side",
    "lstm": "steps, [state, state], gates4, False, 1, 0.0, True, False, False",
    "gru": "steps, state, gates3, False, 1, 0.0, True, False, False",
    "rnn_tanh rnn_relu": "steps, state, gates1, False, 1, 0.0, True, False, False",
    "lstm_cell": "x, [y, z], *cell4",
    "gru_cell": "x, y, *cell3",
    "rnn_relu_cell rnn_tanh_cell": "x, y, *cell1",
    "F.multi_head_attention_forward": "*[steps] * 3, c, 2, projections, None, None, None, False, 0.0, projection, None",
    "F.scaled_dot_product_attention": "heads, heads2, heads2",
    **{
        f"F.{kind}_pool{rank}d{suffix} {kind}_pool{rank}d{suffix}": f"{x}, {arguments}"
        for rank, x in enumerate(("signal", "image", "volume"), 1)
        for suffix in ("", "_with_indices")
        for kind, arguments in {
            "adaptive_avg": "5",
            "adaptive_max": "5",
            "avg": "2",
            "max": "3, 2, 1",
            "lp": "2, 2",
            "fractional_max": "2, 3",
        }.items()
    },
    **{f"F.max_unpool{rank}d": f"{x}, winners{rank}, 2" for rank, x in enumerate(("signal", "image", "volume"), 1)},
    **{
        f"F.{kind}{rank}d {kind}{rank}d": f"{x}, filters{rank}"
        for rank, x in enumerate(("signal", "image", "volume"), 1)
        for kind in ("conv", "conv_transpose")
    },
    "convolution": "image, filters2, scale, (2, 2), (1, 1), (1, 1), False, (0, 0), 1",
    "conv_tbc F.conv_tbc": "steps, forms[:3], scale",
    "batch_norm instance_norm": "image, scale, shift, None, None, True, 0.1, 1e-5, False",
    "F.batch_norm": "image, None, None, scale, shift, True",
    "F.instance_norm F.dropout2d": "image",
    "F.dropout1d": "signal",
    "F.dropout3d": "volume",
    "layer_norm rms_norm F.layer_norm F.rms_norm": "x, (n,), row",
    """group_norm channel_shuffle pixel_shuffle pixel_unshuffle F.group_norm F.channel_shuffle F.pixel_shuffle
    F.pixel_unshuffle""": "image, 2",
    "F.local_response_norm F.unfold": "image, 3",
    "F.fold": "patches, (h, h), 3",
    "F.interpolate": "image, (h + 5, h - 3), mode='bicubic'",
    "F.upsample F.upsample_bilinear F.upsample_nearest": "image, 2 * h",
    "F.grid_sample": "image, grid, align_corners=False",
    "grid_sampler": "image, grid, 1, 1, True",
    "grid_sampler_2d": "image, grid, 2, 2, False",
    "grid_sampler_3d": "volume, grid3, 0, 0, False",
    "affine_grid_generator F.affine_grid": "theta, (b * c, 1, h, h), False",
    """dropout feature_dropout alpha_dropout feature_alpha_dropout F.alpha_dropout
    F.feature_alpha_dropout""": "x, 0.2, True",
    "constant_pad_nd": "image, (1, 1, 1, 1)",
    "F.pad": "image, (1, 2, 1, 2), 'circular'",
    "prelu F.prelu": "image, scale",
    "threshold F.threshold": "x, 0, 1",
    "embedding": "x, bags",
    "F.embedding F.embedding_bag": "bags, x",
    "F.one_hot": "labels, n",
    "F.cross_entropy F.nll_loss F.multi_margin_loss": "x, labels",
    "F.multilabel_margin_loss": "narrow, t.nn.functional.pad(labels[:, None] % c, (0, c - 1), value=-1)",
    "cosine_embedding_loss F.cosine_embedding_loss": "x, y, signs[:, 0].detach()",
    "F.linear_cross_entropy": "x, weight, labels",
    "poisson_nll_loss": "p, q, True, False, 1e-8, 1",
    "ctc_loss F.ctc_loss": "frames, letters, (3 * h,) * 2 * b, (h // 2,) * 2 * b",
}
_BY_NAME = {name: arguments for names, arguments in _ARGUMENTS.items() for name in names.split()}


def op_names():
    """As the table above has them."""
    for heading, rows in re.findall(r"^## `(.+)`\n((?:(?!## ).*\n)+)", PAGE.read_text(encoding="utf-8"), re.MULTILINE):
        prefix = PREFIXES.get(heading, heading.removeprefix("lamina.") + ".")
        yield from (prefix + name for name in re.findall(r"^\| `(\w+)`", rows, re.MULTILINE))


def call_of(name):
    """The op's call, where `t` is the library and `F` its `nn.functional`. By default it is given one matrix."""
    arguments = _BY_NAME.get(name, "x")
    if not name.startswith("Tensor."):
        return f"{name if name.startswith('F.') else 't.' + name}({arguments})"
    (owner, _, others), member = arguments.partition(", "), name.removeprefix("Tensor.")
    return f"{owner}.{member}" if member in ("H", "T", "mH", "mT") else f"{owner}.{member}({others})"


def scope_for(t, call, size, dtype, seed=0):
    """The names that a call uses, with the same values in every library."""
    rng = np.random.default_rng(seed)

    def floats(array):
        return t.tensor(array * 1.0 if getattr(t, dtype).is_floating_point else array * 30).to(getattr(t, dtype))

    scope = SIZES[size] | {"t": t, "F": t.nn.functional, "np": np, "rng": rng, "floats": floats}
    scope["normal"] = lambda *shape: floats(rng.standard_normal(shape))
    scope["uniform"] = lambda *shape: floats(rng.uniform(0.05, 0.95, shape))
    scope["integers"] = lambda low, high, *shape: t.tensor(rng.integers(low, high, shape))

    def define(text):
        for name in compile(text, text, "eval").co_names:
            if name in INPUTS and name not in scope:
                define(INPUTS[name])
                scope[name] = eval(INPUTS[name], scope)

    define(call)
    return scope


def leaves_in(t, scope):
    """The floating-point tensors of a scope, which from now on require gradients."""
    flat = [x for value in scope.values() for x in (value if isinstance(value, list) else [value])]
    return [x.requires_grad_() for x in flat if t.is_tensor(x) and (x.is_floating_point() or x.is_complex())]
