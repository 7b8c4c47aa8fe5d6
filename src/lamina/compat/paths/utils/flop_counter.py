"""`torch.utils.flop_counter`, as far as trainers need it that make a counter in case they get an example input."""

from __future__ import annotations

from typing import Any, NoReturn

from lamina.compat.lacking import complaint


class FlopCounterMode:
    """It cannot be entered, and so has counted nothing."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.flop_counts: dict[str, dict[Any, int]] = {}

    def get_flop_counts(self) -> dict[str, dict[Any, int]]:
        return self.flop_counts

    def get_total_flops(self) -> int:
        return 0

    def __enter__(self, *args: Any) -> NoReturn:
        raise NotImplementedError(complaint("the counting of torch.utils.flop_counter.FlopCounterMode"))

    __exit__ = __enter__


__all__ = ["FlopCounterMode"]
