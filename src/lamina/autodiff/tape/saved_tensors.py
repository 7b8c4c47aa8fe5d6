"""Keeping what the tape saves somewhere else: wherever a user's hooks put it, or nowhere until it is computed again."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from lamina.autodiff.grad_mode import GradMode
from lamina.autodiff.tape.nodes import Edge, History, Node, Stowed, keeping, stop_watching, watch
from lamina.autodiff.tape.op_nodes import DirectNode
from lamina.autodiff.tape.recording import edge_of
from lamina.core.errors import AutogradError
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor, alias


class CheckpointError(AutogradError):
    """A checkpointed function did not do the same when it ran again."""


class _Keeper:
    """In a `with` block, it is given each new node that has saved something. Only the innermost keeper is."""

    # Whether it takes the tensors at once, so that a node must neither keep its own nor see them overwritten.
    packs = False

    def keep(self, node: Node) -> None:
        raise NotImplementedError

    def __enter__(self) -> None:
        keeping.keepers = (*keeping.keepers, self)
        watch(_hand_to_keeper)

    def __exit__(self, *exception: object) -> None:
        stop_watching(_hand_to_keeper)
        keeping.keepers = keeping.keepers[:-1]


def _hand_to_keeper(node: Node) -> None:
    if node.saved and keeping.keepers:
        keeping.keepers[-1].keep(node)


class _Place(NamedTuple):
    """What is left of a saved tensor without its values."""

    spec: Spec
    edge: Edge | None

    def holding(self, values: Tensor) -> Tensor:
        """With the history of the original, for a derivative of the derivative."""
        tensor = alias(values)
        tensor._history = self.edge and History(self.edge)
        return tensor


def _places(node: Node) -> list[Any]:
    assert isinstance(node.saved, list)
    return [_Place(x._spec, edge_of(x)) if isinstance(x, Tensor) else x for x in node.saved]


class saved_tensors_hooks(_Keeper):
    """In this block, the tape keeps `pack_hook(tensor)` in place of each tensor that it saves.

    Backward gets the tensor from `unpack_hook` of that, and cannot tell whether it has been written to.
    """

    packs = True

    def __init__(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook

    def keep(self, node: Node) -> None:
        places, saved = _places(node), node.unpack()
        with GradMode(False):
            packed = [self.pack_hook(x) if isinstance(x, Tensor) else x for x in saved]

        def fetch(node: Node) -> list[Any]:
            return [self._unpacked(x, place) if type(place) is _Place else x for x, place in zip(packed, places)]

        node.saved = Stowed(fetch)

    def _unpacked(self, packed: Any, place: _Place) -> Tensor:
        if not isinstance(tensor := self.unpack_hook(packed), Tensor):
            raise TypeError(f"saved_tensors_hooks: unpack_hook must return a tensor, not {type(tensor).__name__}")
        return place.holding(tensor)


class save_on_cpu(saved_tensors_hooks):
    """In this block, what the tape saves waits on the `cpu` device."""

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        super().__init__(lambda x: (x.detach().cpu(), x.device), lambda packed: packed[0].to(packed[1]))


class _Forgotten(Stowed):
    """The node holds the places, and so the edges: a `Recomputation` that did would keep its own nodes alive."""

    def __init__(self, fetch: Callable[[Node], list[Any]], places: list[Any]) -> None:
        self.fetch, self.places = fetch, places


class _Collector(_Keeper):
    def __init__(self) -> None:
        self.nodes: list[Node] = []

    def keep(self, node: Node) -> None:
        self.nodes.append(node)


class Recomputation(_Keeper):
    """Frees what the ops in its block have saved. The first node to need any of it calls `rerun`, which repeats them.

    The tape stays as it was made: the rerun's nodes give the recomputed activations to the original ones.
    """

    def __init__(self, rerun: Callable[[], Any]) -> None:
        self._rerun = rerun
        self._nodes: list[weakref.ref[Node]] = []

    def keep(self, node: Node) -> None:
        self._nodes.append(weakref.ref(node))

    def __exit__(self, *exception: object) -> None:
        super().__exit__()
        for reference in self._nodes:
            if (node := reference()) is not None and node.saved:
                places = _places(node)
                node.release()
                node.saved = _Forgotten(self._fetch, places)

    def _fetch(self, asking: Node) -> list[Any]:
        rerun = _Collector()
        with GradMode(True), rerun:
            self._rerun()
        if len(rerun.nodes) != len(self._nodes):
            raise CheckpointError(
                f"checkpoint: {len(self._nodes)} ops saved tensors in forward, but {len(rerun.nodes)} on recomputation"
            )
        for reference, recomputed in zip(self._nodes, rerun.nodes):
            if (node := reference()) is not None and type(saved := node.saved) is _Forgotten:
                _take_over(node, saved.places, recomputed)
        return asking.unpack()


def _described(node: Node, saved: list[Any]) -> tuple[str, list[Any]]:
    specs = [x.spec for x in saved if type(x) is _Place]
    return node.name(), [(spec.dtype, spec.device, spec.shape) for spec in specs]


def _take_over(node: Node, places: list[Any], recomputed: Node) -> None:
    saved = recomputed.unpack()
    if (first := _described(node, places)) != (second := _described(recomputed, _places(recomputed))):
        raise CheckpointError(f"checkpoint: what was saved differs on recomputation: first {first}, and then {second}")
    if isinstance(node, DirectNode) and isinstance(recomputed, DirectNode):
        node.direct = recomputed.direct
    restored = [place.holding(x) if type(place) is _Place else x for place, x in zip(places, saved)]
    node.saved, node.versions = restored, recomputed.versions  # last and together, since another thread may be reading
