"""`finfo` and `iinfo`, also of the dtypes that Lamina lacks: packages fill their tables with those at import."""

from __future__ import annotations

from typing import Any

from lamina.compat.lacking import Lacking
from lamina.core import dtypes


class finfo(dtypes.finfo):
    def __init__(self, type: Any = None) -> None:
        if not isinstance(type, Lacking):
            super().__init__(type)
            return
        import ml_dtypes

        known = ml_dtypes.finfo(getattr(ml_dtypes, type.__name__))
        self.dtype, self.bits = type.__name__, known.bits
        for name in ("eps", "max", "min", "resolution", "smallest_normal", "tiny"):
            setattr(self, name, float(getattr(known, name)))


class iinfo(dtypes.iinfo):
    def __init__(self, type: Any) -> None:
        if not isinstance(type, Lacking):
            super().__init__(type)
            return
        import ml_dtypes

        known = ml_dtypes.iinfo(getattr(ml_dtypes, type.__name__, type.__name__))
        self.dtype, self.bits, self.min, self.max = type.__name__, known.bits, known.min, known.max
