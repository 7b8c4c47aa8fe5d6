"""A small GPT: a stack of causal self-attention that predicts each next token."""

from __future__ import annotations

from collections.abc import Iterator

from lamina import nn
from lamina.autodiff.grad_mode import no_grad
from lamina.core.tensor import Tensor
from lamina.nn import functional as F
from lamina.ops.array.joining import cat
from lamina.ops.random.distributions import multinomial
from lamina.transforms.staging.compile import compile


class Block(nn.Module):
    """Causal self-attention and then an MLP. Each reads a normalized input, and adds its result to it.

    The last layer of each starts at zero, so that a new block changes nothing and training takes off sooner.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.query_key_value = nn.Linear(width, 3 * width)
        self.projection = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        for parameter in (*self.projection.parameters(), *self.mlp[-1].parameters()):
            nn.init.zeros_(parameter)

    def attend(self, x: Tensor) -> Tensor:
        batch, length, width = x.shape
        packed = self.query_key_value(x).view(batch, length, 3, self.heads, width // self.heads)
        query, key, value = packed.permute(2, 0, 3, 1, 4).unbind()  # each (batch, heads, length, depth)
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.projection(mixed.transpose(1, 2).reshape(batch, length, width))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attend(self.attention_norm(x))
        return x + self.mlp(x)


class GPT(nn.Module):
    """From tokens (batch, length) to the logits of each one's successor, (batch, length, vocabulary).

    `length` is at most `context`. Both embeddings start normal with a standard deviation of 0.2.
    """

    def __init__(self, vocabulary: int, context: int, width: int = 128, layers: int = 4, heads: int = 4) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = nn.Embedding(context, width)
        self.blocks = nn.Sequential(*[Block(width, heads) for _ in range(layers)])
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, vocabulary)
        for embedding in (self.tokens, self.positions):
            nn.init.normal_(embedding.weight, std=0.2)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.tokens(tokens) + self.positions.weight[: tokens.shape[1]]
        return self.head(self.norm(self.blocks(x)))

    def generate(self, prompt: Tensor, count: int, temperature: float) -> Iterator[int]:
        """Draw `count` tokens that follow `prompt`. The window keeps the prompt's length, so one program serves all."""

        @compile
        @no_grad()
        def chances(window: Tensor) -> Tensor:
            return F.softmax(self(window[None])[0, -1] / temperature, dim=0)

        window = prompt.clone()
        for _ in range(count):
            token = multinomial(chances(window), 1)
            window = cat([window[1:], token])
            yield int(token)
