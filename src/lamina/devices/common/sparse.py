"""The operands of the three products with a sparse matrix, in one form."""

from __future__ import annotations

from typing import Literal as Choice
from typing import NamedTuple

from lamina.core import primitives as p
from lamina.core.graphs.schedule import Call, Place
from lamina.core.primitives.sparse import batch_rank
from lamina.devices.common.spaces import Dim

# Which is the result: the tensor that has an element for each row, that with one for each column, or the values.
Mode = Choice["rows", "columns", "values"]


class Sparse(NamedTuple):
    mode: Mode
    # The tensors by column and by row, the values, and the columns. Each dimension has a stride for these four.
    places: list[Place]
    starts: Place | None
    batches: list[Dim]
    lines: list[Dim]
    columns: Dim
    rows: Dim
    entries: Dim

    @staticmethod
    def of(call: Call) -> Sparse:
        (first, second, columns, *starts), (result,), dim = call.inputs, call.outputs, call.params["dim"]
        mode: Mode = "values" if call.primitive is p.sampled_product else "rows"
        places = [first, second, result] if mode == "values" else [first, result, second]
        if call.params.get("length") is not None:
            mode, places = "columns", [result, first, second]
        x, y, values, index = (place.spec for place in (*places, columns))
        rank = batch_rank(index, starts)
        dims = [
            Dim(size, (x.strides[n], y.strides[n], *((values.strides[n], index.strides[n]) if n < rank else (0, 0))))
            for n, size in enumerate(x.shape)
        ]
        return Sparse(
            mode,
            [*places, columns],
            starts[0] if starts else None,
            dims[:rank],
            [*dims[rank:dim], *dims[dim + 1 :]],
            Dim(x.shape[dim], (x.strides[dim], 0, 0, 0)),
            Dim(y.shape[dim], (0, y.strides[dim], *((0, 0) if starts else (values.strides[-2], index.strides[-2])))),
            Dim(index.shape[-1], (0, 0, values.strides[-1], index.strides[-1])),
        )
