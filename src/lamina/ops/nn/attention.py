"""Scaled dot-product attention."""

from __future__ import annotations

import math
from functools import partial, reduce
from operator import and_
from typing import Any

from lamina.autodiff.shortcuts import shortcut
from lamina.autodiff.tape.recording import with_direct_vjp
from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.autocast import in_low_precision
from lamina.core.dispatch import state
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.primitives.attention import Operands
from lamina.core.recording.symbols import as_float
from lamina.core.tensor import Tensor, alias
from lamina.ops.array.conversion import converted
from lamina.ops.random.basic import uniform
from lamina.ops.random.generators import reserve
from lamina.transforms.staging.fused import fused

_NAME = "scaled_dot_product_attention"
_SINKS = Operands._fields.index("sinks")


def _visible(it: Operands, is_causal: bool) -> Tensor | None:
    """Which keys lie within each query's bounds, as something that broadcasts to the scores."""
    queries, keys = (
        p.positions(shape=shape, device=it.query.device) for shape in ((it.query.shape[2], 1), it.key._spec.shape[2:3])
    )
    first, last = (x if x is None else x[..., None, :, None] if x.ndim else x for x in (it.first, it.last))
    if is_causal:
        last = queries if last is None else p.minimum(last, queries)
    conditions = [] if last is None else [keys <= last]
    if first is not None:
        conditions.append(keys >= first)
    if it.window is not None:
        conditions.append(keys > (it.key.shape[2] - 1 if last is None else last) - it.window)
    return reduce(and_, conditions) if conditions else None


@fused
def _weights(
    scores: Tensor,
    scale: float,
    softcap: float | None,
    sinks: Tensor | None,
    mask: Tensor | None,
    visible: Tensor | None,
) -> Tensor:
    scores = scores * scale if softcap is None else p.tanh(scores * scale / softcap) * softcap
    for each in (x for x in (mask, visible) if x is not None):
        scores = p.where(each, scores, -math.inf) if each.dtype is dtypes.bool else scores + each
    peak = scores.detach().amax(-1, True) if scores.shape[-1] else scores.detach()
    peak = peak if sinks is None else p.maximum(peak, sinks.detach())
    peak = p.where(peak == -math.inf, 0, peak)
    weights = p.exp(scores - peak)
    total = weights.sum(-1, True) if sinks is None else weights.sum(-1, True) + p.exp(sinks - peak)
    return weights / p.where(total == 0, 1, total)


@fused
def _dropped(weights: Tensor, probability: float, seed: Tensor, offset: Tensor) -> Tensor:
    zero = p.fill(0, dtype=weights.dtype, shape=(), device=weights.device)
    return weights * p.where(uniform(weights, seed, offset) < probability, zero, p.div(1, 1 - probability))


def _plain(*operands: Any, is_causal: bool) -> tuple[Tensor]:
    """What `p.attention` computes, with the scores in memory: for transforms, higher orders, and masks that learn."""
    it = Operands.of(operands, lambda x: x is False)
    query, key, value = (converted(x, dtypes.widened(x.dtype)) for x in it[:3])
    (batch, heads, queries, depth), (_, key_heads, keys, value_depth) = query.shape, value.shape
    grouped = batch, key_heads, heads // (key_heads or 1) * queries
    scores = (query.reshape(*grouped, depth) @ key.mT).reshape(batch, heads, queries, keys)
    masks = None if it.mask is True else it.mask, _visible(it, is_causal)
    weights = _weights(scores, it.scale, it.softcap, None if it.sinks is None else it.sinks[..., None, None], *masks)
    weights = weights if it.probability is None else _dropped(weights, it.probability, it.seed, it.offset)
    mixed = (weights.reshape(*grouped, keys) @ value).reshape(batch, heads, queries, value_depth)
    return (converted(mixed, it.query.dtype),)


def _fast(needs: Any, *operands: Any, is_causal: bool) -> tuple[tuple[Tensor], Any]:
    result, log_denominator = p.attention(*operands, is_causal=is_causal)
    return (result,), (_backward, is_causal, alias(result), log_denominator, *operands)


@fused
def _of_sinks(cotangent: Tensor, result: Tensor, log_denominator: Tensor, sinks: Tensor) -> Tensor:
    return -(p.exp(sinks[..., None] - log_denominator) * (cotangent * result).sum(-1)).sum_to_size(*sinks.shape, 1)


def _backward(
    cotangents: Any, wanted: Any, is_causal: bool, result: Tensor, log_denominator: Tensor, *operands: Any
) -> list[Tensor | None]:
    gradients = [*p.attention_backward(cotangents[0], result, log_denominator, *operands, is_causal=is_causal)]
    gradients += [None] * (len(operands) - 3)
    if len(operands) > _SINKS and wanted[_SINKS]:
        sinks = operands[_SINKS]
        gradients[_SINKS] = converted(_of_sinks(cotangents[0], result, log_denominator, sinks)[..., 0], sinks.dtype)
    return gradients


def attend(it: Operands, *, is_causal: bool = False, dropout: float = 0.0) -> Tensor:
    """Attention with all that the primitive offers but `pages` and `fill`, and with its derivatives."""
    if dropout:
        seed, offset = reserve(None, math.prod(it.query.shape[:3]) * it.key.shape[2], it.key.device)
        it = it._replace(probability=as_float(dropout), seed=seed, offset=offset)
    plain = partial(_plain, is_causal=is_causal)
    learns_mask = it.mask is not True and it.mask.requires_grad and state.grad_enabled
    if learns_mask or 0 in it.query._spec.shape + it.key._spec.shape + it.value._spec.shape:
        return plain(*it.passed())[0]
    return with_direct_vjp(_NAME, plain, partial(_fast, is_causal=is_causal), it.passed(), reads_results=True)[0]


def _in_four_dimensions(
    query: Tensor, key: Tensor, value: Tensor, mask: Any, enable_gqa: bool
) -> tuple[list[Any], Any]:
    """The operands as (batch, heads, positions, depth), and the result's leading sizes."""
    shapes = [x._spec.shape for x in (query, key, value)]
    if min(map(len, shapes)) < 2 + enable_gqa:
        raise ShapeError(f"{_NAME} of {shapes[0]}, {shapes[1]} and {shapes[2]}: too few dimensions")
    if (
        len(shapes[0]) == 4
        and shapes[0][: 2 - enable_gqa] == shapes[1][: 2 - enable_gqa]
        and shapes[1][:-2] == shapes[2][:-2]
    ):
        return [query, key, value, mask], shapes[0][:2]
    own = 3 if enable_gqa else 2
    batch = layout.broadcast(f"{_NAME} with batches", *[shape[:-own] for shape in shapes])
    leading = (*batch, *shapes[0][-own:-2])

    def flattened(x: Tensor, batch: tuple[int, ...], own: int) -> Tensor:
        full = x.expand(*batch, *x.shape[-own:]) if x.ndim >= own else x.expand(*batch, *[1] * (own - x.ndim), *x.shape)
        return full.reshape(math.prod(full.shape[:-3]), *(1, *full.shape)[-3:])

    if mask is not True and mask.ndim > 3:
        mask = flattened(mask, leading[:-1], 3)
    return [*[flattened(x, batch, own) for x in (query, key, value)], mask], leading


@shortcut
@in_low_precision
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(query @ key.mT * scale + mask) @ value`, in memory that is linear in the lengths, backward too.

    A boolean mask hides keys where it is False, and a query that sees no key gives zeros. With `enable_gqa`, groups of
    consecutive heads share a key head. A mask that requires a gradient, and higher orders, need the full scores.
    """
    dtype = query._spec.dtype
    dtypes.require(_NAME, dtype, (dtypes.FLOATING,))
    if key._spec.dtype is not dtype or value._spec.dtype is not dtype:
        raise DTypeError(f"{_NAME}: expected one dtype, got {dtype}, {key.dtype} and {value.dtype}")
    if not 0 <= dropout_p <= 1:
        raise RuntimeError(f"{_NAME}: dropout_p must be between 0 and 1, got {dropout_p}")
    # Where PyTorch saves copies for backward, a program may overwrite the originals.
    is_tracked = state.grad_enabled and any(x.requires_grad for x in (query, key, value))
    saves_copies = is_tracked and (query.ndim != 4 or dropout_p > 0 or query.shape[-1:] != value.shape[-1:])
    if saves_copies:
        query, key = query.clone(), key.clone()
    if is_tracked and attn_mask is not None and (saves_copies or attn_mask.dtype is dtypes.bool):
        attn_mask = attn_mask.clone()
    operands, leading = _in_four_dimensions(query, key, value, True if attn_mask is None else attn_mask, enable_gqa)
    if attn_mask is not None and attn_mask.dtype.is_floating_point and attn_mask.dtype is not dtype:
        operands[3] = converted(operands[3], dtypes.widened(dtype))
    operands.append(1 / math.sqrt(query.shape[-1] or 1) if scale is None else as_float(scale))
    result = attend(Operands(*operands), is_causal=bool(is_causal), dropout=dropout_p)
    result = p.convert(result, dtype=dtype) if saves_copies else result
    return (
        result
        if len(leading) == 2 and result._spec.shape[:2] == leading
        else result.reshape(*leading, *result.shape[2:])
    )
