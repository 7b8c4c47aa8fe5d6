"""Holding a micro-kernel against a plain one, on the processor at hand, before it is trusted with a user's numbers."""

from __future__ import annotations

import ctypes

import numpy as np

from lamina.devices.cpu.products.micro_kernel import MicroKernel
from lamina.devices.cpu.products.operand_rooms import LeftRoom, Order
from lamina.devices.cpu.products.packing import TABLE_SLACK, Matrix, Panels, tabulate_evenly
from lamina.devices.cpu.products.tiles import Result, Right
from lamina.kernel.builder import Builder
from lamina.kernel.ir import Type, f32, i64
from lamina.kernel.jit import kernel
from lamina.kernel.values import Pointer, Value

# Of square matrices: odd, and more than a tile every way.
_SIDE, _ROOM = 83, 128


@kernel
def _product(k: Builder, micro: MicroKernel) -> None:
    a, b, c, memory = k.pointer(f32), k.pointer(f32), k.pointer(f32), [k.pointer(i64)]

    def take(type: Type, count: Value | int) -> Pointer:
        memory.append(memory[-1] + count)
        return memory[-2].cast(type)

    side, width, (rows, columns) = k.constant(_SIDE), micro.width(k.target), (take(i64, 2 * _ROOM) for _ in range(2))
    tabulate_evenly(rows, side, _SIDE)
    tabulate_evenly(columns, side, 1)
    panels = Panels(take(micro.right, _ROOM * _ROOM), width, width, _ROOM * width)
    micro.pack_right(Matrix(b, rows, columns, side, side), panels)
    left = LeftRoom(k, micro, Order.ALONG_DEPTH, take, _ROOM, _ROOM).pack(Matrix(a, rows, columns, side, side))
    right = Right(panels.data, width, panels.panel_step)
    for adds in (0, 1):
        micro.multiply(left, right, Result(c, rows), side, side, micro.words(f32, side), adds)


def agrees(micro: MicroKernel, plain: MicroKernel) -> bool:
    """On small whole numbers, which both must multiply exactly."""
    a, b = np.random.default_rng(0).integers(-9, 10, (2, _SIDE, _SIDE)).astype(np.float32)
    memory, results = np.full(4 * (_ROOM + TABLE_SLACK) ** 2, -1), np.zeros((2, _SIDE, _SIDE), np.float32)
    for product, c in zip((_product(micro), _product(plain)), results):
        ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)(product.address)(*[x.ctypes.data for x in (a, b, c, memory)])
    return np.array_equal(*results)
