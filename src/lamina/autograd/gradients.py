"""`grad`, which can also take a batch of output gradients through one walk of the tape."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lamina.autodiff.tape import engine
from lamina.core.errors import AutogradError
from lamina.core.tensor import Tensor
from lamina.transforms.func.vmap import vmap


def grad(
    outputs: engine.Tensors,
    inputs: engine.Tensors | Mapping[str, Tensor],
    grad_outputs: engine.OptionalTensors = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> Any:
    """The gradients of `outputs` with respect to `inputs`: a tuple, or a dict for a dict. No leaf's `.grad` changes.

    An input that the outputs do not depend on is an error, or None if `allow_unused`, or zeros if `materialize_grads`.
    With `is_grads_batched`, each of `grad_outputs` and of the results has one more dimension in front.
    `only_inputs` has no effect, as in PyTorch.
    """
    if materialize_grads and allow_unused is False:
        raise ValueError("grad: materialize_grads=True contradicts allow_unused=False")
    is_named = not isinstance(inputs, (Tensor, list, tuple)) and isinstance(inputs, Mapping)
    sources = list(inputs.values()) if is_named else inputs  # type: ignore[union-attr]

    def pull_back(seeds: engine.OptionalTensors) -> tuple[Tensor, ...]:
        unused = {"allow_unused": allow_unused, "materialize_grads": materialize_grads}
        return engine.grad(outputs, sources, seeds, retain_graph, create_graph, **unused)  # type: ignore[arg-type]

    gradients = _batched(pull_back, grad_outputs) if is_grads_batched else pull_back(grad_outputs)
    return dict(zip(inputs, gradients)) if is_named else gradients


def _batched(pull_back: Any, grad_outputs: engine.OptionalTensors) -> tuple[Tensor | None, ...]:
    seeds = [grad_outputs] if grad_outputs is None or isinstance(grad_outputs, Tensor) else list(grad_outputs)
    if any(x is None for x in seeds):
        raise AutogradError("grad: with is_grads_batched, every output needs its batch of gradients")
    is_found: list[bool] = []

    def found(*items: Tensor) -> list[Tensor]:
        gradients = pull_back(items)
        is_found.extend(x is not None for x in gradients)
        return [items[0], *[x for x in gradients if x is not None]]  # `vmap` needs a result, and takes no None

    batches = iter(vmap(found)(*seeds)[1:])
    return tuple(next(batches) if has else None for has in is_found)
