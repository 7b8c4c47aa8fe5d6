"""The configuration of BERT, and how DistilBERT, RoBERTa and XLM-R spell it in `config.json`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from lamina.models.encoders.encoder import read_head, read_labels
from lamina.models.layers.encoder_block import BlockConfig
from lamina.models.loading.config import ModelError, refuse_unless

_HEADS = {
    "Model": None,
    "ForSequenceClassification": "sequence",
    "ForTokenClassification": "token",
    "ForQuestionAnswering": "span",
    "ForMaskedLM": "masked",
    "ForPreTraining": "masked",
}
_DISTILBERT_OPTIONS = {
    "hidden_size": "dim",
    "num_hidden_layers": "n_layers",
    "num_attention_heads": "n_heads",
    "intermediate_size": "hidden_dim",
    "hidden_act": "activation",
    "hidden_dropout_prob": "dropout",
    "attention_probs_dropout_prob": "attention_dropout",
    "classifier_dropout": "seq_classif_dropout",
}


@dataclass(frozen=True, kw_only=True)
class BertConfig(BlockConfig):
    """`head` is None, "sequence", "token", "span" or "masked". The first two classifiers need `labels`."""

    model_type: str = "bert"
    head: str | None = None
    vocab_size: int = 30522
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    pad_token_id: int = 0
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    classifier_dropout: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("vocab_size", "max_position_embeddings", "type_vocab_size")
        refuse_unless(vars(self), "model_type", "bert", "distilbert", "roberta", "xlm-roberta")
        refuse_unless(vars(self), "head", "sequence", "token", "span", "masked")
        if not 0 <= self.pad_token_id < self.vocab_size or self.max_tokens < 1:
            raise ModelError(f"the config's pad_token_id of {self.pad_token_id} is out of range")
        if bool(self.labels) != (self.head in ("sequence", "token")):
            raise ModelError(f"the head {self.head!r} does not go with {len(self.labels)} labels")

    @property
    def family(self) -> str:
        """XLM-R is RoBERTa with another tokenizer."""
        return self.model_type.removeprefix("xlm-")

    @property
    def max_tokens(self) -> int:
        """RoBERTa's positions start after the id of padding."""
        return self.max_position_embeddings - (self.pad_token_id + 1 if self.family == "roberta" else 0)

    @classmethod
    def from_json(cls, raw: Mapping[str, Any], **known: Any) -> Self:
        head = read_head(raw, _HEADS)
        refuse_unless(raw, "position_embedding_type", "absolute")
        refuse_unless(raw, "is_decoder", False)
        refuse_unless(raw, "is_causal", False)
        refuse_unless(raw, "add_cross_attention", False)
        if head == "masked":
            refuse_unless(raw, "tie_word_embeddings", True)
        options = dict(raw)
        if raw.get("model_type") == "distilbert":
            renamed = {own: raw[name] for own, name in _DISTILBERT_OPTIONS.items() if name in raw}
            options = {"num_hidden_layers": 6, "classifier_dropout": 0.2, **raw, **renamed, "layer_norm_eps": 1e-12}
        elif raw.get("model_type") != "bert":
            options = {"pad_token_id": 1, **raw}
        labels = read_labels(raw) if head in ("sequence", "token") else ()
        return super().from_json(options, **{"original": raw, "head": head, "labels": labels, **known})

    def to_json(self) -> dict[str, Any]:
        raw = super().to_json()
        name = {"bert": "Bert", "distilbert": "DistilBert", "roberta": "Roberta", "xlm-roberta": "XLMRoberta"}
        head = raw.pop("head")
        raw["architectures"] = [name[self.model_type] + next(ending for ending in _HEADS if _HEADS[ending] == head)]
        if self.family == "distilbert":
            if self.classifier_dropout is None:
                raw["classifier_dropout"] = self.hidden_dropout_prob
            raw.update({name: raw.pop(own) for own, name in _DISTILBERT_OPTIONS.items()})
        return raw
