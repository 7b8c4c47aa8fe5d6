"""A small valid call of every public op, for `generate_op_table.py`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import lamina


class Values:
    """A tensor of the dtype under trial. Its 2 × 2 matrices are positive definite, and floats lie inside (0, 1)."""

    def __init__(self, *shape: int) -> None:
        self.numbers = np.resize([2, 1, 1, 3], shape)

    def make(self, dtype: lamina.dtype, device: str) -> lamina.Tensor:
        numbers = self.numbers / 4 if dtype.is_differentiable else self.numbers
        return lamina.from_numpy(numbers.copy()).to(device).to(dtype)


class Fixed(NamedTuple):
    """Indices or a mask, whose dtype is not under trial."""

    values: list[Any]
    dtype: lamina.dtype = lamina.int64

    def make(self, dtype: lamina.dtype, device: str) -> lamina.Tensor:
        return lamina.tensor(self.values, dtype=self.dtype, device=device)


VECTOR, MATRIX, CUBE, IMAGE, VOLUME = (Values(*[2] * rank) for rank in range(1, 6))
INDEX, GRID = Fixed([1, 0]), Fixed([[1, 0], [0, 1]])
MASK, PIVOTS = Fixed([[True, False], [False, True]], lamina.bool), Fixed([1, 2], lamina.int32)

# These compute nothing from elements: they are settings, transforms, files, and questions about a tensor.
NOT_OPS = """are_deterministic_algorithms_enabled clear_autocast_cache get_autocast_cpu_dtype get_autocast_dtype
    get_autocast_gpu_dtype get_default_device get_deterministic_debug_mode get_device get_float32_matmul_precision
    get_num_interop_threads is_anomaly_check_nan_enabled is_anomaly_enabled is_autocast_cache_enabled
    is_autocast_cpu_enabled is_autocast_enabled is_deterministic_algorithms_warn_only_enabled is_inference
    is_inference_mode_enabled is_storage is_warn_always_enabled set_anomaly_enabled set_autocast_cache_enabled
    set_autocast_dtype set_autocast_enabled set_default_device set_default_tensor_type set_deterministic_debug_mode
    set_float32_matmul_precision set_flush_denormal set_num_interop_threads set_warn_always use_deterministic_algorithms
    alias_torch asarray frombuffer from_file is_same_size
    compile explain fused fusion profile span einsum_plan load save from_dlpack from_numpy can_cast
    get_default_dtype set_default_dtype get_num_threads set_num_threads set_printoptions seed initial_seed manual_seed
    get_rng_state set_rng_state is_grad_enabled is_complex is_conj is_neg is_floating_point is_tensor numel tensor
    as_tensor broadcast_shapes is_nonzero is_signed result_type promote_types vmap"""

_ARGUMENTS: dict[str, tuple[Any, ...]] = {
    "dot vdot outer": (VECTOR, VECTOR),
    "lstm": (CUBE, [Values(1, 2, 2)] * 2, [Values(8, 2)] * 2, False, 1, 0.0, False, False, False),
    "gru": (CUBE, Values(1, 2, 2), [Values(6, 2)] * 2, False, 1, 0.0, False, False, False),
    "rnn_tanh rnn_relu": (CUBE, Values(1, 2, 2), [MATRIX] * 2, False, 1, 0.0, False, False, False),
    "F.multi_head_attention_forward": (*[CUBE] * 3, 2, 1, Values(6, 2), None, None, None, False, 0.0, MATRIX, None),
    "lstm_cell": (MATRIX, [MATRIX] * 2, Values(8, 2), Values(8, 2)),
    "gru_cell": (MATRIX, MATRIX, Values(6, 2), Values(6, 2)),
    "unsqueeze unsqueeze_copy": (MATRIX, 0),
    "mv": (MATRIX, VECTOR),
    "ger": (VECTOR, VECTOR),
    "vander": (VECTOR,),
    "chain_matmul": (MATRIX, MATRIX),
    "fake_quantize_per_tensor_affine": (MATRIX, 0.1, 0, 0, 9),
    "fake_quantize_per_channel_affine": (MATRIX, Fixed([0.1, 0.2], lamina.float32), INDEX, 0, 0, 9),
    "addmv": (VECTOR, MATRIX, VECTOR),
    "addr": (MATRIX, VECTOR, VECTOR),
    "addbmm baddbmm": (MATRIX, CUBE, CUBE),
    "renorm": (MATRIX, 2, 0, 1),
    "bmm": (CUBE, CUBE),
    "cat stack linalg.multi_dot": ([MATRIX, MATRIX],),
    "concat concatenate hstack vstack row_stack dstack column_stack": ([MATRIX, MATRIX],),
    "atleast_1d atleast_2d atleast_3d": (VECTOR,),
    "block_diag cartesian_prod meshgrid bucketize": (VECTOR, VECTOR),
    "combinations": (VECTOR,),
    "tensor_split hsplit vsplit unsafe_chunk unsafe_split tile repeat_interleave kthvalue": (MATRIX, 2),
    "dsplit": (CUBE, 2),
    "split_with_sizes unsafe_split_with_sizes": (MATRIX, (1, 1)),
    "swapaxes swapdims moveaxis": (MATRIX, 0, 1),
    "quantile nanquantile": (MATRIX, 0.25),
    "as_strided": (MATRIX, (2,), (2,)),
    "as_strided_scatter": (MATRIX, VECTOR, (2,), (2,)),
    "take": (MATRIX, INDEX),
    "take_along_dim": (MATRIX, GRID, 0),
    "put": (MATRIX, INDEX, VECTOR),
    "masked_scatter": (MATRIX, MASK, VECTOR),
    "scatter_reduce": (MATRIX, 0, GRID, MATRIX, "prod"),
    "index_reduce": (MATRIX, 0, INDEX, MATRIX, "prod"),
    "index_fill": (MATRIX, 0, INDEX, 1),
    "as_strided_copy": (MATRIX, (2,), (2,)),
    "expand_copy view_copy": (MATRIX, (2, 2)),
    "permute_copy": (MATRIX, (1, 0)),
    "select_copy transpose_copy": (MATRIX, 0, 1),
    "narrow_copy unfold_copy": (MATRIX, 0, 1, 1),
    "split_copy histogramdd": (MATRIX, 2),
    "split_with_sizes_copy": (MATRIX, (1, 1)),
    "select_scatter": (MATRIX, VECTOR, 0, 1),
    "diagonal_scatter": (MATRIX, VECTOR),
    "bincount": (VECTOR,),
    "segment_reduce": (MATRIX, "sum"),
    "scalar_tensor": (1,),
    "logspace range": (0, 1, 2),
    "empty_strided empty_permuted": ((2, 2), (1, 0)),
    "tril_indices triu_indices": (2, 2),
    "unravel_index": (MATRIX, (2, 2)),
    "broadcast_tensors": (MATRIX, VECTOR),
    "einsum": ("ij,jk", MATRIX, MATRIX),
    "cross linalg.cross": (Values(3), Values(3)),
    "where": (MASK, MATRIX, MATRIX),
    "masked_fill": (MATRIX, MASK, 1),
    "masked_select": (MATRIX, MASK),
    "gather": (MATRIX, 0, GRID),
    "scatter scatter_add": (MATRIX, 0, GRID, MATRIX),
    "index_select": (MATRIX, 0, INDEX),
    "index_add index_copy": (MATRIX, 0, INDEX, MATRIX),
    "index_put": (MATRIX, [INDEX], MATRIX),
    "broadcast_to reshape Tensor.view Tensor.expand Tensor.repeat": (MATRIX, (2, 2)),
    "permute": (MATRIX, (1, 0)),
    "movedim transpose select": (MATRIX, 0, 1),
    "narrow Tensor.unfold": (MATRIX, 0, 1, 1),
    "unflatten": (MATRIX, 0, (1, 2)),
    "chunk split roll flip topk multinomial fill full_like clamp clip clamp_min clamp_max": (MATRIX, 1),
    "mvlgamma special.multigammaln": (MATRIX, 1),
    "matrix_power linalg.matrix_power randint_like": (MATRIX, 2),
    "polygamma special.polygamma": (1, MATRIX),
    "stft": (Values(8), 4, None, None, Values(4), True, "reflect", False, False, True),
    "istft": (Values(4, 4), 4),
    "lu_solve": (MATRIX, MATRIX, PIVOTS),
    "lu_unpack": (MATRIX, PIVOTS),
    "linalg.lu_solve linalg.ldl_solve": (MATRIX, PIVOTS, MATRIX),
    "orgqr linalg.householder_product": (MATRIX, VECTOR),
    "ormqr": (MATRIX, VECTOR, MATRIX),
    "linalg.svd_truncated linalg.tensorinv": (MATRIX, 1),
    "linalg.tensorsolve": (MATRIX, VECTOR),
    "arange eye randperm fft.fftfreq fft.rfftfreq": (2,),
    "bartlett_window blackman_window hamming_window hann_window kaiser_window": (2,),
    "empty ones zeros rand randn": ((2,),),
    "full": ((2,), 1),
    "linspace": (0, 1, 2),
    "randint": (0, 2, (2,)),
    "normal": (MATRIX, 1.0),
    "F.adaptive_avg_pool1d F.adaptive_max_pool1d F.avg_pool1d F.max_pool1d": (CUBE, 2),
    "F.adaptive_avg_pool2d F.adaptive_max_pool2d F.avg_pool2d F.max_pool2d": (IMAGE, 2),
    "F.conv1d F.conv_transpose1d": (CUBE, CUBE),
    "F.conv2d F.conv_transpose2d": (IMAGE, IMAGE),
    "F.conv3d F.conv_transpose3d": (VOLUME, VOLUME),
    "F.batch_norm": (MATRIX, None, None, VECTOR, VECTOR, True),
    "F.layer_norm F.rms_norm": (MATRIX, (2,)),
    "F.group_norm": (CUBE, 1),
    "F.interpolate": (CUBE, 4),
    "F.dropout1d": (CUBE,),
    "F.dropout2d": (IMAGE,),
    "F.cross_entropy F.nll_loss": (MATRIX, INDEX),
    "F.embedding": (INDEX, MATRIX),
    "F.pad": (MATRIX, (1, 1)),
    "F.prelu": (MATRIX, VECTOR),
    "F.threshold": (MATRIX, 0, 1),
    "F.scaled_dot_product_attention": (IMAGE, IMAGE, IMAGE),
    "trace": (MATRIX,),
    "F.adaptive_avg_pool3d F.adaptive_max_pool3d F.avg_pool3d F.max_pool3d max_pool3d": (VOLUME, 2),
    "adaptive_avg_pool1d adaptive_max_pool1d avg_pool1d max_pool1d max_pool1d_with_indices": (CUBE, 2),
    "F.adaptive_max_pool1d_with_indices F.max_pool1d_with_indices": (CUBE, 2),
    "F.adaptive_max_pool2d_with_indices F.max_pool2d_with_indices max_pool2d": (IMAGE, 2),
    "F.adaptive_max_pool3d_with_indices F.max_pool3d_with_indices": (VOLUME, 2),
    "F.lp_pool1d": (CUBE, 2, 2),
    "F.lp_pool2d F.fractional_max_pool2d F.fractional_max_pool2d_with_indices": (IMAGE, 2, 1),
    "F.lp_pool3d F.fractional_max_pool3d F.fractional_max_pool3d_with_indices": (VOLUME, 2, 1),
    "F.max_unpool1d": (MATRIX, GRID, 2),
    "F.max_unpool2d": (Values(1, 2, 2), Fixed([[[0, 2], [8, 10]]]), 2),
    "F.max_unpool3d": (Values(1, 1, 2, 2), Fixed([[[[0, 2], [8, 10]]]]), 2),
    "conv1d conv_transpose1d": (CUBE, CUBE),
    "conv2d conv_transpose2d": (IMAGE, IMAGE),
    "conv3d conv_transpose3d": (VOLUME, VOLUME),
    "convolution": (CUBE, CUBE, None, 1, 0, 1, False, 0, 1),
    "conv_tbc F.conv_tbc": (CUBE, CUBE, VECTOR),
    "batch_norm instance_norm": (CUBE, VECTOR, VECTOR, None, None, True, 0.1, 1e-5, False),
    "F.instance_norm F.dropout3d": (CUBE,),
    "layer_norm rms_norm": (MATRIX, (2,)),
    "group_norm F.local_response_norm channel_shuffle F.channel_shuffle F.unfold": (CUBE, 1),
    "pixel_shuffle pixel_unshuffle F.pixel_shuffle F.pixel_unshuffle": (Values(4, 2, 2), 2),
    "F.fold": (MATRIX, (1, 2), 1),
    "F.upsample F.upsample_bilinear F.upsample_nearest": (IMAGE, 4),
    "F.grid_sample": (IMAGE, IMAGE),
    "grid_sampler grid_sampler_2d": (IMAGE, IMAGE, 0, 0, False),
    "grid_sampler_3d": (VOLUME, Values(2, 1, 1, 1, 3), 0, 0, False),
    "affine_grid_generator F.affine_grid": (Values(1, 2, 3), (1, 1, 2, 2), False),
    "dropout feature_dropout alpha_dropout feature_alpha_dropout": (MATRIX, 0.5, True),
    "constant_pad_nd": (MATRIX, (1, 1)),
    "prelu": (MATRIX, VECTOR),
    "threshold": (MATRIX, 0, 1),
    "bilinear F.bilinear": (MATRIX, MATRIX, CUBE),
    "embedding F.multi_margin_loss": (MATRIX, INDEX),
    "F.embedding_bag": (GRID, MATRIX),
    "F.multilabel_margin_loss": (MATRIX, Fixed([[1, -1], [0, -1]])),
    "cosine_embedding_loss F.cosine_embedding_loss F.linear_cross_entropy": (MATRIX, MATRIX, INDEX),
    "poisson_nll_loss": (MATRIX, MATRIX, True, False, 1e-8, 1),
    "ctc_loss F.ctc_loss": (MATRIX, Fixed([1]), 2, 1),
}
_BY_NAME = {name: arguments for names, arguments in _ARGUMENTS.items() for name in names.split()}
_KEYWORDS = {
    "segment_reduce": {"lengths": Fixed([1, 1])},
    "nonzero_static": {"size": 2},
    "linalg.solve_triangular": {"upper": True},
}


def sample(name: str, function: Callable[..., Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """An op's arguments. Unless they are listed above, each required one is a matrix, or 0 if it is `dim`."""
    parameters = inspect.signature(function).parameters.values()
    required = [x.name for x in parameters if x.default is x.empty and x.kind <= x.POSITIONAL_OR_KEYWORD]
    return _BY_NAME.get(name) or tuple(0 if x == "dim" else MATRIX for x in required), _KEYWORDS.get(name, {})
