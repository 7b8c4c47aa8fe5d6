"""Noticing that a program trains or tests on other data, or has another `forward`, than the one that saved a run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lamina.core.tensor import Tensor
from lamina.train.checkpoints.data_fingerprints import DataFingerprints
from lamina.train.checkpoints.fingerprints import Fingerprints, differ, fingerprint_of, summarize
from lamina.train.checkpoints.model_fingerprints import (
    Attributes,
    attributes_of,
    copied,
    drift_since,
    fingerprint_model,
    restoring,
)
from lamina.train.checkpoints.save_restore import load_weights, outside_parameters
from lamina.train.checkpoints.schema import is_storable, storable
from lamina.train.learner.batches import is_stream, seeded
from lamina.train.learner.state import LearnerState, Progress
from lamina.transforms.pytree import map_tensors

_SENTENCES = {
    "loader.data": "the training data is not the same",
    "validation": "the validation set is not the same",
    "forward": "the model's forward gives other results from the same weights and batch",
    "loss.value": "the loss gives another value from the same weights and batch",
}
FINGERPRINTED = frozenset(_SENTENCES)


def _tensors(batch: Any) -> list[Tensor]:
    found: list[Tensor] = []
    map_tensors(batch, lambda x: found.append(storable(x, copies=True)) or x)  # type: ignore[func-returns-value]
    return found


class ChangeDetector:
    """Keeps one process's fingerprints of the data and the model, for the checkpoints of one `fit`."""

    def __init__(self, learner: LearnerState, loader: Any, validation: Any) -> None:
        self.learner = learner
        self.attributes = {} if learner.directory is None else attributes_of(learner._step)
        self.data = DataFingerprints(loader, validation)
        self.batch: Any = None

    def data_changes(self, saved: Mapping[str, Fingerprints]) -> dict[str, str]:
        return {name: _SENTENCES[name] for name in self.data.changed_since(saved)}

    def keep_first_batch(self, batch: Any) -> None:
        if self.batch is None:
            self.batch = copied(batch)

    def model_state(self) -> dict[str, Any] | None:
        """A batch, and what the model makes of it now. Of a batch of the program's own classes, only the tensors."""
        if self.batch is None:
            return None
        drift = drift_since(self.attributes, self.learner._step)
        return {
            "batch": self.batch if (is_whole := is_storable(self.batch)) else None,
            "tensors": [] if is_whole else _tensors(self.batch),
            "summary": fingerprint_of([[summarize(self.batch)]]),
            "attributes": drift,
            "results": fingerprint_model(self.learner._step, self.batch, drift),
        }

    def _stored_batch(self, stored: Mapping[str, Any]) -> Any:
        """The batch itself, or a new one with its tensors. None if that differs in some other way."""
        if stored["batch"] is not None or hasattr(loader := self.data.loaders["loader.data"], "__next__"):
            return stored["batch"]
        if is_stream(loader) and not self.data.taken.get("loader.data"):
            return None
        with seeded(loader, 0):
            fresh, tensors = next(iter(loader), None), iter(stored["tensors"])
        batch = map_tensors(fresh, lambda x: next(tensors, x).to(x.device))
        return None if differ(stored["summary"], fingerprint_of([[summarize(batch)]])) else batch

    def model_changes(self, saved: Mapping[str, Any]) -> dict[str, str]:
        """Try a checkpoint's weights on its batch. The model has its own weights again afterwards."""
        learner, stored = self.learner, saved.get("behaviour")
        if stored is None or (batch := self._stored_batch(stored)) is None:
            return {}
        # Callbacks may change a loss as the run goes, in ways that cannot be seen.
        old = {name: x for name, x in stored["results"].items() if name == "forward" or not learner.callbacks}
        weights = [x for name, x in learner.model.state_dict().items() if name in saved["model"]]
        # What an earlier `fit` has set still differs from what a new process has.
        for path, names in stored["attributes"].items():
            self.attributes[path] = {name: x for name, x in self.attributes.get(path, {}).items() if name not in names}
        # An attribute may go with state that is not saved, such as the length of a cache, so it is tried without too.
        trials: list[Attributes] = [stored["attributes"], {}] if stored["attributes"] else [{}]
        progress, learner._progress = learner._progress, Progress.from_state(saved)
        try:
            with restoring([x for x in weights if isinstance(x, Tensor)] + outside_parameters(learner)):
                load_weights(learner, saved)
                for attributes in trials:
                    new = fingerprint_model(learner._step, batch, attributes)
                    if not (changed := [name for name in old if name not in new or differ(old[name], new[name])]):
                        self.batch = batch
                        return {}
        finally:
            learner._progress = progress
        name = "forward" if "forward" in changed else "loss.value"
        return {name: _SENTENCES[name]}
