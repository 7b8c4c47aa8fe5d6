"""`finetune`: from a language model and some records to a folder of adapters."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from lamina.core.tensor import Tensor
from lamina.functions.random import manual_seed
from lamina.models.blocks.causal import CausalModel
from lamina.models.inferring import inferring
from lamina.models.lora import adapters_in, add_adapters
from lamina.models.lora_files import save_adapters
from lamina.nn.utils import clip_grad_norm_
from lamina.optim import AdamW
from lamina.optim.lr_scheduler import LambdaLR
from lamina.train.answer_loss import answer_loss, needs_checkpointing
from lamina.train.characters import rate_factor
from lamina.train.examples import Example, Examples, tokenize
from lamina.train.packing import IGNORED, Pack, Packs
from lamina.train.records import Data, DataError, read_records
from lamina.transforms.compile import compile
from lamina.utils.data import DataLoader

_MOST_HELD_OUT = 200
# Unless the epochs are given, a small set is gone through until it has made this many steps.
_STEPS, _LEAST_EPOCHS, _MOST_EPOCHS = 40, 3, 30
# The learning rate times the model's width: 7e-4 for 576, and 1e-4 for 4,096.
_RATE_TIMES_WIDTH = 0.4


class FineTuned(NamedTuple):
    """Losses are in nats for each learned token. Those of held-out records are None if there are none."""

    held_out_loss_before: float | None
    held_out_loss: float | None
    # The places of the records that were longer than `max_length`.
    truncated: list[str]
    # Whether the model learned to answer in its chat template.
    is_chat: bool


def finetune(
    model: CausalModel,
    data: Data,
    directory: str | os.PathLike[str],
    *,
    epochs: int | None = None,
    lr: float | None = None,
    rank: int = 16,
    alpha: float | None = None,
    dropout: float = 0.0,
    targets: str | Iterable[str] | None = None,
    max_length: int = 1024,
    batch_tokens: int = 512,
    held_out: float | Data = 0.1,
    chat: bool | None = None,
    checkpointing: bool | None = None,
    resume: bool = True,
    seed: int = 0,
) -> FineTuned:
    """Give a language model adapters, train them on the answers in some records, and write them to `directory`.

    `data` is a file or a list of records, and `held_out` a share of them or other data. A model that has adapters
    keeps them. `rank`, `alpha`, `dropout` and `targets` are those of `add_adapters`. A step takes about `batch_tokens`
    tokens. `chat` puts prompts in the model's template. Options that are None are chosen to suit model and data.
    """
    _check(model, epochs, lr, max_length, batch_tokens, held_out)
    records, max_length = read_records(data), min(max_length, model.context)
    chat = bool(model.tokenizer.templates) if chat is None else chat
    examples = tokenize(records, model.tokenizer, max_length, chat)
    if isinstance(held_out, int | float):
        learned, tested = _split(examples.groups, held_out, seed)
    else:
        others = tokenize(read_records(held_out), model.tokenizer, max_length, chat)
        learned, tested = examples.groups, others.groups
        examples = Examples([], examples.truncated + others.truncated, examples.dropped + others.dropped)
    if not learned:
        raise DataError(f"no record has an answer within its first {max_length:,} tokens, so there is nothing to learn")
    device = next(model.parameters()).device
    packs, tests = (Packs([x for group in part for x in group], batch_tokens, device) for part in (learned, tested))
    unit = "window" if records[0].is_document else "record"
    _note(f"Data: {_counted(len(learned), unit)} of {packs.tokens:,} tokens, {packs.labels:,} of them to learn; "
          f"{len(tested):,} held out; {_describe_truncation(examples, max_length)}")  # fmt: skip

    manual_seed(seed)
    if not adapters_in(model):
        add_adapters(model, rank, alpha=alpha, dropout=dropout, targets=targets)
    epochs = epochs or min(max(math.ceil(_STEPS / len(packs)), _LEAST_EPOCHS), _MOST_EPOCHS)
    lr = lr or _RATE_TIMES_WIDTH / model.lm_head.in_features
    if checkpointing is None:
        checkpointing = needs_checkpointing(model, packs.shapes[0][0])
    count = sum(x.numel() for x in model.parameters() if x.requires_grad)
    _note(f"Training {count:,} parameters for {_counted(epochs, 'epoch')} of {_counted(len(packs), 'step')}, "
          f"at a rate of {lr:.2g}{', with activation checkpointing' * checkpointing}")  # fmt: skip

    directory = Path(directory).expanduser()
    directory.mkdir(parents=True, exist_ok=True)
    before = _mean_loss(model, tests)
    _fit(model, packs, epochs, lr, checkpointing)
    save_adapters(model.eval(), directory)
    if (after := _mean_loss(model, tests)) is not None:
        print(f"held-out loss {after:.3f}, from {before:.3f} before", flush=True)
    return FineTuned(before, after, examples.truncated, chat and any(record.messages for record in records))


def _fit(model: CausalModel, packs: Packs, epochs: int, lr: float, checkpointing: bool) -> None:
    adapters = [x for x in model.train().parameters() if x.requires_grad]
    optimizer = AdamW(adapters, lr, weight_decay=0)
    schedule = LambdaLR(optimizer, lambda step: rate_factor(step, epochs * len(packs)))

    @compile
    def step(pack: Pack) -> Tensor:
        loss = answer_loss(model, pack, checkpointing) / (pack.labels != IGNORED).sum()
        loss.backward()
        clip_grad_norm_(adapters, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    for epoch in range(epochs):
        losses = []
        for pack in DataLoader(packs, None, shuffle=True):
            losses.append(float(step(pack)))
            schedule.step()
        _note(f"epoch {epoch + 1}/{epochs}  loss {fmean(losses):.3f}")


def _check(model: object, epochs: int | None, lr: float | None, max_length: int, tokens: int, held_out: object) -> None:
    if not isinstance(model, CausalModel):
        raise TypeError(f"finetune takes a language model from lamina.models.load, not a {type(model).__name__}")
    for name, value, least in ("epochs", epochs, 1), ("max_length", max_length, 2), ("batch_tokens", tokens, 1):
        if value is not None and (type(value) is not int or value < least):
            raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    if lr is not None and not 0 < lr < math.inf:
        raise ValueError(f"the learning rate must be positive, not {lr}")
    if isinstance(held_out, int | float) and not 0 <= held_out < 1:
        raise ValueError(f"the share to hold out must be at least 0 and less than 1, not {held_out}")


def _split(groups: list[list[Example]], share: float, seed: int) -> tuple[list[list[Example]], list[list[Example]]]:
    """The records to learn, and those to test on. Copies of a record stay together, or the test would be no test."""
    keys = [group[-1].ids.tobytes() for group in groups]
    distinct = list(dict.fromkeys(keys))
    count = max(min(round(share * len(distinct)), _MOST_HELD_OUT, len(distinct) - 1), 0)
    chosen = {distinct[number] for number in np.random.default_rng(seed).permutation(len(distinct))[:count]}
    learned = [group for group, key in zip(groups, keys) if key not in chosen]
    return learned, [group for group, key in zip(groups, keys) if key in chosen]


def _mean_loss(model: CausalModel, packs: Packs) -> float | None:
    return sum(float(inferring(model, answer_loss, model, pack)) for pack in packs) / packs.labels if packs else None


def _describe_truncation(examples: Examples, max_length: int) -> str:
    text = f"{len(examples.truncated):,} truncated"
    text += f" to {max_length:,} tokens (the first is {examples.truncated[0]})" if examples.truncated else ""
    return text + (f", of which {examples.dropped:,} kept no answer and went unused" if examples.dropped else "")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
