"""`table[i]` with a 0-d tensor is a view in eager code, and a copy in a trace. This refuses what would tell."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lamina.core import primitives as p
from lamina.core.memory.storage import Storage
from lamina.core.plan import Plan
from lamina.core.tensor import Tensor


def _places(tensors: Sequence[Tensor]) -> list[Any]:
    return [(x._storage, x._offset, x._spec, x._version) for x in tensors]


@dataclass
class _Row:
    # The table, and the indices.
    places: list[Any]
    # Whether the row has had a write that the table lacks, and the other way round.
    is_ahead: bool = False
    is_behind: bool = False

    @property
    def table(self) -> Storage:
        return self.places[0][0]


class Rows:
    def __init__(self) -> None:
        self._rows: dict[Storage, _Row] = {}
        self._differ = False

    def note_row(self, row: Tensor, table: Tensor, indices: Sequence[Tensor]) -> None:
        self._rows[row._storage] = _Row(_places([table, *indices]))

    def note_step(self, plan: Plan, operands: Sequence[Any]) -> None:
        if not self._rows or not plan.schedule.calls:
            return
        sources, destinations = operands[: len(plan.operands)], operands[len(plan.operands) :]
        stored = self._rows.get(sources[1]._storage) if plan.op is p.put else None
        if stored is not None and stored.places == _places([sources[0], *sources[2:]]):  # as in `table[i] += x`
            stored.is_ahead = False
        self._note_reads([x._storage for x in operands if isinstance(x, Tensor)])
        for storage in [x._storage for x in destinations]:
            if storage in self._rows:
                self._rows[storage].is_ahead = True
            for each in self._rows:
                self._rows[each].is_behind |= storage in self._tables(each)

    def _tables(self, storage: Storage) -> list[Storage]:
        """What it is a row of, and what that is a row of."""
        return [row.table, *self._tables(row.table)] if (row := self._rows.get(storage)) else []

    def _note_reads(self, storages: Sequence[Storage]) -> None:
        for storage, row in self._rows.items():
            self._differ |= (row.is_behind and storage in storages) or (row.is_ahead and row.table in storages)

    def are_like_views(self, results: Sequence[Tensor]) -> bool:
        self._note_reads([x._storage for x in results])
        return not (self._differ or any(row.is_ahead for row in self._rows.values()))
