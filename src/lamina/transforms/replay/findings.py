"""What a call has done besides running ops, as Lamina's own code declares it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import ref

from lamina.autodiff.tape.nodes import Leaf, next_age
from lamina.autodiff.tape.recording import edge_of
from lamina.core.memory.storage import Storage
from lamina.core.recording.declarations import Deed, modes
from lamina.core.tensor import Tensor
from lamina.transforms.replay import kinds
from lamina.transforms.replay.call_log import CallLog
from lamina.transforms.replay.interpreter import distinct
from lamina.transforms.replay.reach import Reach, check_tensor
from lamina.transforms.replay.refusal import MOVE_OUT, Line, Refused
from lamina.transforms.replay.signature import parts_of, signature


class Advance(NamedTuple):
    method: Callable[..., Any]
    owner: Any
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    gives_tuple: bool


class Grad(NamedTuple):
    """A `.grad` that the call uses, of a tensor from before it."""

    tensor: Tensor
    # Whether it is read before it is set, and if so, what it was.
    is_read: bool
    former: Tensor | None


def _state_of(x: Tensor) -> tuple[Any, ...]:
    return x._storage, x._offset, x._spec, x._history, edge_of(x)


class Findings:
    def __init__(self, function: Callable[..., Any], given: list[Any]) -> None:
        self.reach, self.log, self.first_age = Reach(), CallLog(), next_age()
        self.given, self.arguments = [*given], len(given)
        self.advances: list[Advance] = []
        self.numbers: list[Any] = []
        # By the tensor's address. Those that only Python can check are also listed, with their signature.
        self.grads: dict[int, Grad] = {}
        self.checked_grads: list[Tensor] = []
        self.grad_signature: tuple[Any, ...] = ()
        self.runs_backward = False
        self.read_early: list[ref[Storage]] = []
        # Where it last read a tensor's values.
        self.last_read: Line | None = None
        # The tensors in `given`, each with its state and its version at the start.
        self._given_tensors: dict[int, tuple[Tensor, tuple[Any, ...], int]] = {}
        self._sources_taken = 0
        self._function = function

    def start(self) -> None:
        for holder, name in modes:
            self.reach.guards.mode(holder, name)
        self._take(self.given)
        self.reach.escape(self.reach.adopt(self._function, getattr(type(self._function), "__name__", "")))

    def _take(self, given: list[Any]) -> None:
        for x in given:
            self.reach.natives_of(type(x))
            if issubclass(type(x), Tensor):
                check_tensor(x)
                if type(x).__basicsize__ > Tensor.__basicsize__:
                    raise Refused(f"is given a `{type(x).__name__}`, a tensor with `__slots__` of its own")
                self._given_tensors.setdefault(id(x), (x, _state_of(x), x._counter.version))
                self.log.add_source(x, x._storage, x._offset)
            elif parts_of(x) is None:  # the signature has its address
                self.reach.escape(self.reach.know(x, type(x).__name__))

    def update_sources(self) -> None:
        for x, storage, offset, _ in self.reach.tensors[self._sources_taken :]:
            self.log.add_source(x, storage, offset)
        self._sources_taken = len(self.reach.tensors)

    def tensors(self) -> list[tuple[Tensor, int]]:
        """Those from before the call, each with the version that it had."""
        given = [(x, version) for x, _, version in self._given_tensors.values()]
        return given + [(each.tensor, each.version) for each in self.reach.tensors]

    def is_given(self, x: Any) -> bool:
        return id(x) in self._given_tensors

    def has_changed_tensors(self) -> bool:
        """Whether an argument or a `.grad` has other memory, another history or other attributes."""
        formers = [self.grads[id(x)].former for x in self.checked_grads]
        return (signature(formers, [], []) or ()) != self.grad_signature or any(
            a is not b and not (type(a) is int and a == b)
            for x, former, _ in self._given_tensors.values()
            for a, b in zip(former, _state_of(x))
        )

    def note(self, deed: Deed, tensor: Any) -> None:
        is_old = self.is_given(tensor) or id(tensor) in self.reach.known
        if deed is Deed.RUNS_BACKWARD:
            self.runs_backward = True
        elif deed is Deed.READS_OFFSET:
            source = self.log.sources.get(id(tensor._storage))
            if source is not None and self.is_given(source.tensor):
                raise Refused("depends on where an argument lies in its storage", "clone() it first")
        elif deed is Deed.USES_HOOKS and is_old:
            raise Refused("uses the hooks of a tensor from outside", MOVE_OUT)
        elif deed in (Deed.READS_GRAD, Deed.SETS_GRAD) and is_old and id(tensor) not in self.grads:
            self.reach.escape(tensor)
            if tensor._history is not None:
                self._note_grad(tensor, is_read=deed is Deed.READS_GRAD)

    def _note_grad(self, tensor: Tensor, *, is_read: bool) -> None:
        former = tensor._history.grad if is_read else None
        self.grads[id(tensor)] = Grad(tensor, is_read, former)
        # Each step has other ones, so they count as arguments.
        if is_read and (former is not None or self.is_given(tensor)):
            added: list[Any] = []
            self.checked_grads.append(tensor)
            self.grad_signature += signature([former], added, []) or ()
            self.given += added
            self._take(added)

    def note_advance(self, advance: Advance, result: Any) -> Any:
        """Gives the result, with numbers that can be told from all others."""
        results = tuple(map(distinct, result)) if advance.gives_tuple else (distinct(result),)
        constants = [*advance.arguments, *advance.keywords.values()]
        if not all(map(kinds.is_constant, constants)) or any(isinstance(x, Tensor) for x in results):
            raise Refused(f"gives `{advance.method.__qualname__}` a tensor or an object to work with", "use a number")
        self.reach.adopt(advance.owner, type(advance.owner).__name__)
        self.advances.append(advance)
        self.numbers += results
        return results if advance.gives_tuple else results[0]

    def note_early_read(self, storage: Storage) -> None:
        """A method that `advances` reads a tensor, which a replay does before its program runs."""
        if id(storage) in self.log.written or self.log.number_of(storage) is not None:
            raise Refused("computes a learning rate, and then steps with it", "change the rate after the step")
        self.read_early.append(ref(storage))

    def check_backward(self) -> None:
        for x, _ in self.tensors() if self.runs_backward else ():
            if (edge := edge_of(x)) and (type(edge[0]) is not Leaf or (self.is_given(x) and edge[0].hooks)):
                advice = "detach() that tensor, or call backward() outside"
                raise Refused("runs backward, and uses a tensor with a graph or hooks from outside", advice)
