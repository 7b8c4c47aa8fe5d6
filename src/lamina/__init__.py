"""Lamina: tensors, autodiff and deep learning with PyTorch's API, in Python down to the vector instruction."""

import importlib
import sys
import typing
from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

from lamina.autodiff.grad_mode import enable_grad as enable_grad
from lamina.autodiff.grad_mode import inference_mode as inference_mode
from lamina.autodiff.grad_mode import is_grad_enabled as is_grad_enabled
from lamina.autodiff.grad_mode import is_inference_mode_enabled as is_inference_mode_enabled
from lamina.autodiff.grad_mode import no_grad as no_grad
from lamina.autodiff.grad_mode import set_grad_enabled as set_grad_enabled
from lamina.autodiff.tape.anomalies import is_anomaly_check_nan_enabled as is_anomaly_check_nan_enabled
from lamina.autodiff.tape.anomalies import is_anomaly_enabled as is_anomaly_enabled
from lamina.autodiff.tape.anomalies import set_anomaly_enabled as set_anomaly_enabled
from lamina.base import old_paths, public_names
from lamina.core.device import device as device
from lamina.core.device import get_default_device as get_default_device
from lamina.core.device import set_default_device as set_default_device
from lamina.core.dtypes import bfloat16 as bfloat16
from lamina.core.dtypes import bool as bool
from lamina.core.dtypes import can_cast as can_cast
from lamina.core.dtypes import complex64 as complex64
from lamina.core.dtypes import complex128 as complex128
from lamina.core.dtypes import dtype as dtype
from lamina.core.dtypes import finfo as finfo
from lamina.core.dtypes import float16 as float16
from lamina.core.dtypes import float32 as float32
from lamina.core.dtypes import float64 as float64
from lamina.core.dtypes import get_default_dtype as get_default_dtype
from lamina.core.dtypes import iinfo as iinfo
from lamina.core.dtypes import int8 as int8
from lamina.core.dtypes import int16 as int16
from lamina.core.dtypes import int32 as int32
from lamina.core.dtypes import int64 as int64
from lamina.core.dtypes import promote_types as promote_types
from lamina.core.dtypes import uint8 as uint8
from lamina.core.errors import OutOfMemoryError as OutOfMemoryError
from lamina.core.memory_formats import channels_last as channels_last
from lamina.core.memory_formats import channels_last_3d as channels_last_3d
from lamina.core.memory_formats import contiguous_format as contiguous_format
from lamina.core.memory_formats import layout as layout
from lamina.core.memory_formats import memory_format as memory_format
from lamina.core.memory_formats import preserve_format as preserve_format
from lamina.core.memory_formats import sparse_bsc as sparse_bsc
from lamina.core.memory_formats import sparse_bsr as sparse_bsr
from lamina.core.memory_formats import sparse_coo as sparse_coo
from lamina.core.memory_formats import sparse_csc as sparse_csc
from lamina.core.memory_formats import sparse_csr as sparse_csr
from lamina.core.memory_formats import strided as strided
from lamina.core.spec import Size as Size
from lamina.core.tensor import Tensor as Tensor
from lamina.devices.cpu.runtime.threads import get_num_threads as get_num_threads
from lamina.devices.cpu.runtime.threads import set_num_threads as set_num_threads
from lamina.ops.array.arranging import atleast_1d as atleast_1d
from lamina.ops.array.arranging import atleast_2d as atleast_2d
from lamina.ops.array.arranging import atleast_3d as atleast_3d
from lamina.ops.array.arranging import block_diag as block_diag
from lamina.ops.array.arranging import broadcast_shapes as broadcast_shapes
from lamina.ops.array.arranging import cartesian_prod as cartesian_prod
from lamina.ops.array.arranging import column_stack as column_stack
from lamina.ops.array.arranging import combinations as combinations
from lamina.ops.array.arranging import concat as concat
from lamina.ops.array.arranging import concatenate as concatenate
from lamina.ops.array.arranging import dstack as dstack
from lamina.ops.array.arranging import flip as flip
from lamina.ops.array.arranging import fliplr as fliplr
from lamina.ops.array.arranging import flipud as flipud
from lamina.ops.array.arranging import hstack as hstack
from lamina.ops.array.arranging import meshgrid as meshgrid
from lamina.ops.array.arranging import moveaxis as moveaxis
from lamina.ops.array.arranging import ravel as ravel
from lamina.ops.array.arranging import repeat_interleave as repeat_interleave
from lamina.ops.array.arranging import roll as roll
from lamina.ops.array.arranging import rot90 as rot90
from lamina.ops.array.arranging import row_stack as row_stack
from lamina.ops.array.arranging import swapaxes as swapaxes
from lamina.ops.array.arranging import swapdims as swapdims
from lamina.ops.array.arranging import tile as tile
from lamina.ops.array.arranging import vstack as vstack
from lamina.ops.array.as_strided import as_strided as as_strided
from lamina.ops.array.as_strided import as_strided_scatter as as_strided_scatter
from lamina.ops.array.buffers import asarray as asarray
from lamina.ops.array.buffers import empty_permuted as empty_permuted
from lamina.ops.array.buffers import empty_strided as empty_strided
from lamina.ops.array.buffers import frombuffer as frombuffer
from lamina.ops.array.buffers import scalar_tensor as scalar_tensor
from lamina.ops.array.conversion import clone as clone
from lamina.ops.array.conversion import fill as fill
from lamina.ops.array.creation import as_tensor as as_tensor
from lamina.ops.array.creation import empty as empty
from lamina.ops.array.creation import empty_like as empty_like
from lamina.ops.array.creation import eye as eye
from lamina.ops.array.creation import full as full
from lamina.ops.array.creation import full_like as full_like
from lamina.ops.array.creation import ones as ones
from lamina.ops.array.creation import ones_like as ones_like
from lamina.ops.array.creation import set_default_dtype as set_default_dtype
from lamina.ops.array.creation import tensor as tensor
from lamina.ops.array.creation import zeros as zeros
from lamina.ops.array.creation import zeros_like as zeros_like
from lamina.ops.array.diagonals import diag as diag
from lamina.ops.array.diagonals import diag_embed as diag_embed
from lamina.ops.array.diagonals import diagflat as diagflat
from lamina.ops.array.diagonals import diagonal as diagonal
from lamina.ops.array.diagonals import tril as tril
from lamina.ops.array.diagonals import triu as triu
from lamina.ops.array.gathering import argwhere as argwhere
from lamina.ops.array.gathering import gather as gather
from lamina.ops.array.gathering import index_select as index_select
from lamina.ops.array.gathering import masked_select as masked_select
from lamina.ops.array.gathering import nonzero as nonzero
from lamina.ops.array.gathering import nonzero_static as nonzero_static
from lamina.ops.array.gathering import take as take
from lamina.ops.array.gathering import take_along_dim as take_along_dim
from lamina.ops.array.index_generators import tril_indices as tril_indices
from lamina.ops.array.index_generators import triu_indices as triu_indices
from lamina.ops.array.index_generators import unravel_index as unravel_index
from lamina.ops.array.indexing import index_put as index_put
from lamina.ops.array.indexing import index_put_ as index_put_
from lamina.ops.array.joining import cat as cat
from lamina.ops.array.joining import stack as stack
from lamina.ops.array.ranges import arange as arange
from lamina.ops.array.ranges import linspace as linspace
from lamina.ops.array.ranges import logspace as logspace
from lamina.ops.array.ranges import range as range
from lamina.ops.array.scattering import index_add as index_add
from lamina.ops.array.scattering import index_copy as index_copy
from lamina.ops.array.scattering import index_fill as index_fill
from lamina.ops.array.scattering import index_reduce as index_reduce
from lamina.ops.array.scattering import masked_scatter as masked_scatter
from lamina.ops.array.scattering import put as put
from lamina.ops.array.scattering import scatter as scatter
from lamina.ops.array.scattering import scatter_add as scatter_add
from lamina.ops.array.scattering import scatter_reduce as scatter_reduce
from lamina.ops.array.searching import bucketize as bucketize
from lamina.ops.array.searching import isin as isin
from lamina.ops.array.searching import searchsorted as searchsorted
from lamina.ops.array.sorting import argsort as argsort
from lamina.ops.array.sorting import msort as msort
from lamina.ops.array.sorting import sort as sort
from lamina.ops.array.sorting import topk as topk
from lamina.ops.array.splitting import chunk as chunk
from lamina.ops.array.splitting import dsplit as dsplit
from lamina.ops.array.splitting import hsplit as hsplit
from lamina.ops.array.splitting import split as split
from lamina.ops.array.splitting import split_with_sizes as split_with_sizes
from lamina.ops.array.splitting import tensor_split as tensor_split
from lamina.ops.array.splitting import unbind as unbind
from lamina.ops.array.splitting import unsafe_chunk as unsafe_chunk
from lamina.ops.array.splitting import unsafe_split as unsafe_split
from lamina.ops.array.splitting import unsafe_split_with_sizes as unsafe_split_with_sizes
from lamina.ops.array.splitting import vsplit as vsplit
from lamina.ops.array.unique import unique as unique
from lamina.ops.array.unique import unique_consecutive as unique_consecutive
from lamina.ops.array.views import broadcast_tensors as broadcast_tensors
from lamina.ops.array.views import broadcast_to as broadcast_to
from lamina.ops.array.views import detach as detach
from lamina.ops.array.views import detach_ as detach_
from lamina.ops.array.views import flatten as flatten
from lamina.ops.array.views import movedim as movedim
from lamina.ops.array.views import narrow as narrow
from lamina.ops.array.views import permute as permute
from lamina.ops.array.views import reshape as reshape
from lamina.ops.array.views import select as select
from lamina.ops.array.views import squeeze as squeeze
from lamina.ops.array.views import t as t
from lamina.ops.array.views import transpose as transpose
from lamina.ops.array.views import unflatten as unflatten
from lamina.ops.array.views import unsqueeze as unsqueeze
from lamina.ops.einsum import einsum as einsum
from lamina.ops.einsum import einsum_plan as einsum_plan
from lamina.ops.einsum import kron as kron
from lamina.ops.einsum import tensordot as tensordot
from lamina.ops.elementwise.arithmetic import add as add
from lamina.ops.elementwise.arithmetic import addcdiv as addcdiv
from lamina.ops.elementwise.arithmetic import addcmul as addcmul
from lamina.ops.elementwise.arithmetic import atan2 as atan2
from lamina.ops.elementwise.arithmetic import bitwise_and as bitwise_and
from lamina.ops.elementwise.arithmetic import bitwise_left_shift as bitwise_left_shift
from lamina.ops.elementwise.arithmetic import bitwise_or as bitwise_or
from lamina.ops.elementwise.arithmetic import bitwise_right_shift as bitwise_right_shift
from lamina.ops.elementwise.arithmetic import bitwise_xor as bitwise_xor
from lamina.ops.elementwise.arithmetic import clamp as clamp
from lamina.ops.elementwise.arithmetic import clamp_max as clamp_max
from lamina.ops.elementwise.arithmetic import clamp_min as clamp_min
from lamina.ops.elementwise.arithmetic import copysign as copysign
from lamina.ops.elementwise.arithmetic import div as div
from lamina.ops.elementwise.arithmetic import floor_divide as floor_divide
from lamina.ops.elementwise.arithmetic import fmod as fmod
from lamina.ops.elementwise.arithmetic import heaviside as heaviside
from lamina.ops.elementwise.arithmetic import hypot as hypot
from lamina.ops.elementwise.arithmetic import lerp as lerp
from lamina.ops.elementwise.arithmetic import masked_fill as masked_fill
from lamina.ops.elementwise.arithmetic import maximum as maximum
from lamina.ops.elementwise.arithmetic import minimum as minimum
from lamina.ops.elementwise.arithmetic import mul as mul
from lamina.ops.elementwise.arithmetic import pow as pow
from lamina.ops.elementwise.arithmetic import remainder as remainder
from lamina.ops.elementwise.arithmetic import result_type as result_type
from lamina.ops.elementwise.arithmetic import rsub as rsub
from lamina.ops.elementwise.arithmetic import sub as sub
from lamina.ops.elementwise.arithmetic import true_divide as true_divide
from lamina.ops.elementwise.arithmetic import where as where
from lamina.ops.elementwise.comparison import allclose as allclose
from lamina.ops.elementwise.comparison import eq as eq
from lamina.ops.elementwise.comparison import equal as equal
from lamina.ops.elementwise.comparison import ge as ge
from lamina.ops.elementwise.comparison import gt as gt
from lamina.ops.elementwise.comparison import isclose as isclose
from lamina.ops.elementwise.comparison import le as le
from lamina.ops.elementwise.comparison import logical_and as logical_and
from lamina.ops.elementwise.comparison import logical_or as logical_or
from lamina.ops.elementwise.comparison import logical_xor as logical_xor
from lamina.ops.elementwise.comparison import lt as lt
from lamina.ops.elementwise.comparison import ne as ne
from lamina.ops.elementwise.complex_numbers import adjoint as adjoint
from lamina.ops.elementwise.complex_numbers import angle as angle
from lamina.ops.elementwise.complex_numbers import complex as complex
from lamina.ops.elementwise.complex_numbers import conj as conj
from lamina.ops.elementwise.complex_numbers import conj_physical as conj_physical
from lamina.ops.elementwise.complex_numbers import imag as imag
from lamina.ops.elementwise.complex_numbers import is_conj as is_conj
from lamina.ops.elementwise.complex_numbers import is_neg as is_neg
from lamina.ops.elementwise.complex_numbers import isreal as isreal
from lamina.ops.elementwise.complex_numbers import polar as polar
from lamina.ops.elementwise.complex_numbers import real as real
from lamina.ops.elementwise.complex_numbers import resolve_conj as resolve_conj
from lamina.ops.elementwise.complex_numbers import resolve_neg as resolve_neg
from lamina.ops.elementwise.complex_numbers import sgn as sgn
from lamina.ops.elementwise.complex_numbers import view_as_complex as view_as_complex
from lamina.ops.elementwise.complex_numbers import view_as_real as view_as_real
from lamina.ops.elementwise.floating_point import deg2rad as deg2rad
from lamina.ops.elementwise.floating_point import float_power as float_power
from lamina.ops.elementwise.floating_point import fmax as fmax
from lamina.ops.elementwise.floating_point import fmin as fmin
from lamina.ops.elementwise.floating_point import frexp as frexp
from lamina.ops.elementwise.floating_point import isneginf as isneginf
from lamina.ops.elementwise.floating_point import isposinf as isposinf
from lamina.ops.elementwise.floating_point import ldexp as ldexp
from lamina.ops.elementwise.floating_point import logaddexp as logaddexp
from lamina.ops.elementwise.floating_point import logaddexp2 as logaddexp2
from lamina.ops.elementwise.floating_point import nan_to_num as nan_to_num
from lamina.ops.elementwise.floating_point import nextafter as nextafter
from lamina.ops.elementwise.floating_point import rad2deg as rad2deg
from lamina.ops.elementwise.floating_point import signbit as signbit
from lamina.ops.elementwise.gcd_lcm import gcd as gcd
from lamina.ops.elementwise.gcd_lcm import gcd_ as gcd_
from lamina.ops.elementwise.gcd_lcm import lcm as lcm
from lamina.ops.elementwise.gcd_lcm import lcm_ as lcm_
from lamina.ops.elementwise.unary import abs as abs
from lamina.ops.elementwise.unary import acos as acos
from lamina.ops.elementwise.unary import acosh as acosh
from lamina.ops.elementwise.unary import asin as asin
from lamina.ops.elementwise.unary import asinh as asinh
from lamina.ops.elementwise.unary import atan as atan
from lamina.ops.elementwise.unary import atanh as atanh
from lamina.ops.elementwise.unary import bitwise_not as bitwise_not
from lamina.ops.elementwise.unary import ceil as ceil
from lamina.ops.elementwise.unary import cos as cos
from lamina.ops.elementwise.unary import cosh as cosh
from lamina.ops.elementwise.unary import erf as erf
from lamina.ops.elementwise.unary import erfc as erfc
from lamina.ops.elementwise.unary import exp as exp
from lamina.ops.elementwise.unary import exp2 as exp2
from lamina.ops.elementwise.unary import expm1 as expm1
from lamina.ops.elementwise.unary import floor as floor
from lamina.ops.elementwise.unary import frac as frac
from lamina.ops.elementwise.unary import isfinite as isfinite
from lamina.ops.elementwise.unary import isinf as isinf
from lamina.ops.elementwise.unary import isnan as isnan
from lamina.ops.elementwise.unary import log as log
from lamina.ops.elementwise.unary import log1p as log1p
from lamina.ops.elementwise.unary import log2 as log2
from lamina.ops.elementwise.unary import log10 as log10
from lamina.ops.elementwise.unary import logical_not as logical_not
from lamina.ops.elementwise.unary import neg as neg
from lamina.ops.elementwise.unary import positive as positive
from lamina.ops.elementwise.unary import reciprocal as reciprocal
from lamina.ops.elementwise.unary import round as round
from lamina.ops.elementwise.unary import rsqrt as rsqrt
from lamina.ops.elementwise.unary import sigmoid as sigmoid
from lamina.ops.elementwise.unary import sign as sign
from lamina.ops.elementwise.unary import sin as sin
from lamina.ops.elementwise.unary import sinh as sinh
from lamina.ops.elementwise.unary import sqrt as sqrt
from lamina.ops.elementwise.unary import square as square
from lamina.ops.elementwise.unary import tan as tan
from lamina.ops.elementwise.unary import tanh as tanh
from lamina.ops.elementwise.unary import trunc as trunc
from lamina.ops.fft.stft import istft as istft
from lamina.ops.fft.stft import stft as stft
from lamina.ops.fft.windows import bartlett_window as bartlett_window
from lamina.ops.fft.windows import blackman_window as blackman_window
from lamina.ops.fft.windows import hamming_window as hamming_window
from lamina.ops.fft.windows import hann_window as hann_window
from lamina.ops.fft.windows import kaiser_window as kaiser_window
from lamina.ops.linalg.distances import cdist as cdist
from lamina.ops.linalg.distances import dist as dist
from lamina.ops.linalg.distances import pairwise_distance as pairwise_distance
from lamina.ops.linalg.distances import pdist as pdist
from lamina.ops.linalg.distances import renorm as renorm
from lamina.ops.linalg.exponential import matrix_exp as matrix_exp
from lamina.ops.linalg.factorizations import lu_unpack as lu_unpack
from lamina.ops.linalg.low_rank import lobpcg as lobpcg
from lamina.ops.linalg.low_rank import pca_lowrank as pca_lowrank
from lamina.ops.linalg.low_rank import svd_lowrank as svd_lowrank
from lamina.ops.linalg.solvers import det as det
from lamina.ops.linalg.solvers import matrix_power as matrix_power
from lamina.ops.linalg.solvers import slogdet as slogdet
from lamina.ops.nn.activations import celu as celu
from lamina.ops.nn.activations import celu_ as celu_
from lamina.ops.nn.activations import hardshrink as hardshrink
from lamina.ops.nn.activations import prelu as prelu
from lamina.ops.nn.activations import relu as relu
from lamina.ops.nn.activations import relu_ as relu_
from lamina.ops.nn.activations import rrelu as rrelu
from lamina.ops.nn.activations import rrelu_ as rrelu_
from lamina.ops.nn.activations import selu as selu
from lamina.ops.nn.activations import selu_ as selu_
from lamina.ops.nn.activations import threshold as threshold
from lamina.ops.nn.activations import threshold_ as threshold_
from lamina.ops.nn.convolution import conv1d as conv1d
from lamina.ops.nn.convolution import conv2d as conv2d
from lamina.ops.nn.convolution import conv3d as conv3d
from lamina.ops.nn.convolution import conv_transpose1d as conv_transpose1d
from lamina.ops.nn.convolution import conv_transpose2d as conv_transpose2d
from lamina.ops.nn.convolution import conv_transpose3d as conv_transpose3d
from lamina.ops.nn.fake_quantization import fake_quantize_per_channel_affine as fake_quantize_per_channel_affine
from lamina.ops.nn.fake_quantization import fake_quantize_per_tensor_affine as fake_quantize_per_tensor_affine
from lamina.ops.nn.normalization import cosine_similarity as cosine_similarity
from lamina.ops.nn.normalization import rms_norm as rms_norm
from lamina.ops.nn.patches import channel_shuffle as channel_shuffle
from lamina.ops.nn.patches import pixel_shuffle as pixel_shuffle
from lamina.ops.nn.patches import pixel_unshuffle as pixel_unshuffle
from lamina.ops.nn.pooling.max_avg import adaptive_avg_pool1d as adaptive_avg_pool1d
from lamina.ops.nn.pooling.max_avg import avg_pool1d as avg_pool1d
from lamina.ops.nn.pooling.max_avg import max_pool1d as max_pool1d
from lamina.ops.nn.pooling.max_avg import max_pool2d as max_pool2d
from lamina.ops.nn.pooling.max_avg import max_pool3d as max_pool3d
from lamina.ops.nn.recurrent.calls import gru as gru
from lamina.ops.nn.recurrent.calls import gru_cell as gru_cell
from lamina.ops.nn.recurrent.calls import lstm as lstm
from lamina.ops.nn.recurrent.calls import lstm_cell as lstm_cell
from lamina.ops.nn.recurrent.calls import rnn_relu as rnn_relu
from lamina.ops.nn.recurrent.calls import rnn_relu_cell as rnn_relu_cell
from lamina.ops.nn.recurrent.calls import rnn_tanh as rnn_tanh
from lamina.ops.nn.recurrent.calls import rnn_tanh_cell as rnn_tanh_cell
from lamina.ops.nn.softmax import log_softmax as log_softmax
from lamina.ops.nn.softmax import softmax as softmax
from lamina.ops.products.addmm import addbmm as addbmm
from lamina.ops.products.addmm import addmm as addmm
from lamina.ops.products.addmm import addmv as addmv
from lamina.ops.products.addmm import addmv_ as addmv_
from lamina.ops.products.addmm import addr as addr
from lamina.ops.products.addmm import baddbmm as baddbmm
from lamina.ops.products.matmul import bilinear as bilinear
from lamina.ops.products.matmul import bmm as bmm
from lamina.ops.products.matmul import dot as dot
from lamina.ops.products.matmul import inner as inner
from lamina.ops.products.matmul import matmul as matmul
from lamina.ops.products.matmul import mm as mm
from lamina.ops.products.matmul import mv as mv
from lamina.ops.products.matmul import outer as outer
from lamina.ops.products.matmul import vdot as vdot
from lamina.ops.random import distributions as _sampling
from lamina.ops.random.basic import bernoulli as bernoulli
from lamina.ops.random.basic import normal as normal
from lamina.ops.random.basic import rand as rand
from lamina.ops.random.basic import rand_like as rand_like
from lamina.ops.random.basic import randint as randint
from lamina.ops.random.basic import randint_like as randint_like
from lamina.ops.random.basic import randn as randn
from lamina.ops.random.basic import randn_like as randn_like
from lamina.ops.random.basic import randperm as randperm
from lamina.ops.random.distributions import binomial as binomial
from lamina.ops.random.distributions import multinomial as multinomial
from lamina.ops.random.distributions import poisson as poisson
from lamina.ops.random.generators import Generator as Generator
from lamina.ops.random.generators import default_generator as default_generator
from lamina.ops.random.generators import get_rng_state as get_rng_state
from lamina.ops.random.generators import initial_seed as initial_seed
from lamina.ops.random.generators import manual_seed as manual_seed
from lamina.ops.random.generators import seed as seed
from lamina.ops.random.generators import set_rng_state as set_rng_state
from lamina.ops.reductions.basic import all as all
from lamina.ops.reductions.basic import amax as amax
from lamina.ops.reductions.basic import amin as amin
from lamina.ops.reductions.basic import any as any
from lamina.ops.reductions.basic import argmax as argmax
from lamina.ops.reductions.basic import argmin as argmin
from lamina.ops.reductions.basic import count_nonzero as count_nonzero
from lamina.ops.reductions.basic import logsumexp as logsumexp
from lamina.ops.reductions.basic import max as max
from lamina.ops.reductions.basic import mean as mean
from lamina.ops.reductions.basic import min as min
from lamina.ops.reductions.basic import prod as prod
from lamina.ops.reductions.basic import std as std
from lamina.ops.reductions.basic import sum as sum
from lamina.ops.reductions.basic import var as var
from lamina.ops.reductions.cumulative import cummax as cummax
from lamina.ops.reductions.cumulative import cummin as cummin
from lamina.ops.reductions.cumulative import cumprod as cumprod
from lamina.ops.reductions.cumulative import cumsum as cumsum
from lamina.ops.reductions.cumulative import logcumsumexp as logcumsumexp
from lamina.ops.reductions.differences import cumulative_trapezoid as cumulative_trapezoid
from lamina.ops.reductions.differences import diff as diff
from lamina.ops.reductions.differences import gradient as gradient
from lamina.ops.reductions.differences import trapezoid as trapezoid
from lamina.ops.reductions.differences import trapz as trapz
from lamina.ops.reductions.histograms import bincount as bincount
from lamina.ops.reductions.histograms import histc as histc
from lamina.ops.reductions.histograms import histogram as histogram
from lamina.ops.reductions.histograms import histogramdd as histogramdd
from lamina.ops.reductions.moments import aminmax as aminmax
from lamina.ops.reductions.moments import corrcoef as corrcoef
from lamina.ops.reductions.moments import cov as cov
from lamina.ops.reductions.moments import nanmean as nanmean
from lamina.ops.reductions.moments import nansum as nansum
from lamina.ops.reductions.moments import std_mean as std_mean
from lamina.ops.reductions.moments import var_mean as var_mean
from lamina.ops.reductions.order_statistics import kthvalue as kthvalue
from lamina.ops.reductions.order_statistics import median as median
from lamina.ops.reductions.order_statistics import mode as mode
from lamina.ops.reductions.order_statistics import nanmedian as nanmedian
from lamina.ops.reductions.order_statistics import nanquantile as nanquantile
from lamina.ops.reductions.order_statistics import quantile as quantile
from lamina.ops.reductions.segments import segment_reduce as segment_reduce
from lamina.ops.settings import are_deterministic_algorithms_enabled as are_deterministic_algorithms_enabled
from lamina.ops.settings import get_deterministic_debug_mode as get_deterministic_debug_mode
from lamina.ops.settings import get_float32_matmul_precision as get_float32_matmul_precision
from lamina.ops.settings import get_num_interop_threads as get_num_interop_threads
from lamina.ops.settings import (
    is_deterministic_algorithms_warn_only_enabled as is_deterministic_algorithms_warn_only_enabled,
)
from lamina.ops.settings import is_warn_always_enabled as is_warn_always_enabled
from lamina.ops.settings import set_deterministic_debug_mode as set_deterministic_debug_mode
from lamina.ops.settings import set_float32_matmul_precision as set_float32_matmul_precision
from lamina.ops.settings import set_flush_denormal as set_flush_denormal
from lamina.ops.settings import set_num_interop_threads as set_num_interop_threads
from lamina.ops.settings import set_warn_always as set_warn_always
from lamina.ops.settings import use_deterministic_algorithms as use_deterministic_algorithms
from lamina.ops.special.bessel import i0 as i0
from lamina.ops.special.bessel import sinc as sinc
from lamina.ops.special.gamma import digamma as digamma
from lamina.ops.special.gamma import igamma as igamma
from lamina.ops.special.gamma import igammac as igammac
from lamina.ops.special.gamma import lgamma as lgamma
from lamina.ops.special.gamma import mvlgamma as mvlgamma
from lamina.ops.special.gamma import polygamma as polygamma
from lamina.ops.special.statistics import erfinv as erfinv
from lamina.ops.special.statistics import logit as logit
from lamina.ops.special.statistics import xlogy as xlogy
from lamina.ops.spellings.aliases import abs_ as abs_
from lamina.ops.spellings.aliases import absolute as absolute
from lamina.ops.spellings.aliases import acos_ as acos_
from lamina.ops.spellings.aliases import acosh_ as acosh_
from lamina.ops.spellings.aliases import arccos as arccos
from lamina.ops.spellings.aliases import arccos_ as arccos_
from lamina.ops.spellings.aliases import arccosh as arccosh
from lamina.ops.spellings.aliases import arccosh_ as arccosh_
from lamina.ops.spellings.aliases import arcsin as arcsin
from lamina.ops.spellings.aliases import arcsin_ as arcsin_
from lamina.ops.spellings.aliases import arcsinh as arcsinh
from lamina.ops.spellings.aliases import arcsinh_ as arcsinh_
from lamina.ops.spellings.aliases import arctan as arctan
from lamina.ops.spellings.aliases import arctan2 as arctan2
from lamina.ops.spellings.aliases import arctan_ as arctan_
from lamina.ops.spellings.aliases import arctanh as arctanh
from lamina.ops.spellings.aliases import arctanh_ as arctanh_
from lamina.ops.spellings.aliases import asin_ as asin_
from lamina.ops.spellings.aliases import asinh_ as asinh_
from lamina.ops.spellings.aliases import atan_ as atan_
from lamina.ops.spellings.aliases import atanh_ as atanh_
from lamina.ops.spellings.aliases import ceil_ as ceil_
from lamina.ops.spellings.aliases import clamp_ as clamp_
from lamina.ops.spellings.aliases import clamp_max_ as clamp_max_
from lamina.ops.spellings.aliases import clamp_min_ as clamp_min_
from lamina.ops.spellings.aliases import clip_ as clip_
from lamina.ops.spellings.aliases import conj_physical_ as conj_physical_
from lamina.ops.spellings.aliases import cos_ as cos_
from lamina.ops.spellings.aliases import cosh_ as cosh_
from lamina.ops.spellings.aliases import deg2rad_ as deg2rad_
from lamina.ops.spellings.aliases import divide as divide
from lamina.ops.spellings.aliases import erf_ as erf_
from lamina.ops.spellings.aliases import erfc_ as erfc_
from lamina.ops.spellings.aliases import exp2_ as exp2_
from lamina.ops.spellings.aliases import exp_ as exp_
from lamina.ops.spellings.aliases import expm1_ as expm1_
from lamina.ops.spellings.aliases import fill_ as fill_
from lamina.ops.spellings.aliases import fix as fix
from lamina.ops.spellings.aliases import fix_ as fix_
from lamina.ops.spellings.aliases import floor_ as floor_
from lamina.ops.spellings.aliases import frac_ as frac_
from lamina.ops.spellings.aliases import ger as ger
from lamina.ops.spellings.aliases import greater as greater
from lamina.ops.spellings.aliases import greater_equal as greater_equal
from lamina.ops.spellings.aliases import i0_ as i0_
from lamina.ops.spellings.aliases import ldexp_ as ldexp_
from lamina.ops.spellings.aliases import less as less
from lamina.ops.spellings.aliases import less_equal as less_equal
from lamina.ops.spellings.aliases import log1p_ as log1p_
from lamina.ops.spellings.aliases import log2_ as log2_
from lamina.ops.spellings.aliases import log10_ as log10_
from lamina.ops.spellings.aliases import log_ as log_
from lamina.ops.spellings.aliases import logit_ as logit_
from lamina.ops.spellings.aliases import multiply as multiply
from lamina.ops.spellings.aliases import nan_to_num_ as nan_to_num_
from lamina.ops.spellings.aliases import neg_ as neg_
from lamina.ops.spellings.aliases import negative as negative
from lamina.ops.spellings.aliases import negative_ as negative_
from lamina.ops.spellings.aliases import not_equal as not_equal
from lamina.ops.spellings.aliases import rad2deg_ as rad2deg_
from lamina.ops.spellings.aliases import reciprocal_ as reciprocal_
from lamina.ops.spellings.aliases import round_ as round_
from lamina.ops.spellings.aliases import rsqrt_ as rsqrt_
from lamina.ops.spellings.aliases import sigmoid_ as sigmoid_
from lamina.ops.spellings.aliases import sin_ as sin_
from lamina.ops.spellings.aliases import sinc_ as sinc_
from lamina.ops.spellings.aliases import sinh_ as sinh_
from lamina.ops.spellings.aliases import sqrt_ as sqrt_
from lamina.ops.spellings.aliases import square_ as square_
from lamina.ops.spellings.aliases import subtract as subtract
from lamina.ops.spellings.aliases import tan_ as tan_
from lamina.ops.spellings.aliases import tanh_ as tanh_
from lamina.ops.spellings.aliases import trunc_ as trunc_
from lamina.ops.spellings.aliases import xlogy_ as xlogy_
from lamina.ops.spellings.aliases import zero_ as zero_
from lamina.ops.spellings.nn_functional import max_pool1d_with_indices as max_pool1d_with_indices
from lamina.ops.spellings.tensor_types import BFloat16Tensor as BFloat16Tensor
from lamina.ops.spellings.tensor_types import BoolTensor as BoolTensor
from lamina.ops.spellings.tensor_types import ByteTensor as ByteTensor
from lamina.ops.spellings.tensor_types import CharTensor as CharTensor
from lamina.ops.spellings.tensor_types import DoubleTensor as DoubleTensor
from lamina.ops.spellings.tensor_types import FloatTensor as FloatTensor
from lamina.ops.spellings.tensor_types import HalfTensor as HalfTensor
from lamina.ops.spellings.tensor_types import IntTensor as IntTensor
from lamina.ops.spellings.tensor_types import LongTensor as LongTensor
from lamina.ops.spellings.tensor_types import ShortTensor as ShortTensor
from lamina.ops.spellings.tensor_types import set_default_tensor_type as set_default_tensor_type
from lamina.ops.spellings.top_level_linalg import chain_matmul as chain_matmul
from lamina.ops.spellings.top_level_linalg import cholesky as cholesky
from lamina.ops.spellings.top_level_linalg import cholesky_inverse as cholesky_inverse
from lamina.ops.spellings.top_level_linalg import cholesky_solve as cholesky_solve
from lamina.ops.spellings.top_level_linalg import cross as cross
from lamina.ops.spellings.top_level_linalg import frobenius_norm as frobenius_norm
from lamina.ops.spellings.top_level_linalg import geqrf as geqrf
from lamina.ops.spellings.top_level_linalg import inverse as inverse
from lamina.ops.spellings.top_level_linalg import logdet as logdet
from lamina.ops.spellings.top_level_linalg import lu as lu
from lamina.ops.spellings.top_level_linalg import lu_solve as lu_solve
from lamina.ops.spellings.top_level_linalg import norm as norm
from lamina.ops.spellings.top_level_linalg import nuclear_norm as nuclear_norm
from lamina.ops.spellings.top_level_linalg import orgqr as orgqr
from lamina.ops.spellings.top_level_linalg import ormqr as ormqr
from lamina.ops.spellings.top_level_linalg import pinverse as pinverse
from lamina.ops.spellings.top_level_linalg import qr as qr
from lamina.ops.spellings.top_level_linalg import svd as svd
from lamina.ops.spellings.top_level_linalg import triangular_solve as triangular_solve
from lamina.ops.spellings.top_level_linalg import vander as vander
from lamina.ops.spellings.top_level_nn import adaptive_max_pool1d as adaptive_max_pool1d
from lamina.ops.spellings.top_level_nn import affine_grid_generator as affine_grid_generator
from lamina.ops.spellings.top_level_nn import alpha_dropout as alpha_dropout
from lamina.ops.spellings.top_level_nn import alpha_dropout_ as alpha_dropout_
from lamina.ops.spellings.top_level_nn import batch_norm as batch_norm
from lamina.ops.spellings.top_level_nn import binary_cross_entropy_with_logits as binary_cross_entropy_with_logits
from lamina.ops.spellings.top_level_nn import constant_pad_nd as constant_pad_nd
from lamina.ops.spellings.top_level_nn import conv_tbc as conv_tbc
from lamina.ops.spellings.top_level_nn import convolution as convolution
from lamina.ops.spellings.top_level_nn import cosine_embedding_loss as cosine_embedding_loss
from lamina.ops.spellings.top_level_nn import ctc_loss as ctc_loss
from lamina.ops.spellings.top_level_nn import dropout as dropout
from lamina.ops.spellings.top_level_nn import dropout_ as dropout_
from lamina.ops.spellings.top_level_nn import embedding as embedding
from lamina.ops.spellings.top_level_nn import feature_alpha_dropout as feature_alpha_dropout
from lamina.ops.spellings.top_level_nn import feature_alpha_dropout_ as feature_alpha_dropout_
from lamina.ops.spellings.top_level_nn import feature_dropout as feature_dropout
from lamina.ops.spellings.top_level_nn import feature_dropout_ as feature_dropout_
from lamina.ops.spellings.top_level_nn import grid_sampler as grid_sampler
from lamina.ops.spellings.top_level_nn import grid_sampler_2d as grid_sampler_2d
from lamina.ops.spellings.top_level_nn import grid_sampler_3d as grid_sampler_3d
from lamina.ops.spellings.top_level_nn import group_norm as group_norm
from lamina.ops.spellings.top_level_nn import hinge_embedding_loss as hinge_embedding_loss
from lamina.ops.spellings.top_level_nn import instance_norm as instance_norm
from lamina.ops.spellings.top_level_nn import kl_div as kl_div
from lamina.ops.spellings.top_level_nn import layer_norm as layer_norm
from lamina.ops.spellings.top_level_nn import margin_ranking_loss as margin_ranking_loss
from lamina.ops.spellings.top_level_nn import poisson_nll_loss as poisson_nll_loss
from lamina.ops.spellings.top_level_nn import triplet_margin_loss as triplet_margin_loss
from lamina.ops.spellings.view_copies import alias_copy as alias_copy
from lamina.ops.spellings.view_copies import as_strided_copy as as_strided_copy
from lamina.ops.spellings.view_copies import detach_copy as detach_copy
from lamina.ops.spellings.view_copies import diagonal_copy as diagonal_copy
from lamina.ops.spellings.view_copies import diagonal_scatter as diagonal_scatter
from lamina.ops.spellings.view_copies import expand_copy as expand_copy
from lamina.ops.spellings.view_copies import narrow_copy as narrow_copy
from lamina.ops.spellings.view_copies import permute_copy as permute_copy
from lamina.ops.spellings.view_copies import select_copy as select_copy
from lamina.ops.spellings.view_copies import select_scatter as select_scatter
from lamina.ops.spellings.view_copies import slice_copy as slice_copy
from lamina.ops.spellings.view_copies import slice_scatter as slice_scatter
from lamina.ops.spellings.view_copies import split_copy as split_copy
from lamina.ops.spellings.view_copies import split_with_sizes_copy as split_with_sizes_copy
from lamina.ops.spellings.view_copies import squeeze_copy as squeeze_copy
from lamina.ops.spellings.view_copies import t_copy as t_copy
from lamina.ops.spellings.view_copies import transpose_copy as transpose_copy
from lamina.ops.spellings.view_copies import unbind_copy as unbind_copy
from lamina.ops.spellings.view_copies import unfold_copy as unfold_copy
from lamina.ops.spellings.view_copies import unsqueeze_copy as unsqueeze_copy
from lamina.ops.spellings.view_copies import view_as_complex_copy as view_as_complex_copy
from lamina.ops.spellings.view_copies import view_as_real_copy as view_as_real_copy
from lamina.ops.spellings.view_copies import view_copy as view_copy
from lamina.ops.tensor import pickling as _pickling
from lamina.ops.tensor.attributes import get_device as get_device
from lamina.ops.tensor.attributes import is_complex as is_complex
from lamina.ops.tensor.attributes import is_floating_point as is_floating_point
from lamina.ops.tensor.attributes import is_inference as is_inference
from lamina.ops.tensor.attributes import is_signed as is_signed
from lamina.ops.tensor.attributes import is_tensor as is_tensor
from lamina.ops.tensor.dlpack import from_dlpack as from_dlpack
from lamina.ops.tensor.numpy_interop import from_numpy as from_numpy
from lamina.ops.tensor.numpy_interop import numel as numel
from lamina.ops.tensor.printing import set_printoptions as set_printoptions
from lamina.ops.tensor.protocols import is_nonzero as is_nonzero
from lamina.ops.tensor.resizing import as_strided_ as as_strided_
from lamina.ops.tensor.resizing import is_same_size as is_same_size
from lamina.ops.tensor.resizing import resize_as_ as resize_as_
from lamina.ops.tensor.storages import TypedStorage as TypedStorage
from lamina.ops.tensor.storages import UntypedStorage as UntypedStorage
from lamina.ops.tensor.storages import from_file as from_file
from lamina.ops.tensor.storages import is_storage as is_storage
from lamina.transforms.autocast import autocast as autocast
from lamina.transforms.autocast import clear_autocast_cache as clear_autocast_cache
from lamina.transforms.autocast import get_autocast_cpu_dtype as get_autocast_cpu_dtype
from lamina.transforms.autocast import get_autocast_dtype as get_autocast_dtype
from lamina.transforms.autocast import get_autocast_gpu_dtype as get_autocast_gpu_dtype
from lamina.transforms.autocast import is_autocast_cache_enabled as is_autocast_cache_enabled
from lamina.transforms.autocast import is_autocast_cpu_enabled as is_autocast_cpu_enabled
from lamina.transforms.autocast import is_autocast_enabled as is_autocast_enabled
from lamina.transforms.autocast import set_autocast_cache_enabled as set_autocast_cache_enabled
from lamina.transforms.autocast import set_autocast_dtype as set_autocast_dtype
from lamina.transforms.autocast import set_autocast_enabled as set_autocast_enabled
from lamina.transforms.func.vmap import vmap as vmap
from lamina.transforms.profiling.explain import explain as explain
from lamina.transforms.profiling.profiler import profile as profile
from lamina.transforms.profiling.profiler import span as span
from lamina.transforms.staging.compile import compile as compile
from lamina.transforms.staging.fused import fused as fused
from lamina.transforms.staging.recording import fusion as fusion
from lamina.transforms.staging.trace import trace as trace
from lamina.version import __version__ as __version__

half, float, double, short, int, long = float16, float32, float64, int16, int32, int64
cfloat, cdouble = complex64, complex128
clip = clamp
newaxis = None
_standard_gamma, _standard_gamma_grad = _sampling.standard_gamma, _sampling.standard_gamma_grad
_sample_dirichlet = _sampling.sample_dirichlet

# These load on first use, which keeps `import lamina` quick.
_MODULES = (
    "accelerator",
    "amp",
    "autograd",
    "backends",
    "caches",
    "cpu",
    "cuda",
    "custom",
    "distributed",
    "distributions",
    "fft",
    "func",
    "io",
    "jit",
    "linalg",
    "models",
    "mps",
    "nn",
    "optim",
    "quant",
    "quasirandom",
    "random",
    "return_types",
    "serialization",
    "signal",
    "special",
    "testing",
    "train",
    "utils",
)

if typing.TYPE_CHECKING:
    from lamina import accelerator as accelerator
    from lamina import amp as amp
    from lamina import autograd as autograd
    from lamina import backends as backends
    from lamina import caches as caches
    from lamina import cpu as cpu
    from lamina import cuda as cuda
    from lamina import custom as custom
    from lamina import distributed as distributed
    from lamina import distributions as distributions
    from lamina import fft as fft
    from lamina import func as func
    from lamina import io as io
    from lamina import jit as jit
    from lamina import linalg as linalg
    from lamina import models as models
    from lamina import mps as mps
    from lamina import nn as nn
    from lamina import optim as optim
    from lamina import quant as quant
    from lamina import quasirandom as quasirandom
    from lamina import random as random
    from lamina import return_types as return_types
    from lamina import serialization as serialization
    from lamina import signal as signal
    from lamina import special as special
    from lamina import testing as testing
    from lamina import train as train
    from lamina import utils as utils
    from lamina.compat import alias_torch as alias_torch
    from lamina.serialization import load as load
    from lamina.serialization import save as save
else:

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return importlib.import_module(f"lamina.{name}")
        if name.startswith("_foreach_"):
            family = importlib.import_module("lamina.ops.spellings.foreach").FUNCTIONS
            if name in family:
                return family[name]
        if name in ("load", "save"):
            return getattr(importlib.import_module("lamina.serialization"), name)
        if name == "alias_torch":
            return importlib.import_module("lamina.compat").alias_torch
        raise AttributeError(f"module 'lamina' has no attribute {name!r}; if PyTorch has it, Lamina lacks it")


def __dir__() -> list[str]:
    return [*{*globals()["__all__"], *[name for name in globals() if name.startswith("__")]}]


public_names.publish(globals(), *_MODULES, "__version__", "alias_torch", "load", "save")

# Pickles name these as members of this module, and those of earlier releases name modules that are gone.
new_instance = public_names.new_instance
restore_storage, restore_tensor = _pickling.restore_storage, _pickling.restore_tensor
public_names.claim(globals(), ["new_instance", "restore_storage", "restore_tensor"])
public_names.claim(globals(), ["_sample_dirichlet", "_standard_gamma", "_standard_gamma_grad"])
sys.meta_path.append(old_paths.OldPathFinder())
