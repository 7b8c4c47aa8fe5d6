"""A language model's loss on the labels of a pack, in memory that does not grow with the vocabulary."""

from __future__ import annotations

from lamina.autodiff.grad_mode import is_grad_enabled
from lamina.autodiff.tape.engine import grad
from lamina.core.tensor import Tensor
from lamina.models.causal_model import CausalModel
from lamina.models.layers.attention_spans import Packed
from lamina.nn import Linear
from lamina.nn import functional as F
from lamina.ops.nn.losses.classification import IGNORE_INDEX
from lamina.quant import QuantizedLinear
from lamina.train.finetuning.packing import Pack
from lamina.transforms.staging.recording import split_program

# This many logits exist at a time.
_CHUNK = 1 << 24
_ACTIVATION_BYTES = 1 << 30


def needs_checkpointing(model: CausalModel, tokens: int) -> bool:
    """Whether backward would keep too much. For each token, that is about each linear layer's input and output."""
    layers = [x for x in model.modules() if isinstance(x, Linear | QuantizedLinear)]
    numbers = sum(x.in_features + x.out_features for x in layers) - model.vocab_size
    return 4 * tokens * numbers > _ACTIVATION_BYTES


def answer_loss(model: CausalModel, pack: Pack, checkpointing: bool = False) -> Tensor:
    """The labels' mean cross-entropy. With `checkpointing`, only each block's input is kept for backward."""
    span = Packed(pack.positions, model.context, pack.places, model.depth - 1, checkpointing and is_grad_enabled())
    hidden = model.hidden_states(pack.ids[None], span)[0]
    chunks = -(-len(hidden) // max(_CHUNK // model.vocab_size, 1))
    losses: list[Tensor] = []
    for chunk in zip(hidden.chunk(chunks), pack.labels.chunk(chunks)):
        if losses:  # one program would dequantize the whole output matrix, and keep it for every chunk
            split_program("the next chunk of logits begins")
        losses.append(_chunk_loss(model, *chunk))
    return sum(losses[1:], losses[0]) / pack.label_count()


def _chunk_loss(model: CausalModel, hidden: Tensor, labels: Tensor) -> Tensor:
    """The gradient is taken at once, so that the logits are neither kept for backward nor computed twice."""
    cut = hidden.detach().requires_grad_()
    loss = F.cross_entropy(model.logits(cut).float(), labels, ignore_index=IGNORE_INDEX, reduction="sum")
    if not loss.requires_grad:
        return loss
    weights = [x for x in model.lm_head.parameters() if x.requires_grad]
    pairs = zip([hidden, *weights], grad(loss, [cut, *weights]))
    # Each term is zero, and has the gradient that was found.
    return sum([((x - x.detach()) * gradient).sum() for x, gradient in pairs], loss.detach())
