"""`finetune`: from a language model and some records to a folder of adapters."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lamina.models.causal_model import CausalModel
from lamina.models.layers.experts import Experts
from lamina.models.lora.layers import adapters_in, add_adapters
from lamina.models.lora.peft_files import CONFIG, save_adapters
from lamina.ops.random.generators import manual_seed
from lamina.optim import AdamW
from lamina.optim.lr_scheduler import LambdaLR
from lamina.train.checkpoints.directory import ResumeError
from lamina.train.finetuning.answer_loss import answer_loss, needs_checkpointing
from lamina.train.finetuning.examples import Examples, tokenize
from lamina.train.finetuning.packing import Pack, Packs
from lamina.train.finetuning.records import Data, DataError, read_records
from lamina.train.learner.learner import Learner
from lamina.train.learner.process_group import current_process_group
from lamina.train.warmup import rate_factor
from lamina.utils.data import DataLoader

_MOST_HELD_OUT = 200
# Unless the epochs are given, a small set is gone through until it has made this many steps.
_STEPS, _LEAST_EPOCHS = 24, 3
# The learning rate times the model's width: 7e-4 for 576, and 1e-4 for 4,096.
_LR_TIMES_WIDTH = 0.4


class FineTuned(NamedTuple):
    """Losses are in nats for each learned token. Those of held-out records are None if there are none."""

    loss: float
    held_out_loss: float | None
    held_out_loss_before: float | None
    # The places of the records that were longer than `max_length`.
    truncated: list[str]
    # Whether the model learned to answer in its chat template.
    is_chat: bool
    # The place of each answer that was left out because it is empty.
    empty: list[str]


def finetune(
    model: CausalModel,
    data: Data,
    directory: str | os.PathLike[str],
    *,
    epochs: int | None = None,
    lr: float | None = None,
    rank: int | None = None,
    alpha: float | None = None,
    dropout: float | None = None,
    targets: str | Iterable[str] | None = None,
    max_length: int = 1024,
    batch_tokens: int = 512,
    held_out: float | Data = 0.1,
    chat: bool | None = None,
    checkpointing: bool | None = None,
    resume: bool = True,
    seed: int = 0,
    progress: bool = True,
) -> FineTuned:
    """Give a language model adapters, train them on the answers in some records, and write them to `directory`.

    `data` is a file or a list of records, and `held_out` a share of them or other data. `rank`, `alpha`, `dropout` and
    `targets` go to `add_adapters`, unless the model has adapters. A step takes about `batch_tokens` tokens. `chat` puts
    prompts in the model's template. Options that are None are chosen to suit the model and the data.
    """
    _check(model, epochs, lr, max_length, batch_tokens, held_out)
    directory, group = Path(directory).expanduser(), current_process_group()
    run = directory / "checkpoints"
    if resume and (directory / CONFIG).exists() and not run.exists():
        raise ResumeError(f"{directory} holds an adapter and no checkpoints; resume=False replaces it")

    def note(text: str) -> None:
        if progress and group.rank == 0:
            print(text, file=sys.stderr, flush=True)

    records, max_length = read_records(data), min(max_length, model.context)
    chat = bool(model.tokenizer.templates) if chat is None else chat
    learned = tokenize(records, model.tokenizer, max_length, chat)
    if isinstance(held_out, int | float):
        tested = _hold_out(learned, held_out, seed)
    else:
        tested = tokenize(read_records(held_out), model.tokenizer, max_length, chat)
    truncated, empty = learned.truncated + tested.truncated, learned.empty + tested.empty
    if not learned.groups and not learned.truncated:
        raise DataError("every answer is empty, so there is nothing to learn")
    if not learned.groups:
        raise DataError(f"no record has an answer within its first {max_length:,} tokens, so there is nothing to learn")
    device = next(model.parameters()).device
    packs, tests = (Packs([x for xs in part.groups for x in xs], batch_tokens, device) for part in (learned, tested))
    note(
        f"Data: {_counted(len(learned.groups), 'window' if records[0].is_document else 'record')} of {packs.tokens:,} "
        f"tokens, {packs.labels:,} of them to learn; {len(tested.groups):,} held out; "
        + _describe_truncation(truncated, learned.dropped + tested.dropped, max_length)
        + (f"; {_counted(len(empty), 'empty answer')} left out (the first is {empty[0]})" if empty else "")
    )

    manual_seed(seed)
    _adapt(model, rank=rank, alpha=alpha, dropout=dropout, targets=targets)
    adapters, steps = [x for x in model.parameters() if x.requires_grad], math.ceil(len(packs) / group.size)
    epochs = epochs or max(math.ceil(_STEPS / steps), _LEAST_EPOCHS)
    lr = lr or _LR_TIMES_WIDTH / model.lm_head.in_features
    if checkpointing is None:
        checkpointing = needs_checkpointing(model, packs.shapes[0][0])
    note(
        f"Training {sum(x.numel() for x in adapters):,} parameters for {_counted(epochs, 'epoch')} of "
        f"{_counted(steps, 'step')}, at a learning rate of {lr:.2g}{', with activation checkpointing' * checkpointing}"
    )

    optimizer = AdamW(adapters, lr, weight_decay=0)
    learner = Learner(
        model,
        optimizer,
        directory=run,
        batch_loss=lambda model, pack: answer_loss(model, pack, checkpointing),
        batch_weight=lambda pack: int(pack.label_count()),
        schedule=LambdaLR(optimizer, partial(rate_factor, steps=epochs * steps)),
        clip_norm=1.0,
        # How many tokens each expert takes differs in every step, and so would the program.
        compile=not any(isinstance(layer, Experts) for layer in model.modules()),
        resume=resume,
        keep=2,
        save_frozen=False,
        config={
            "base": model.source and model.source.name,
            "data": packs.digest(),
            "held_out": tests.digest(),
            "seed": seed,
        },
        progress=sys.stderr if progress else False,
    )
    learner._expected_changes.add("schedule.lr_lambdas")  # more epochs stretch the schedule
    validation: DataLoader[Pack] | None = DataLoader(tests, None) if tests else None
    before = None if validation is None else learner.evaluate(validation)["loss"]
    *_, last = learner.fit(DataLoader(packs, None, shuffle=True), epochs, validation)
    group.on_rank_zero(lambda: save_adapters(model, directory))
    model.eval()
    is_chat = chat and any(record.messages for record in records)
    return FineTuned(last["loss"], last.get("validation_loss"), before, truncated, is_chat, empty)


def _adapt(model: CausalModel, **options: Any) -> None:
    given = {name: value for name, value in options.items() if value is not None}
    if not adapters_in(model):
        add_adapters(model, **given)
    elif given:
        raise ValueError(f"the model has adapters already, whose {' and '.join(given)} cannot be changed")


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


def _hold_out(examples: Examples, share: float, seed: int) -> Examples:
    """Take some records out, to test on. Copies of a record go together, or the test would be no test."""
    keyed = [(group[-1].ids.tobytes(), group) for group in examples.groups]
    distinct = list(dict(keyed))
    count = max(min(round(share * len(distinct)), _MOST_HELD_OUT, len(distinct) - 1), 0)
    chosen = {distinct[number] for number in np.random.default_rng(seed).permutation(len(distinct))[:count]}
    examples.groups = [group for key, group in keyed if key not in chosen]
    return Examples([group for key, group in keyed if key in chosen])


def _describe_truncation(places: list[str], dropped: int, max_length: int) -> str:
    text = f"{len(places):,} truncated" + (f" to {max_length:,} tokens (the first is {places[0]})" if places else "")
    return text + (f", of which {dropped:,} kept no answer and went unused" if dropped else "")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
