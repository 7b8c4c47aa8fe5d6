"""What the tape is made of: a node for each op, with an edge to the node that made each operand."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from itertools import count
from traceback import StackSummary
from typing import Any, TypeAlias

from lamina.base.public_names import PickledByPublicName
from lamina.core.errors import AutogradError
from lamina.core.recording.declarations import does
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor, alias

# A node, and which of its results.
Edge: TypeAlias = "tuple[Node, int]"
Cotangents: TypeAlias = Sequence[Tensor | None]
Structure: TypeAlias = tuple[Hashable, Sequence[Any]]

# Every node is younger than those it has edges to, so going from young to old is a valid order for backward.
next_age = count().__next__

# Each is called with every new node, on any thread. While there are none, a node pays only for looking here.
watchers: list[Callable[[Node], None]] = []


def watch(watcher: Callable[[Node], None]) -> None:
    """Have a function called once with each new node, until `stop_watching` has been called as often as this."""
    watchers.append(watcher)


def stop_watching(watcher: Callable[[Node], None]) -> None:
    watchers.remove(watcher)


def announce(node: Node) -> None:
    for watcher in set(watchers):
        watcher(node)


class _Keeping(threading.local):
    # Those of `autodiff.saving` whose blocks this thread is in, from the outermost.
    keepers: tuple[Any, ...] = ()


keeping = _Keeping()


def is_packing() -> bool:
    """Whether a user's hooks take what new nodes save."""
    return bool(watchers and keeping.keepers and keeping.keepers[-1].packs)


class Stowed:
    """Stands for what a node has saved, while that is somewhere else."""

    def __init__(self, fetch: Callable[[Node], list[Any]]) -> None:
        self.fetch = fetch


class RemovableHandle(PickledByPublicName):
    """Takes a hook off again: its `id` is the hook's key in `hooks_dict`, and in any `extra_dict` of its settings."""

    _ids = count()

    def __init__(
        self, hooks_dict: dict[int, Any], hook: Callable[..., Any] | None = None, *, extra_dict: Any = None
    ) -> None:
        # A dict from a file may have ids that this process has yet to give out.
        self.id, self._hooks = next(number for number in self._ids if number not in hooks_dict), hooks_dict
        self._extras = (
            () if extra_dict is None else (extra_dict,) if isinstance(extra_dict, dict) else tuple(extra_dict)
        )
        if hook is not None:
            hooks_dict[self.id] = hook

    def remove(self) -> None:
        for table in (self._hooks, *self._extras):
            table.pop(self.id, None)

    def __getstate__(self) -> tuple[Any, ...]:
        return self._hooks, self.id, self._extras

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._hooks, self.id, self._extras = state[0], state[1], (state[2:] and state[2]) or ()

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


class Hooks:
    """A node's hooks, in the order that they run. The first two are by result."""

    def __init__(self) -> None:
        self.on_result: dict[int, dict[int, Callable[..., Any]]] = {}
        self.retained: dict[int, weakref.ref[Tensor]] = {}
        # From this node on, backward runs inside what this returns.
        self.context: Callable[[], AbstractContextManager[Any]] | None = None
        # Where the op was called, if anomalies were being detected.
        self.origin: StackSummary | None = None
        self.before: dict[int, Callable[..., Any]] = {}
        self.after: dict[int, Callable[..., Any]] = {}
        self.after_accumulating: dict[int, Callable[..., Any]] = {}


class Node:
    """A tensor's `grad_fn`. It holds no reference to its results, so the tape has no cycles."""

    __slots__ = ("__weakref__", "age", "edges", "hooks", "results", "saved", "versions")

    # Whether `backward` runs a user's code, which may keep the tensors that it sees.
    runs_user_code = False
    # Whether `backward` runs even if no result has a cotangent.
    _takes_only_none = False
    # Whether the hooks of an unused result are called with None. Not if PyTorch gives each result a node of its own.
    _reports_unused = True
    # Whether the op reads or writes only a part of its first operand. See `partial_updates.py`.
    is_partial = False

    def __init__(self, edges: Sequence[Edge | None], results: Sequence[Spec], saved: list[Any]) -> None:
        self.edges = edges
        self.results = results
        self.age = next_age()
        self.hooks: Hooks | None = None
        self.saved: list[Any] | Stowed | None = saved
        self.versions: list[int] = []
        for x in saved:
            self.versions.append(x._counter.version if isinstance(x, Tensor) else 0)
        if watchers:
            announce(self)

    def backward(self, cotangents: Cotangents, wanted: tuple[bool, ...]) -> Cotangents:
        """From a cotangent or None for each result, one for each edge. Those not `wanted` may be None."""
        raise NotImplementedError

    def _structure(self) -> Structure | None:
        """What decides the ops of `backward`, and the values that they read. None if it does more than call ops.

        Unless the node `is_partial`, `backward` then takes a third argument: what to read in place of those values.
        """
        return None

    def name(self) -> str:
        raise NotImplementedError

    def unpack(self) -> list[Any]:
        """What was saved, checked to be unchanged."""
        saved, versions = self.saved, self.versions  # another thread may release them
        if saved is None:
            raise AutogradError(
                f"Trying to backward through the graph a second time: {self.name()} has freed its saved tensors. "
                "Pass retain_graph=True to the first backward() or grad()"
            )
        if isinstance(saved, Stowed):
            return saved.fetch(self)
        for x, version in zip(saved, versions):
            if isinstance(x, Tensor) and x._counter.version != version:
                raise AutogradError(
                    f"one of the variables needed for gradient computation has been modified by an inplace operation: "
                    f"{self.name()} saved a tensor of {x._spec} at version {version}, and it is now at {x._version}"
                )
        return saved

    def release(self) -> None:
        if self.saved:
            self.saved = None

    def as_result(self, saved: Tensor, index: int) -> Tensor:
        """A saved result with its history again, for a derivative of the derivative."""
        result = alias(saved)
        result._history = History((self, index))
        return result

    def all_hooks(self) -> Hooks:
        if self.hooks is None:
            made = Hooks()
            self.hooks = self.hooks or made  # another thread may have run in the meantime
        return self.hooks

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        """For each operand, the node that made it and which of that node's results it is."""
        return tuple([edge or (None, 0) for edge in self.edges])

    def register_prehook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(grad_outputs)` before this node runs. It may return replacements."""
        return RemovableHandle(self.all_hooks().before, hook)

    def register_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(grad_inputs, grad_outputs)` after this node has run. It may return new `grad_inputs`."""
        return RemovableHandle(self.all_hooks().after, hook)

    @does("names a node of the tape")
    def __repr__(self) -> str:
        return f"<{self.name()}>"


class OpNode(Node):
    """A built-in op's. `attaching.py` makes it, with the op, its params and the specs of its operands."""

    __slots__ = ("op", "operands", "params")

    op: Any
    operands: Sequence[Spec]
    params: dict[str, Any]


def backward_name(op_name: str) -> str:
    return op_name.title().replace("_", "") + "Backward"


class Leaf(Node):
    """Where the gradient of a tensor that was not computed from tracked ones ends up."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: Tensor) -> None:
        super().__init__((), (tensor._spec,), [])
        self.tensor = weakref.ref(tensor)

    @property
    def variable(self) -> Tensor | None:
        return self.tensor()

    def name(self) -> str:
        return "AccumulateGrad"


class History:
    """What autodiff knows about a tensor: the edge to its node if it requires a gradient, and its `.grad`."""

    __slots__ = ("edge", "grad", "last_addition")

    # Once backward has filled `grad`: on which thread, under which executor, and which pass first gave it memory.
    last_addition: tuple[int, Any, Any]

    def __init__(self, edge: Edge | None, grad: Tensor | None = None) -> None:
        self.edge, self.grad = edge, grad


class FrozenHistory(History):
    """A leaf that no longer requires a gradient. If it does again, it gets back its node, with the hooks on that."""

    __slots__ = ("former_edge",)

    def __init__(self, former_edge: Edge | None, grad: Tensor | None) -> None:
        self.edge, self.grad, self.former_edge = None, grad, former_edge


# How to redo a view: the steps before the last or None, then the last op, its params and which of its results.
Steps: TypeAlias = "tuple[Steps | None, Any, dict[str, Any], int]"


class ViewHistory(History):
    """`edge` was made when the base had `base_edge`, and must be made again if that has changed."""

    __slots__ = ("base", "base_edge", "steps")

    def __init__(self, edge: Edge | None, base: Tensor, base_edge: Edge | None, steps: Steps) -> None:
        self.edge, self.grad, self.base, self.base_edge, self.steps = edge, None, base, base_edge, steps
