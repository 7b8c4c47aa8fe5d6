"""Following a call instruction by instruction, and telling a `Reach` what each is about to look at."""

from __future__ import annotations

import abc
import math
import sys
import weakref
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from types import CodeType, FrameType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from lamina.base.user_code import LAMINA, package_of
from lamina.transforms.replay import interpreter, kinds
from lamina.transforms.replay.instructions import Instruction, Use, instructions_of
from lamina.transforms.replay.interpreter import UNTAGGED, object_at, objects_in
from lamina.transforms.replay.reach import Reach
from lamina.transforms.replay.refusal import MOVE_OUT, Line, Refused, users_line
from lamina.transforms.replay.trust import Trust, trust_in

_ACCESSORS = {id(getattr): False, id(hasattr): False, id(setattr): True, id(delattr): True}
_ACCESS_METHODS = {"__getattribute__": False, "__setattr__": True, "__delattr__": True}
_DICTS = (dict, OrderedDict, defaultdict)
_RETURN_IT = "return the value instead"
_VERBS = dict.fromkeys(["append", "appendleft", "extend"], "appends to") | {"add": "adds to", "update": "updates"}
_VERBS |= dict.fromkeys(["clear", "insert", "pop", "popitem", "popleft", "remove", "rotate", "setdefault"], "changes")


class Change(NamedTuple):
    """A place that wrote to a known object. That is a reason to refuse only if the object ends up different."""

    reason: str
    advice: str
    line: Line


class _Code(NamedTuple):
    code: CodeType  # so that no other takes its address
    package: str
    trust: Trust
    instructions: dict[int, Instruction] | None = None


class Follower:
    """`begin` and `step` take the events of `events.py`, and raise `Refused`."""

    def __init__(self, reach: Reach, given: Sequence[Any] = (), *, trusts_lamina: bool = False) -> None:
        """If it `trusts_lamina`, it follows just the users' functions that Lamina calls, wherever it found them."""
        self.reach, self._given, self._trusts_lamina = reach, set(map(id, given)), trusts_lamina
        # By the address of what was written.
        self.changes: dict[int, Change] = {}
        # Those that Lamina's own code wrote, such as a scaler's notes on a step.
        self.own_changes: set[int] = set()
        # Of queries and of the functions behind an `lru_cache`: each with its arguments, keywords and result.
        self.cached_calls: dict[Any, tuple[Any, Sequence[Any], dict[str, Any], Any]] = {}
        self._frames: dict[int, tuple[dict[int, Instruction], Any]] = {}
        self._codes: dict[int, _Code] = {}
        self._made: set[int] = set()  # the code of the functions that this call defined
        self._awaited: tuple[int, int, Callable[[Any], None]] | None = None

    def forget(self, frame: FrameType) -> None:
        """A frame begins that is not to be followed. It may lie where an earlier one did."""
        self._frames.pop(id(frame), None)

    def begin(self, frame: FrameType) -> bool:
        self.forget(frame)
        if self._awaited is not None:
            raise Refused("calls a function whose `lru_cache` lacks the result, or has to compare objects")
        if (code := self._codes.get(id(frame.f_code))) is None:
            code = self._codes[id(frame.f_code)] = _Code(frame.f_code, package_of(frame), trust_in(frame.f_globals))
        if code.trust is Trust.ALWAYS or (self._trusts_lamina and code.package == LAMINA):
            return False
        reach, address = self.reach, interpreter.function_address(frame)
        is_reached = address in reach.known or (address in reach.methods and code.package != LAMINA)
        is_beneath = code.trust is Trust.BENEATH and not is_reached
        if is_beneath and (id(frame.f_back) not in self._frames or code.package == "numpy"):
            return False
        if frame.f_globals is vars(abc):  # its answers are cached, until a class is registered somewhere
            self._ask_again(abc.get_cache_token)
            return False
        self._meet(object_at(address), code.trust)
        if code.instructions is None:
            code = self._codes[id(frame.f_code)] = code._replace(instructions=instructions_of(frame.f_code))
        if code.instructions is None:
            raise Refused(f"calls `{frame.f_code.co_qualname}`, whose bytecode is of an unknown kind")
        if self._trusts_lamina and code.trust is Trust.NEVER:
            _check_every_branch(frame, code.instructions)
        self._frames[id(frame)] = code.instructions, interpreter.frame_words(frame)
        return True

    def _ask_again(self, query: Callable[[], Any]) -> None:
        self.cached_calls.setdefault(query, (self.reach.adopt(query, query.__name__), (), {}, query()))

    def _meet(self, function: FunctionType, trust: Trust) -> None:
        reach = self.reach
        if id(function) not in reach.known and id(function) not in reach.methods:
            if id(function.__code__) in self._made:
                return
            is_library = trust is not Trust.NEVER or package_of(function) == LAMINA
            if not (self._trusts_lamina or (is_library and function.__closure__ is None)):
                raise Refused(f"runs `{function.__qualname__}`, a hook or a finalizer that it cannot watch")
        reach.function(reach.adopt(function, function.__name__))

    def heeds(self, frame: FrameType, offset: int) -> bool:
        """Whether an instruction needs a `step`."""
        return (found := self._frames.get(id(frame))) is not None and (offset in found[0] or self._awaited is not None)

    def step(self, frame: FrameType, offset: int) -> None:
        instructions, words = self._frames[id(frame)]
        if self._awaited is not None:
            (waiting, position, receive), self._awaited = self._awaited, None
            if waiting == offset:  # an error would have led elsewhere
                receive(object_at(words[position] & UNTAGGED))
        if (instruction := instructions.get(offset)) is not None:
            self.reach.place = frame.f_code, offset
            _HANDLERS[instruction.use](self, frame, words, instruction)

    @property
    def _is_in_lamina(self) -> bool:
        return self._codes[id(self.reach.place[0])].package == LAMINA

    def _note_change(self, x: Any, reason: str, advice: str = _RETURN_IT) -> None:
        if id(x) in self.reach.known or id(x) in self._given:
            self.changes[id(x)] = Change(reason, advice, users_line(sys._getframe()))
            if self._is_in_lamina:
                self.own_changes.add(id(x))

    # Instructions

    def _on_escape(self, frame: FrameType, words: Any, instruction: Instruction) -> None:
        hidden = self.reach.hidden
        for position in instruction.operands:
            if (address := words[position] & UNTAGGED) in hidden:
                self.reach.escape(hidden[address])

    def _on_glance(self, frame: FrameType, words: Any, instruction: Instruction) -> None:
        if (address := words[instruction.operands[0]] & UNTAGGED) in self.reach.hidden:
            self.reach.glance(self.reach.hidden[address])

    def _on_global(self, frame: FrameType, words: Any, instruction: Instruction) -> None:
        name, namespace = instruction.detail, frame.f_globals
        if type(namespace) is not dict or type(frame.f_builtins) is not dict:
            raise Refused("has globals that are no plain dict")
        self.reach.item(namespace, name, name)
        if instruction.changes:
            self._note_change(namespace, f"assigns the global `{name}`")
        elif name not in namespace:
            self.reach.item(frame.f_builtins, name, name)

    def _on_cell(self, frame: FrameType, words: Any, instruction: Instruction) -> None:
        if (cell := self.reach.known.get(words[instruction.operands[0]] & UNTAGGED)) is not None:
            self.reach.slot(cell, interpreter.TARGET_AT, instruction.detail)
            if instruction.changes:
                self._note_change(cell, f"assigns the nonlocal `{instruction.detail}`")

    def _on_attribute(self, frame: FrameType, words: Any, instruction: Instruction) -> None:
        *values, x = objects_in(words, instruction.operands)
        self._access(x, instruction.detail, values, instruction.changes, instruction.is_called)

    def _access(self, x: Any, name: str, values: Sequence[Any], changes: bool, is_called: bool = False) -> None:
        reach = self.reach
        reach.attribute(x, name, is_called=is_called)
        for value in values:
            reach.escape(value)
        if changes:
            if not values and (attributes := reach.dicts.get(id(x))) is not None:
                reach.open(attributes)
            advice = "return the value instead, or update a tensor in place"
            for holder in (x, reach.dicts.get(id(x))):
                self._note_change(holder, f"assigns `{reach.name_of(x)}.{name}`", advice)

    def _on_super_attribute(self, frame: FrameType, words: Any, instruction: Instruction) -> None:
        function, cls, x = objects_in(words, instruction.operands)
        if function is not super:
            raise Refused("has a `super` of its own")
        self.reach.attribute(x, instruction.detail, is_called=instruction.is_called, after=cls)

    def _on_subscript(self, frame: FrameType, words: Any, instruction: Instruction) -> None:
        *values, container, key = objects_in(words, instruction.operands)
        if instruction.changes and not values:  # to delete a key and put it back moves it to the end
            self.reach.glance(container)
        self._look_up(container, key)
        for value in values:
            self.reach.escape(value)
        if instruction.changes:
            self._note_change(container, f"changes an item of `{self.reach.name_of(container)}`")

    def _on_contains(self, frame: FrameType, words: Any, instruction: Instruction) -> None:
        key, container = objects_in(words, instruction.operands)
        if type(container) in _DICTS:
            self._look_up(container, key)
        else:
            self._on_escape(frame, words, instruction)

    def _look_up(self, container: Any, key: Any) -> None:
        reach, kind = self.reach, type(container)
        reach.escape(key)
        if id(container) not in reach.hidden:
            return
        if kind in (dict, OrderedDict) and kinds.is_constant(key):
            reach.item(container, key, f"{reach.name_of(container)}[{key!r}]")
        elif kind is dict or (kind in (list, tuple) and type(key) is int):
            reach.open(container)
        else:
            reach.escape(container)

    def _on_import(self, frame: FrameType, words: Any, instruction: Instruction) -> None:
        reach, (level, _) = self.reach, objects_in(words, instruction.operands)
        reach.item(frame.f_builtins, "__import__", "__import__")
        name = instruction.detail
        if level:
            reach.item(frame.f_globals, "__package__", "__package__")
            name = ".".join(filter(None, [frame.f_globals["__package__"].rsplit(".", level - 1)[0], name]))
        while name:
            reach.item(reach.adopt(sys.modules, "sys.modules"), name, name)
            name = name.rpartition(".")[0]

    def _on_make_function(self, frame: FrameType, words: Any, instruction: Instruction) -> None:
        self._made.add(words[instruction.operands[-1]] & UNTAGGED)

    def _on_unsupported(self, frame: FrameType, words: Any, instruction: Instruction) -> None:
        raise Refused("defines a class, runs a module or matches a class pattern", MOVE_OUT)

    def _on_precall(self, frame: FrameType, words: Any, instruction: Instruction) -> None:
        for position in instruction.operands:
            if type(method := self.reach.hidden.get(words[position])) is MethodType:
                self.reach.escape(method)

    def _on_call(self, frame: FrameType, words: Any, instruction: Instruction) -> None:
        function, *arguments = objects_in(words, instruction.operands)
        names = arguments.pop() if instruction.detail is None else instruction.detail
        split = len(arguments) - len(names)
        self._call(function, arguments[:split], dict(zip(names, arguments[split:])), instruction)

    def _on_call_with_stars(self, frame: FrameType, words: Any, instruction: Instruction) -> None:
        function, arguments, *keywords = operands = objects_in(words, instruction.operands)
        for x in operands[1:]:
            self.reach.escape(x)
        # Any other iterable gives objects that have escaped, or that a followed function returns.
        listed = list(arguments) if type(arguments) in (tuple, list) else [_UNSEEN]
        self._call(function, listed, dict(keywords[0]) if keywords else {}, instruction)

    # Calls

    def _call(self, function: Any, arguments: list[Any], keywords: dict[str, Any], instruction: Instruction) -> None:
        reach = self.reach
        if type(function) is MethodType:
            reach.escape(function)
            function, arguments = function.__func__, [function.__self__, *arguments]
        if type(function) is FunctionType:
            reach.escape(function)
        elif type(function) is kinds.LRU_CACHE:
            self._call_cached(function, arguments, keywords, instruction)
        elif function is sys.exc_info and self._codes[id(reach.place[0])].package == "contextlib":
            return  # which only chains errors with it
        elif id(function) in kinds.QUERIES:
            self._ask_again(function)
        elif kinds.is_in_c(function) or issubclass(type(function), type):
            if id(function) in reach.known:
                reach.anchor(function)
            if self._looks_at_little(function, arguments):
                return
            self._check_call(function, [*arguments, *keywords.values()])
        elif kinds.is_usable(reach.anchor(function)):
            reach.escape(function)
        else:
            raise Refused(f"calls `{kinds.title(function)}`", kinds.advice_on(function))
        for x in (*arguments, *keywords.values()):
            reach.escape(x)

    def _looks_at_little(self, function: Any, arguments: list[Any]) -> bool:
        """Follow a function in C that reads one part of an object, and give whether it is such a one."""
        reach, name = self.reach, None if issubclass(type(function), type) else function.__name__
        if type(function) is MethodWrapperType or (name == "get" and type(getattr(function, "__self__", 0)) in _DICTS):
            arguments = [function.__self__, *arguments]
        if not arguments or arguments[-1] is _UNSEEN:
            return False
        first, *others = arguments
        changes = _ACCESSORS.get(id(function), _ACCESS_METHODS.get(name or ""))
        if changes is not None and others and type(others[0]) is str:
            self._access(first, others[0], others[1:], changes)
            return True
        if function is vars and not others:
            reach.attribute(first, "__dict__")
        elif function is len:
            reach.glance(first)
        elif function is isinstance or function is callable or (function is type and not others):
            reach.anchor(first)
        elif function is id or function is hash:
            if id(first) in self._given and not self._is_in_lamina:  # which compares them only within a call
                raise Refused(f"asks for the `{name}` of an argument", MOVE_OUT)
            reach.escape(first)
        elif name == "get" and type(first) in _DICTS and others:
            self._look_up(first, others[0])
        else:
            return False
        for x in others:
            reach.escape(x)
        return True

    def _check_call(self, function: Any, arguments: list[Any]) -> None:
        """A class among the arguments may get called too, as by `map`."""
        reach, is_class = self.reach, issubclass(type(function), type)
        classes = [
            x for x in (function, *(arguments if function is not issubclass else ())) if issubclass(type(x), type)
        ]
        for cls in classes:
            natives = reach.natives_of(cls)
            if not kinds.is_usable(natives) or (cls is function and (type in natives or ModuleType in natives)):
                raise Refused(f"calls `{kinds.title(cls)}`", MOVE_OUT)
        if is_class and issubclass(function, weakref.ref) and len(arguments) > 1:
            raise Refused("makes a weak reference with a callback", MOVE_OUT)
        if is_class:
            return
        if not kinds.is_harmless(function):
            raise Refused(f"calls `{kinds.title(function)}`", kinds.advice_on(function))
        reach.escape(function)
        x = getattr(function, "__self__", arguments[0] if arguments else None)
        if function.__name__ in kinds.COPYING:
            reach.all_attributes(x)
        elif (verb := _VERBS.get(function.__name__)) is not None:
            self._note_change(x, f"{verb} `{reach.name_of(x)}`")

    def _call_cached(
        self, function: Any, arguments: list[Any], keywords: dict[str, Any], instruction: Instruction
    ) -> None:
        """Each replay asks the cache again, and needs the same answer."""
        reach, values = self.reach, [function, *arguments, *keywords.values()]
        if not all(id(x) in reach.known or kinds.is_constant(x) for x in values):
            raise Refused(f"gives `{kinds.title(function)}`, which has an `lru_cache`, a new object", MOVE_OUT)
        reach.anchor(function)

        def receive(result: Any) -> None:
            key = (*[repr(x) if kinds.is_constant(x) else id(x) for x in values], *keywords)
            self.cached_calls[key] = function, arguments, keywords, reach.adopt(result, f"{function.__name__}()")

        self._awaited = instruction.following, instruction.result, receive


def _check_every_branch(frame: FrameType, instructions: dict[int, Instruction]) -> None:
    """A user's function in a schedule runs on each replay, and twice if that misses. So it may only compute."""
    for use, _, name, changes, is_called, *_ in instructions.values():
        if use is Use.GLOBAL:
            found = frame.f_globals.get(name, frame.f_builtins.get(name))
            is_module = issubclass(type(found), ModuleType)
            changes |= found not in (math, np) if is_module else kinds.is_in_c(found) and not kinds.is_harmless(found)
        if changes or (use is Use.ATTRIBUTE and is_called and name != "get" and not hasattr(math, name)):
            raise Refused(f"steps a schedule whose `{frame.f_code.co_name}` may have effects", "step it outside")


_HANDLERS = {use: getattr(Follower, f"_on_{use.name.lower()}") for use in Use}
# In place of arguments that come from an iterator.
_UNSEEN = object()
