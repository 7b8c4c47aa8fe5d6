"""The processes that train together. The Learner is written for several, and this is the team of one."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from lamina.nn.module import Module

T = TypeVar("T")


class Team:
    rank, size = 0, 1

    def join(self, model: Module) -> Module:
        """The model to train through, whose gradients are the whole team's."""
        return model

    def shard(self, loader: Any, is_training: bool) -> Any:
        """This process's share of the batches."""
        return loader

    def accumulating(self, model: Any) -> AbstractContextManager[Any]:
        """Around a batch whose gradient need not be shared yet."""
        return nullcontext()

    def add_up(self, *numbers: float) -> tuple[float, ...]:
        return numbers

    def gather(self, value: T) -> list[T]:
        return [value]

    def lead(self, action: Callable[[], T]) -> T:
        """Have the first process act. All get its result, or its exception."""
        return action()
