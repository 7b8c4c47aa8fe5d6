"""Pruning: a parameter `name` becomes `name_orig * name_mask`, which a hook computes before each call.

An `amount` is a count, or a float for a share, of the elements or slices that are not pruned yet.
"""

from __future__ import annotations

import numbers
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

from lamina.core.tensor import Tensor
from lamina.nn.module import M, Module
from lamina.nn.utils.convert_parameters import parameters_to_vector
from lamina.ops.array.creation import ones_like
from lamina.ops.random.basic import rand

__all__ = [
    "BasePruningMethod",
    "CustomFromMask",
    "Identity",
    "L1Unstructured",
    "LnStructured",
    "PruningContainer",
    "RandomStructured",
    "RandomUnstructured",
    "custom_from_mask",
    "global_unstructured",
    "identity",
    "is_pruned",
    "l1_unstructured",
    "ln_structured",
    "random_structured",
    "random_unstructured",
    "remove",
]


def _scores_for(tensor: Tensor, scores: Tensor | None) -> Tensor:
    if scores is not None and scores.shape != tensor.shape:
        raise AssertionError(f"prune: expected importance_scores of {tuple(tensor.shape)}, got {tuple(scores.shape)}")
    return (tensor if scores is None else scores).detach()


def _hook_key(module: Module, name: str) -> int | None:
    hooks = module._forward_pre_hooks.items()
    return next((key for key, x in hooks if isinstance(x, BasePruningMethod) and x._tensor_name == name), None)


class BasePruningMethod(ABC):
    """A subclass defines `compute_mask`, and `PRUNING_TYPE`, which says what that is given when it is not the first.

    An "unstructured" method gets the elements that are left, a "structured" one the slices that are left along its
    `dim`, and a "global" one everything.
    """

    PRUNING_TYPE: ClassVar[str]
    _tensor_name: str

    @abstractmethod
    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """`default_mask` with more zeros, chosen by the scores `t`."""

    def apply_mask(self, module: Module) -> Tensor:
        """The pruned tensor."""
        original = getattr(module, f"{self._tensor_name}_orig")
        return getattr(module, f"{self._tensor_name}_mask").to(original.dtype) * original

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self._tensor_name, self.apply_mask(module))

    @classmethod
    def apply(
        cls, module: Module, name: str, *args: Any, importance_scores: Tensor | None = None, **kwargs: Any
    ) -> Any:
        """Prune a module's parameter with an instance made from the other arguments, and return its hook."""
        hook, tensor, key = cls(*args, **kwargs), getattr(module, name), _hook_key(module, name)
        hook._tensor_name, scores = name, _scores_for(tensor, importance_scores)
        if key is None:
            mask, parameter = (
                hook.compute_mask(scores, default_mask=ones_like(scores, dtype=tensor.dtype)),
                module.get_parameter(name),
            )
            delattr(module, name)
            module.register_parameter(f"{name}_orig", parameter)
            module.register_forward_pre_hook(hook)
        else:
            earlier = module._forward_pre_hooks[key]
            hook = PruningContainer(*(earlier if isinstance(earlier, PruningContainer) else [earlier]), hook)
            mask = hook.compute_mask(scores, getattr(module, f"{name}_mask"))
            module._forward_pre_hooks[key] = hook
        module.register_buffer(f"{name}_mask", mask)
        hook(module, ())
        return hook

    def prune(self, t: Tensor, default_mask: Tensor | None = None, importance_scores: Tensor | None = None) -> Tensor:
        """A pruned copy of any tensor."""
        mask = ones_like(t) if default_mask is None else default_mask
        return t * self.compute_mask(_scores_for(t, importance_scores), default_mask=mask)

    def remove(self, module: Module) -> None:
        name = self._tensor_name
        parameter = getattr(module, f"{name}_orig")
        parameter.data = self.apply_mask(module).detach()
        for suffix in ("", "_orig", "_mask"):
            delattr(module, name + suffix)
        setattr(module, name, parameter)


class PruningContainer(BasePruningMethod):
    """The methods that have pruned one tensor, in order. Its mask is the last one's, on what the others left."""

    def __init__(self, *args: BasePruningMethod) -> None:
        self._pruning_methods: tuple[Any, ...] = ()
        for method in args:
            self.add_pruning_method(method)

    def add_pruning_method(self, method: BasePruningMethod) -> None:
        if not isinstance(method, BasePruningMethod):
            raise TypeError(f"PruningContainer: expected a pruning method, got {type(method).__name__}")
        if vars(self).setdefault("_tensor_name", method._tensor_name) != method._tensor_name:
            raise ValueError(f"PruningContainer of {self._tensor_name!r}: got a method for {method._tensor_name!r}")
        self._pruning_methods += (method,)

    def __len__(self) -> int:
        return len(self._pruning_methods)

    def __iter__(self) -> Iterator[BasePruningMethod]:
        return iter(self._pruning_methods)

    def __getitem__(self, idx: int) -> BasePruningMethod:
        return self._pruning_methods[idx]

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        method, mask = self._pruning_methods[-1], default_mask.detach().to(t.dtype).clone()
        left: Any
        if method.PRUNING_TYPE == "unstructured":
            left = mask == 1
        elif method.PRUNING_TYPE == "structured":
            left = (*[slice(None)] * (method.dim % t.ndim), _slices(mask, method.dim).any(1))
        elif method.PRUNING_TYPE == "global":
            left = ...
        else:
            raise ValueError(f"prune: PRUNING_TYPE cannot be {method.PRUNING_TYPE!r}")
        mask[left] = method.compute_mask(t[left], default_mask=mask[left].clone()).to(mask.dtype)
        return mask


def _slices(tensor: Tensor, dim: int) -> Tensor:
    if tensor.ndim < 2:
        raise ValueError(f"prune: a structured method needs two dimensions or more, got shape {tuple(tensor.shape)}")
    return tensor.movedim(dim, 0).flatten(1)


class _ByAmount(BasePruningMethod):
    def __init__(self, amount: float) -> None:
        self.amount: Any = amount
        if not isinstance(self.amount, numbers.Real):
            raise TypeError(f"prune: amount must be an int or a float, got {amount!r}")
        if amount < 0 or (amount > 1 and not isinstance(amount, numbers.Integral)):
            raise ValueError(f"prune: amount must be a count, or a share between 0 and 1, got {amount}")

    def _without_lowest(self, scores: Tensor, default_mask: Tensor, dim: int | None = None) -> Tensor:
        """There is a score for each slice along `dim`, or else for each element."""
        count = int(self.amount) if isinstance(self.amount, numbers.Integral) else round(self.amount * len(scores))
        if count > len(scores):
            raise ValueError(f"prune: cannot prune {count} of {len(scores)}")
        kept = default_mask.new_ones(len(scores))
        kept[scores.topk(count, largest=False).indices] = 0
        if dim is None:
            return default_mask * kept.reshape(default_mask.shape)
        return default_mask * kept.reshape(-1, *[1] * (default_mask.ndim - 1 - dim % default_mask.ndim))


class Identity(BasePruningMethod):
    """Prunes nothing."""

    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask


class RandomUnstructured(_ByAmount):
    """Prunes elements at random."""

    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return self._without_lowest(rand(t.numel(), device=t.device), default_mask)


class L1Unstructured(_ByAmount):
    """Prunes the elements that are closest to zero."""

    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return self._without_lowest(t.abs().flatten(), default_mask)


class RandomStructured(_ByAmount):
    """Prunes slices along `dim` at random."""

    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, dim: int = -1) -> None:
        super().__init__(amount)
        self.dim = dim

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return self._without_lowest(rand(len(_slices(t, self.dim)), device=t.device), default_mask, self.dim)


class LnStructured(_ByAmount):
    """Prunes the slices along `dim` whose norms of order `n` are smallest."""

    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, n: Any, dim: int = -1) -> None:
        super().__init__(amount)
        self.n, self.dim = n, dim

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return self._without_lowest(_slices(t, self.dim).norm(self.n, 1), default_mask, self.dim)


class CustomFromMask(BasePruningMethod):
    """Prunes where `mask` is zero."""

    PRUNING_TYPE = "global"

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        if self.mask.shape != default_mask.shape:
            raise AssertionError(f"prune: expected a mask of {tuple(default_mask.shape)}, got {tuple(self.mask.shape)}")
        return default_mask * self.mask.to(default_mask.dtype)


def identity(module: M, name: str) -> M:
    """Give a parameter a mask of ones."""
    Identity.apply(module, name)
    return module


def random_unstructured(module: M, name: str, amount: float) -> M:
    """Prune a parameter with `RandomUnstructured`."""
    RandomUnstructured.apply(module, name, amount)
    return module


def l1_unstructured(module: M, name: str, amount: float, importance_scores: Tensor | None = None) -> M:
    """Prune a parameter with `L1Unstructured`, by its own values or by other scores."""
    L1Unstructured.apply(module, name, amount, importance_scores=importance_scores)
    return module


def random_structured(module: M, name: str, amount: float, dim: int) -> M:
    """Prune a parameter with `RandomStructured`."""
    RandomStructured.apply(module, name, amount, dim)
    return module


def ln_structured(module: M, name: str, amount: float, n: Any, dim: int, importance_scores: Tensor | None = None) -> M:
    """Prune a parameter with `LnStructured`, by its own values or by other scores."""
    LnStructured.apply(module, name, amount, n, dim, importance_scores=importance_scores)
    return module


def custom_from_mask(module: M, name: str, mask: Tensor) -> M:
    """Prune a parameter where `mask` is zero."""
    CustomFromMask.apply(module, name, mask)
    return module


def global_unstructured(
    parameters: Iterable[tuple[Module, str]], pruning_method: Any, importance_scores: Any = None, **kwargs: Any
) -> None:
    """Prune several parameters as one vector. `importance_scores` is a dict by the same pairs of module and name."""
    places, method = [(module, name) for module, name in parameters], pruning_method(**kwargs)
    if method.PRUNING_TYPE != "unstructured":
        raise TypeError(f"global_unstructured: expected an unstructured method, got {pruning_method.__name__}")
    tensors, method._tensor_name = [getattr(*place) for place in places], ""
    scores = [_scores_for(x, (importance_scores or {}).get(place)) for x, place in zip(tensors, places)]
    masks = [getattr(module, f"{name}_mask", ones_like(x)) for x, (module, name) in zip(tensors, places)]
    joint = PruningContainer(method).compute_mask(parameters_to_vector(scores), parameters_to_vector(masks))
    for place, x, mask in zip(places, tensors, joint.split([x.numel() for x in tensors])):
        custom_from_mask(*place, mask.view(x.shape))


def remove(module: M, name: str) -> M:
    """Make the pruning permanent: the parameter is plain again, and has the zeros."""
    if (key := _hook_key(module, name)) is None:
        raise ValueError(f"prune.remove: the parameter {name!r} of {type(module).__name__} is not pruned")
    module._forward_pre_hooks.pop(key).remove(module)
    return module


def is_pruned(module: Module) -> bool:
    """Whether this module, or any below it, has a pruned parameter."""
    return any(isinstance(hook, BasePruningMethod) for x in module.modules() for hook in x._forward_pre_hooks.values())
