"""BERT and the names of its tensors in files. DistilBERT, RoBERTa and XLM-R are configurations of it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any, Self

from lamina import nn
from lamina.core.errors import ShapeError
from lamina.core.tensor import Tensor
from lamina.models.architectures.bert_config import BertConfig
from lamina.models.encoders import sentence_pooling
from lamina.models.encoders.encoder import Encoder
from lamina.models.encoders.text_batches import Packing, Row, encoded_or_cut, in_batches, listed
from lamina.models.eval_mode import in_eval_mode
from lamina.models.layers.encoder_block import EncoderBlock
from lamina.models.layers.mlp import ACTIVATIONS
from lamina.models.loading.checkpoint import Checkpoint
from lamina.models.loading.config import ModelError
from lamina.models.loading.saving import Files
from lamina.nn import functional as F
from lamina.ops.array.creation import DeviceLike, empty, zeros_like
from lamina.ops.array.ranges import arange

# For each layer of `Bert`: its name in the files of BERT and RoBERTa, and in DistilBERT's.
_BODY = {
    "tokens": ("embeddings.word_embeddings",) * 2,
    "positions": ("embeddings.position_embeddings",) * 2,
    "segments": ("embeddings.token_type_embeddings",) * 2,
    "norm": ("embeddings.LayerNorm",) * 2,
    "blocks.{}.query": ("encoder.layer.{}.attention.self.query", "transformer.layer.{}.attention.q_lin"),
    "blocks.{}.key": ("encoder.layer.{}.attention.self.key", "transformer.layer.{}.attention.k_lin"),
    "blocks.{}.value": ("encoder.layer.{}.attention.self.value", "transformer.layer.{}.attention.v_lin"),
    "blocks.{}.output": ("encoder.layer.{}.attention.output.dense", "transformer.layer.{}.attention.out_lin"),
    "blocks.{}.attention_norm": ("encoder.layer.{}.attention.output.LayerNorm", "transformer.layer.{}.sa_layer_norm"),
    "blocks.{}.up": ("encoder.layer.{}.intermediate.dense", "transformer.layer.{}.ffn.lin1"),
    "blocks.{}.down": ("encoder.layer.{}.output.dense", "transformer.layer.{}.ffn.lin2"),
    "blocks.{}.perceptron_norm": ("encoder.layer.{}.output.LayerNorm", "transformer.layer.{}.output_layer_norm"),
    "pooler": ("pooler.dense",) * 2,
}
_HEAD_NAMES = {
    ("distilbert", "sequence"): {"pooler": "pre_classifier"},
    ("roberta", "sequence"): {"pooler": "classifier.dense", "classifier": "classifier.out_proj"},
    **{(family, "span"): {"classifier": "qa_outputs"} for family in ("bert", "distilbert", "roberta")},
    ("bert", "masked"): {
        "transform": "cls.predictions.transform.dense",
        "transform_norm": "cls.predictions.transform.LayerNorm",
        "classifier.weight": "cls.predictions.decoder.weight",
        "classifier.bias": "cls.predictions.bias",
    },
    ("distilbert", "masked"): {
        "transform": "vocab_transform",
        "transform_norm": "vocab_layer_norm",
        "classifier": "vocab_projector",
    },
    ("roberta", "masked"): {
        "transform": "lm_head.dense",
        "transform_norm": "lm_head.layer_norm",
        "classifier.weight": "lm_head.decoder.weight",
        "classifier.bias": "lm_head.bias",
    },
}
# Counters that older files hold, the next-sentence head of pretraining, and a second name for the tied bias.
_NEVER_USED = re.compile(r"embeddings\.(position|token_type)_ids|cls\.seq_relationship\..*|.*\.decoder\.bias")
_MASKED_HEAD = ("cls.predictions.", "lm_head.", "vocab_")


class Bert(Encoder):
    """From token ids (batch, tokens) to what the config's head gives.

    None:        hidden states, (batch, tokens, width)
    "sequence":  logits, (batch, labels)
    "token":     logits, (batch, tokens, labels)
    "span":      logits that an answer starts and ends at each token, (batch, tokens, 2)
    "masked":    logits, (batch, tokens, vocabulary)

    Only the sequence head uses `pooler`. With `keep_pooler` the others have it too, so that saving loses nothing.
    """

    config: BertConfig
    companion_files = sentence_pooling.FILES

    def __init__(self, config: BertConfig, keep_pooler: bool = False, *, device: DeviceLike = None) -> None:
        super().__init__(config)
        width, head = config.hidden_size, config.head
        self.tokens = nn.Embedding(config.vocab_size, width, config.pad_token_id, device=device)
        self.positions = nn.Embedding(config.max_position_embeddings, width, device=device)
        has_segments = config.family != "distilbert"
        self.segments = nn.Embedding(config.type_vocab_size, width, device=device) if has_segments else None
        self.norm = nn.LayerNorm(width, config.layer_norm_eps, device=device)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)
        self.blocks = nn.ModuleList(
            [EncoderBlock(config, norm_first=False, device=device) for _ in range(config.num_hidden_layers)]
        )
        for block in self.blocks:
            block.drops_after_attention = config.family != "distilbert"
        if head == "sequence" or keep_pooler:
            self.pooler = nn.Linear(width, width, device=device)
        if head == "masked":
            self.transform = nn.Linear(width, width, device=device)
            self.activation = ACTIVATIONS["gelu" if config.family == "roberta" else config.hidden_act]
            self.transform_norm = nn.LayerNorm(width, config.layer_norm_eps, device=device)
            self.classifier = nn.Linear(width, config.vocab_size, device=device)
            self.classifier.weight = self.tokens.weight
        elif head is not None:
            chance = config.classifier_dropout
            self.classifier_dropout = nn.Dropout(config.hidden_dropout_prob if chance is None else chance)
            self.classifier = nn.Linear(width, 2 if head == "span" else len(config.labels), device=device)

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        config = BertConfig.from_json(checkpoint.config)
        checkpoint.check_count("num_hidden_layers", config.num_hidden_layers)
        canonical = partial(_canonical_name, config)
        has_pooler = "pooler.dense.weight" in map(canonical, checkpoint.tensors)
        return checkpoint.build(cls, config, has_pooler)._fill(checkpoint, canonical)

    def _published_names(self) -> dict[str, str]:
        family, head = self.config.family, self.config.head
        prefix = f"{family}." if head else ""
        body = {own: prefix + names[family == "distilbert"] for own, names in _BODY.items()}
        return body | _HEAD_NAMES.get((family, head or ""), {})

    def hidden_states(
        self, ids: Tensor, attention_mask: Tensor | None = None, token_type_ids: Tensor | None = None
    ) -> Tensor:
        """The last block's output, (batch, tokens, width). `attention_mask` is 0 at padding."""
        self._check_inputs(ids, attention_mask=attention_mask, token_type_ids=token_type_ids)
        if self.config.family == "roberta":  # which counts only real tokens, from just after the id of padding
            is_real = (ids != self.config.pad_token_id).long()
            positions = is_real.cumsum(1) * is_real + self.config.pad_token_id
        else:
            positions = arange(ids.shape[1], device=ids.device)
        segments = zeros_like(ids) if token_type_ids is None else token_type_ids
        if (packing := Packing.of(attention_mask)) is not None:
            ids, positions, segments = map(packing.packed, (ids, positions, segments))
            return packing.padded(self._encode(ids, positions, segments, packing))
        mask = None if attention_mask is None else (attention_mask != 0)[:, None, None]
        return self._encode(ids, positions, segments, mask)

    def _encode(self, ids: Tensor, positions: Tensor, segments: Tensor, mask: Tensor | Packing | None) -> Tensor:
        x = self.tokens(ids) + self.positions(positions)
        x = self.dropout(self.norm(x if self.segments is None else x + self.segments(segments)))
        for block in self.blocks:
            x = block(x, mask)
        return x

    def forward(
        self, ids: Tensor, attention_mask: Tensor | None = None, token_type_ids: Tensor | None = None
    ) -> Tensor:
        x = self.hidden_states(ids, attention_mask, token_type_ids)
        if self.config.head is None:
            return x
        if self.config.head == "masked":
            return self.classifier(self.transform_norm(self.activation(self.transform(x))))
        if self.config.head == "sequence":
            x = (F.relu if self.config.family == "distilbert" else F.tanh)(self.pooler(x[:, 0]))
        return self.classifier(self.classifier_dropout(x))

    def _check_inputs(self, ids: Tensor, **alongside: Tensor | None) -> None:
        if not isinstance(ids, Tensor):
            raise TypeError(f"Bert takes a tensor of token ids, not a {type(ids).__name__}; for text, see embed")
        if ids.ndim != 2 or not ids.shape[1]:
            raise ShapeError(f"Bert takes ids of shape (batch, tokens) with a token or more, not {tuple(ids.shape)}")
        if ids.shape[1] > self.config.max_tokens:
            raise ValueError(f"{ids.shape[1]} tokens are more than the {self.config.max_tokens} that this model reads")
        for name, other in alongside.items():
            if not isinstance(other, Tensor | None):
                raise TypeError(f"{name} should be a tensor, not a {type(other).__name__}")
            if other is not None and other.shape != ids.shape:
                raise ShapeError(f"{name} should have the shape of ids, {tuple(ids.shape)}, not {tuple(other.shape)}")

    @cached_property
    def pooling(self) -> sentence_pooling.Pooling:
        """How `embed` reads a text and makes one vector of it. Another may be assigned."""
        return sentence_pooling.Pooling() if self.source is None else sentence_pooling.read_pooling(self.source)

    def _settings_files(self) -> Files:
        if self._was_changed("pooling", sentence_pooling.Pooling):
            return sentence_pooling.files_of_pooling(
                self.pooling, self.config.hidden_size, self.config.max_tokens, self.source
            )
        return super()._settings_files()

    def embed(self, texts: str | Iterable[str]) -> Tensor:
        """One float32 vector for each text, (texts, width), or (width,) for a string.

        A text that is too long for the model is cut, with a warning.
        """
        pooling = self.pooling
        limit = min(pooling.max_tokens or self.config.max_tokens, self.config.max_tokens)
        prepared = [(pooling.prepared(text),) for (text,) in listed("embed", texts)]
        rows = encoded_or_cut("embed", self.tokenizer, prepared, limit)
        if not rows:
            return empty(0, len(pooling.modes) * self.config.hidden_size, device=self.norm.weight.device)
        vectors = self._infer(lambda ids, mask, _: pooling(self.hidden_states(ids, mask).float(), mask), rows)
        return vectors[0] if isinstance(texts, str) else vectors

    def classify(self, texts: str | Iterable[str | tuple[str, str]], top_k: int | None = 5) -> Any:
        """For each text or pair of texts, its `top_k` likeliest (label, probability). A string gives one such list.

        A text that is too long for the model is classified by its beginning, with a warning.
        """
        if self.config.head == "token":
            raise ModelError("this model labels each token and not a whole text; call it on token ids for the logits")
        self._check_classifies(top_k)
        rows = encoded_or_cut("classify", self.tokenizer, listed("classify", texts, pairs=True), self.config.max_tokens)
        rankings = self._rank(self._infer(self, rows), top_k) if rows else []
        return rankings[0] if isinstance(texts, str) else rankings

    def _infer(self, compute: Callable[..., Tensor], rows: list[Row]) -> Tensor:
        return in_eval_mode(self, in_batches, compute, rows, self.config.pad_token_id, self.norm.weight.device)


def _canonical_name(config: BertConfig, name: str) -> str | None:
    """A tensor's name without the model's prefix and TensorFlow's words, or None if the config has no use for it."""
    name = name.removeprefix(f"{config.family}.").replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")
    is_left_over = (config.head != "masked" and name.startswith(_MASKED_HEAD)) or (
        (config.family, config.head) == ("roberta", "sequence") and name.startswith("pooler.")
    )
    return None if is_left_over or _NEVER_USED.fullmatch(name) else name
