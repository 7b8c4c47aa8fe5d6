"""`Encoder` and its config, the bases of BERT, ResNet and ViT: labels, and the names of weights in files."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from lamina.core.tensor import Tensor
from lamina.models.loading.checkpoint import Checkpoint, Rename
from lamina.models.loading.config import Config, ModelError, option, refuse_unless
from lamina.models.loading.weights import Weight, weights_of
from lamina.models.pretrained import Pretrained
from lamina.nn import functional as F

# One input's likeliest labels, each with its probability.
Ranking = list[tuple[str, float]]

_MOST_LABELS = 1 << 22
_INDEX = re.compile(r"(?<=\.)\d+(?=\.)")


def read_labels(raw: Mapping[str, Any]) -> tuple[str, ...]:
    """The labels of a config in order. Those that it does not name are LABEL_0, LABEL_1 and so on."""
    if names := option(raw, "id2label", dict, {}):
        if set(names) != set(map(str, range(len(names)))):
            raise ModelError(f"the config's id2label should have the keys 0 to {len(names) - 1}")
        return tuple(str(names[str(index)]) for index in range(len(names)))
    if not 0 <= (count := option(raw, "num_labels", int, 2)) <= _MOST_LABELS:
        raise ModelError(f"the config's num_labels should be from 0 to {_MOST_LABELS}, but is {count}")
    return tuple(f"LABEL_{index}" for index in range(count))


def read_head(raw: Mapping[str, Any], heads: Mapping[str, str | None]) -> str | None:
    """Which head a config asks for. `heads` lists them by how the class name in `architectures` ends."""
    name = (option(raw, "architectures", tuple[str, ...], ()) or ("Model",))[0]
    if (ending := next((ending for ending in heads if name.endswith(ending)), None)) is None:
        raise ModelError(f"the architecture {name} is not supported; Lamina has ...{', ...'.join(heads)}")
    if "AutoModel" in option(raw, "auto_map", dict, {}):
        raise ModelError("the config option auto_map is not supported: this model is defined by code of its own")
    return heads[ending]


@dataclass(frozen=True, kw_only=True)
class EncoderConfig(Config):
    """`labels` are the names of a classifier's outputs. They are empty if there is no classifier."""

    labels: tuple[str, ...] = ()
    problem_type: str | None = None

    def __post_init__(self) -> None:
        problems = "single_label_classification", "multi_label_classification", "regression"
        refuse_unless(vars(self), "problem_type", *problems)

    def to_json(self) -> dict[str, Any]:
        raw = super().to_json()
        if labels := raw.pop("labels"):
            raw.pop("num_labels", None)  # which transformers would believe before the labels themselves
            raw["id2label"] = {str(index): label for index, label in enumerate(labels)}
            raw["label2id"] = {label: index for index, label in enumerate(labels)}
        return raw


class Encoder(Pretrained):
    """A model that reads its whole input at once."""

    def _published_names(self) -> Mapping[str, str]:
        """What files call each layer or tensor. A `{}` stands for an index."""
        raise NotImplementedError

    def _published_name(self, key: str) -> str:
        names, pattern = self._published_names(), _INDEX.sub("{}", key)
        layer, _, member = pattern.rpartition(".")
        published = f"{names[layer]}.{member}" if layer in names and pattern not in names else names.get(pattern)
        return key if published is None else published.format(*_INDEX.findall(key))

    def published_weights(self) -> dict[str, Weight]:
        return {self._published_name(key): weight for key, weight in weights_of(self).items()}

    def _fill(self, checkpoint: Checkpoint, canonical: Rename) -> Self:
        """Take a checkpoint's tensors. `canonical` gives one spelling of each name, or None to drop it."""
        own = {canonical(self._published_name(key)): key for key in self.state_dict()}
        return checkpoint.fill(self, checkpoint.weights(lambda name: (new := canonical(name)) and own.get(new, name)))

    def _check_classifies(self, top_k: int | None) -> None:
        if not self.config.labels:
            name = self.source.name if self.source else f"this {type(self).__name__}"
            raise ModelError(f"{name} has no classifier; load a checkpoint that was trained with one")
        if top_k is not None and (type(top_k) is not int or top_k < 1):
            raise ValueError(f"classify: top_k must be a positive whole number or None, not {top_k!r}")

    def _rank(self, logits: Tensor, top_k: int | None) -> list[Ranking]:
        """The best labels for each row of (batch, labels). A regression's values are passed on as they are."""
        labels, problem = self.config.labels, self.config.problem_type
        if logits.shape[-1] != len(labels):
            raise ModelError(f"the classifier has {logits.shape[-1]} outputs, but the config has {len(labels)} labels")
        scores = logits.float()
        if problem != "regression":
            are_independent = problem == "multi_label_classification" or len(labels) == 1
            scores = F.sigmoid(scores) if are_independent else F.softmax(scores, dim=-1)
        return [sorted(zip(labels, row), key=lambda pair: -pair[1])[:top_k] for row in scores.tolist()]
