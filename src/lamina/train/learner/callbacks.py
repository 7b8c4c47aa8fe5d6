"""Code that the Learner calls as it goes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lamina.train.learner.learner import Learner


class Callback:
    """Override any of these. One that has `state_dict` and `load_state_dict` is saved and resumed with the run."""

    def on_start(self, learner: Learner) -> None:
        """Before the first step of a `fit`, and after any checkpoint has been loaded."""

    def on_step(self, learner: Learner, loss: float) -> None:
        """After each update."""

    def on_epoch(self, learner: Learner, record: dict[str, Any]) -> None:
        """After an epoch's validation and before its checkpoint. What is added to `record` is logged."""

    def on_end(self, learner: Learner) -> None:
        """When a `fit` ends, for whatever reason."""
