"""The optimizers as functions of lists, such as `torch.optim.adam.adam`. Each steps an optimizer that has the lists."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lamina.core.tensor import Tensor
from lamina.optim.adam import Adam
from lamina.optim.optimizer import Optimizer
from lamina.optim.sgd import SGD

Tensors = Sequence[Tensor]


def _step(
    kind: Any, params: Tensors, grads: Tensors, buffers: dict[str, Sequence[Any]], options: dict[str, Any]
) -> list[dict[str, Any]]:
    """Gives each parameter's state after the step."""
    options.pop("has_complex", None)
    for name in ("grad_scale", "found_inf", "has_sparse_grad", "differentiable"):
        if (value := options.pop(name, None)) is not None and value is not False:
            raise NotImplementedError(f"Lamina lacks {name} in the functional form of {kind.__name__}")
    if not params:
        return []
    leaves = [x.detach() for x in params]
    optimizer: Optimizer = kind(leaves, **options)
    for index, (leaf, grad) in enumerate(zip(leaves, grads, strict=True)):
        leaf.grad = grad
        optimizer.state[leaf] = {key: each[index] for key, each in buffers.items() if each and each[index] is not None}
    getattr(kind.step, "without_hooks", kind.step)(optimizer)
    return [optimizer.state[leaf] for leaf in leaves]


def adam(
    params: Tensors,
    grads: Tensors,
    exp_avgs: Tensors,
    exp_avg_sqs: Tensors,
    max_exp_avg_sqs: Tensors,
    state_steps: Tensors,
    *,
    beta1: float,
    beta2: float,
    **options: Any,
) -> None:
    counts = [float(step) for step in state_steps]
    buffers: dict[str, Sequence[Any]] = {"exp_avg": exp_avgs, "exp_avg_sq": exp_avg_sqs, "step": counts}
    _step(Adam, params, grads, buffers | {"max_exp_avg_sq": max_exp_avg_sqs}, options | {"betas": (beta1, beta2)})
    for step in state_steps:
        step.add_(1)


def adamw(*lists: Tensors, **options: Any) -> None:
    adam(*lists, decoupled_weight_decay=True, **options)


def sgd(params: Tensors, d_p_list: Tensors, momentum_buffer_list: list[Tensor | None], **options: Any) -> None:
    """A buffer that is None is made, and put in the list."""
    states = _step(SGD, params, d_p_list, {"momentum_buffer": momentum_buffer_list}, options)
    if options.get("momentum"):
        momentum_buffer_list[:] = [state["momentum_buffer"] for state in states]
