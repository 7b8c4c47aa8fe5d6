"""Teaching a small GPT to continue a text, character by character."""

from __future__ import annotations

from lamina.core.tensor import Tensor
from lamina.demo.gpt import GPT
from lamina.demo.text import TextError, number_characters
from lamina.nn import functional as F
from lamina.ops.array.creation import DeviceLike, tensor
from lamina.ops.array.ranges import arange
from lamina.ops.random.basic import randint
from lamina.ops.random.generators import manual_seed
from lamina.optim.adam import AdamW
from lamina.optim.lr_scheduler import LambdaLR
from lamina.train.learner.learner import Learner
from lamina.train.warmup import rate_factor
from lamina.utils.data import DataLoader

BATCH, CONTEXT = 12, 64


def _loss(logits: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten())


class CharacterTrainer:
    """A text, and a GPT over its alphabet. `seed` decides the first weights, the batches and the sample."""

    def __init__(self, text: str, seed: int, device: DeviceLike = None) -> None:
        if len(text) <= CONTEXT:
            raise TextError(f"the text is too short: training needs {CONTEXT + 1} characters, and it has {len(text)}")
        manual_seed(seed)
        self.alphabet, tokens = number_characters(text)
        self.tokens = tensor(tokens, device=device)
        self.model = GPT(len(self.alphabet), CONTEXT).to(self.tokens.device)
        self.parameter_count = sum(parameter.numel() for parameter in self.model.parameters())

    def batch(self) -> tuple[Tensor, Tensor]:
        """Random stretches of the text, and the same one character later; each (BATCH, CONTEXT)."""
        device = self.tokens.device
        places = randint(0, len(self.tokens) - CONTEXT, (BATCH, 1), device=device) + arange(CONTEXT, device=device)
        return self.tokens[places], self.tokens[places + 1]

    def train(self, steps: int) -> None:
        """Train, and show the loss in nats a character. The steps go in up to ten equal epochs, with a line each."""
        epochs = max(count for count in range(1, 11) if steps % count == 0)
        optimizer = AdamW(self.model.parameters(), lr=3e-3, betas=(0.9, 0.99))
        schedule = LambdaLR(optimizer, lambda step: rate_factor(step, steps))
        learner = Learner(self.model, optimizer, _loss, schedule=schedule, clip_norm=1.0)
        learner.fit(DataLoader(range(steps // epochs), None, collate_fn=lambda _: self.batch()), epochs)

    def sample(self, length: int, temperature: float = 0.7) -> str:
        """What the model would write after the end of the text."""
        return "".join(
            self.alphabet[token] for token in self.model.generate(self.tokens[-CONTEXT:], length, temperature)
        )
