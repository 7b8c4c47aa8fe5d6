"""Which code lowers which primitive on the CPU.

Of those that are not listed, an elementwise op or a reduction runs as a region of one step, and the rest in SciPy.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from lamina.core import primitives as p
from lamina.core.graphs.schedule import Call, Schedule
from lamina.core.primitive import Primitive
from lamina.core.primitives import fft, linalg
from lamina.core.primitives.host import HostPrimitive
from lamina.devices.common import copies, index_sums, regions
from lamina.devices.common.custom import lower_custom
from lamina.devices.cpu import indexing, nonzero, padding, scan, searching, sorting, sparse
from lamina.devices.cpu.attention import lowering as attention
from lamina.devices.cpu.attention.cache_write import lower_cache_write
from lamina.devices.cpu.blocked_linalg.lowering import lower_row_order
from lamina.devices.cpu.convolution import lowering as convolution
from lamina.devices.cpu.convolution import winograd
from lamina.devices.cpu.custom import launch_custom
from lamina.devices.cpu.elementwise import loops
from lamina.devices.cpu.fourier.lowering import lower_transform
from lamina.devices.cpu.products import contraction, packed_products, packed_weights
from lamina.devices.cpu.runtime.program import CpuProgram
from lamina.devices.cpu.runtime.repeats import RepeatingProgram
from lamina.devices.cpu.small_linalg import batches

# Among fewer calls than this, looking for repeats takes longer than it saves.
_MANY_CALLS = 8


def _lower_contract(program: CpuProgram, call: Call) -> None:
    if not batches.lower_product(program, call):
        contraction.lower_contract(program, call)


LOWERINGS: dict[Primitive, Callable[[CpuProgram, Call], None]] = {
    p.pad: copies.lower_pad,
    p.pad_with_lowest: copies.lower_pad,
    p.pad_from_inside: padding.lower_pad_from_inside,
    p.fold_margins: copies.lower_fold_margins,
    p.overlay: copies.lower_overlay,
    p.concatenate: copies.lower_concatenate,
    p.stack: copies.lower_stack,
    p.overlap_add: copies.lower_overlap_add,
    p.fusion: regions.lower_fusion,
    p.winograd_transform: winograd.lower_winograd_transform,
    p.take: indexing.lower_take,
    p.put: partial(index_sums.lower_put, indexing.lower_take, indexing.lower_put),
    p.scatter_reduce: indexing.lower_scatter_reduce,
    p.nonzero: nonzero.lower_nonzero,
    p.argsort: sorting.lower_argsort,
    p.select: sorting.lower_select,
    p.search: searching.lower_search,
    p.scan: scan.lower_scan,
    p.sparse_product: sparse.lower_sparse,
    p.sampled_product: sparse.lower_sparse,
    p.contract: _lower_contract,
    p.convolution: convolution.lower_convolution,
    p.convolution_to_image: convolution.lower_convolution_to_image,
    p.convolution_to_filters: convolution.lower_convolution_to_filters,
    p.separable_convolution: convolution.lower_separable_convolution,
    p.attention: attention.lower_attention,
    p.attention_backward: attention.lower_attention_backward,
    p.dequantize: packed_weights.lower_dequantize,
    p.quantized_matmul: packed_products.lower_quantized_matmul,
    p.int8_linear: packed_products.lower_int8_linear,
    p.int8_convolution: packed_products.lower_int8_convolution,
    p.cache_write: lower_cache_write,
    **dict.fromkeys((fft.fft, fft.rfft, fft.irfft), lower_transform),
    linalg.cholesky: batches.lower_cholesky,
    linalg.lu_factor: batches.lower_lu_factor,
    linalg.row_order: lower_row_order,
    linalg.solve: batches.lower_solve,
    linalg.solve_triangular: batches.lower_solve_triangular,
    linalg.qr: batches.lower_qr,
    linalg.eigh: batches.lower_eigh,
    linalg.eigvalsh: batches.lower_eigvalsh,
    linalg.svd: batches.lower_svd,
    linalg.svdvals: batches.lower_svdvals,
    linalg.matrix_exp: batches.lower_matrix_exp,
    linalg.matrix_exp_slope: batches.lower_matrix_exp,
    linalg.sylvester: batches.lower_sylvester,
    linalg.determinant: batches.lower_as_copies,
    linalg.cofactors: batches.lower_as_copies,
    linalg.log_determinant: batches.lower_as_copies,
    linalg.pseudo_inverse: batches.lower_as_copies,
}


def lower(schedule: Schedule) -> CpuProgram:
    program = (RepeatingProgram if len(schedule.calls) >= _MANY_CALLS else CpuProgram)(schedule, loops.run_region)
    for call in program.calls():
        if not lower_custom(program, call, launch_custom):
            default = CpuProgram.run_on_host if isinstance(call.primitive, HostPrimitive) else regions.lower_single
            LOWERINGS.get(call.primitive, default)(program, call)
    return program
