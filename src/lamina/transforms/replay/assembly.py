"""From what a study found to a replay."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import Any

from lamina.autodiff.tape.nodes import History
from lamina.compiler.options import Options
from lamina.compiler.runtime import program_for
from lamina.core.memory.storage import Storage
from lamina.core.tensor import Tensor
from lamina.transforms.replay import interpreter, kinds
from lamina.transforms.replay.call_log import Source
from lamina.transforms.replay.findings import Findings
from lamina.transforms.replay.rebuilding import Rebuilder
from lamina.transforms.replay.refusal import Refused
from lamina.transforms.replay.replay import Replay
from lamina.transforms.replay.script import Script
from lamina.transforms.replay.signature import signature


def assemble(findings: Findings, result: Any, cached_calls: Iterable[Any], options: Options) -> Replay:
    """Each part may have more objects held, so the guards are closed last."""
    log, guards = findings.log, findings.reach.guards
    findings.reach.note_unnamed()
    script = Script(findings.reach, log, findings.given, findings.numbers)
    effects, finishing = _finishing(findings, script, result)
    finish = script.function("finish", "held, given, numbers, made, created", finishing)
    prepare = script.function("prepare", "held, given, numbers", _preparation(findings, script))
    advance = script.function("advance", "held, given", _advancing(findings, script)) if findings.advances else None
    conditions = [*_repeated_calls(script, cached_calls), *_grads(findings, script)]
    conditions += *_identities(findings, script), *_sharing(findings, script)
    fits = script.function("fits", "held, given", [f"if not ({x}): return False" for x in conditions] + ["return True"])
    added = [script.found(x.tensor) for x in findings.grads.values() if x.is_read] if findings.runs_backward else []
    adds_to = script.function("adds_to", "held, given", [f"return [{', '.join(map(str, added))}]"]) if added else None
    segment = log.segment(list(script.live))
    program = program_for(segment, options) if segment.steps else None
    device = segment.steps[0][0].schedule.device if segment.steps else None
    waits_for = device.accelerator if device and device.is_accelerator and log.has_checks else None
    has_effects = bool(effects or advance or findings.checked_grads)
    checks = guards.checker(), guards.kept, findings.reach.readings, fits
    return Replay(
        *checks,
        advance,
        findings.read_early,
        prepare,
        program,
        finish,
        has_effects,
        adds_to,
        waits_for,
        findings.last_read,
    )


def _finishing(findings: Findings, script: Script, result: Any) -> tuple[bool, list[str]]:
    """Whether it changes anything, and its lines."""
    log, rebuilder = findings.log, Rebuilder(script, findings)
    sources = [log.sources[address] for address in log.written]
    writes = [f"{script.storage(x.storage)}.writes += 1" for x in sources if not x.is_made]
    for x, version in {id(x._counter): (x, version) for x, version in reversed(findings.tensors())}.values():
        if x._counter.version != version:
            writes.append(f"{script.found(x)}._counter.version += {x._counter.version - version}")
    grads = [
        f"{script.found(tensor)}._history.grad = {rebuilder.expression(tensor._history.grad)}"
        for tensor, is_read, former in findings.grads.values()
        if not is_read or tensor._history.grad is not former
    ]
    returned = rebuilder.expression(result)
    return bool(writes or grads), [*writes, *rebuilder.lines(), *grads, f"return {returned}"]


def _preparation(findings: Findings, script: Script) -> list[str]:
    log = findings.log
    for source in log.sources.values():
        if isinstance(getattr(source.storage, "owner", None), ctypes._SimpleCData) and log.is_used(source.storage):
            raise Refused("computes with an optimizer's count of steps", "keep a count of your own in a tensor")
    arguments = [script.operand(*x) if type(x) is tuple else script.number(x) for x in log.arguments]
    made = [f"{script.constant(_maker(log.sources[address]))}()" for address in script.made]
    return [f"made = [{', '.join(made)}]", f"return made, [{', '.join(arguments)}]"]


def _maker(source: Source) -> Callable[[], Storage]:
    allocate, contents = source.tensor.device.backend.allocator(source.storage.nbytes), source.contents
    return allocate if contents is None else lambda: allocate().fill(contents)


def _advancing(findings: Findings, script: Script) -> list[str]:
    calls = []
    for method, owner, arguments, keywords, gives_tuple in findings.advances:
        passed = [script.found(owner), *map(script.constant, arguments)]
        passed += [f"{name}={script.constant(value)}" for name, value in keywords.items()]
        calls.append(f"{'*' * gives_tuple}{script.constant(method)}({', '.join(map(str, passed))})")
    numbers = findings.numbers
    conditions = [f"[*map(type, numbers)] == {script.constant([*map(type, numbers)])}"]
    if fixed := [position for position in range(len(numbers)) if position not in script.used_numbers]:
        pick = itemgetter(*fixed)
        conditions.append(f"{script.constant(pick)}(numbers) == {script.constant(pick(numbers))}")
    return [f"numbers = [{', '.join(calls)}]", f"return numbers if {' and '.join(conditions)} else None"]


def _repeated_calls(script: Script, cached_calls: Iterable[Any]) -> list[str]:
    def named(x: Any) -> str:
        return script.constant(x) if kinds.is_constant(x) else str(script.found(x))

    conditions = [f"{script.constant(test)}(held[{position}])" for test, position in script.reach.guards.tests]
    for function, arguments, keywords, result in cached_calls:
        passed = [*map(named, arguments), f"**{{{', '.join([f'{k!r}: {named(x)}' for k, x in keywords.items()])}}}"]
        relation = "==" if type(result) is int else "is"
        expected = script.found(result) or script.constant(result)
        conditions.append(f"{named(function)}({', '.join(passed[: None if keywords else -1])}) {relation} {expected}")
    return conditions


def _grads(findings: Findings, script: Script) -> list[str]:
    """Those that were None get guards. They were not made earlier, since the call may leave something else there."""
    checked = set(map(id, findings.checked_grads))
    for tensor, is_read, _ in findings.grads.values():
        if is_read and id(tensor) not in checked:
            findings.reach.guards.is_none(tensor._history, interpreter.slot_offset(vars(History)["grad"]))
    if not checked:
        return []
    grads = ", ".join([f"{script.found(x)}._history.grad" for x in findings.checked_grads])
    return [f"{script.constant(_has_grads)}([{grads}], given, {script.constant(findings.grad_signature)})"]


def _has_grads(grads: list[Any], given: list[Any], expected: tuple[Any, ...]) -> bool:
    added: list[Any] = []
    is_same = signature(grads, added, []) == expected
    given += added
    return is_same


def _identities(findings: Findings, script: Script) -> list[str]:
    """An argument must be an object that the call also found elsewhere if, and only if, it was."""
    classes = set(map(type, findings.given))
    known = frozenset([address for address, x in findings.reach.known.items() if type(x) in classes])
    return [
        f"id(given[{position}]) " + (f"== {id(x)}" if id(x) in known else f"not in {script.constant(known)}")
        for position, x in enumerate(findings.given if known else ())
    ]


def _sharing(findings: Findings, script: Script) -> list[str]:
    """Tensors that shared memory must do so again. Others may, unless the program writes."""
    guards, log, conditions, own = findings.reach.guards, findings.log, [], []
    held = {id(each.storage): each.tensor for each in findings.reach.tensors}
    first: dict[int, tuple[str, Tensor]] = {}
    for position, x in enumerate(findings.given):
        if not isinstance(x, Tensor):
            continue
        name, address = f"given[{position}]", id(x._storage)
        if address in held:
            first[address] = f"held[{guards.hold(held[address])}]", held[address]
        other, y = first.setdefault(address, (name, x))
        if other == name:
            own.append(f"{name}._storage")
        else:
            conditions.append(f"{name}._storage is {other}._storage")
            conditions.append(f"{name}._offset - {other}._offset == {x._offset - y._offset}")
            for z in [z for z, _ in findings.tensors() if z._storage is x._storage and z is not x]:
                conditions.append(f"({name}._counter is {script.found(z)}._counter) is {x._counter is z._counter}")
    written = [log.sources[address] for address in log.written if not log.sources[address].is_made]
    if written and own:
        conditions.append(f"{script.constant(_are_apart)}([{', '.join(own)}], {script.constant(frozenset(held))})")
    for source in written:
        if source.storage.is_exposed:
            raise Refused("writes memory that is shared with NumPy or another process", "clone() the tensor first")
        if findings.is_given(source.tensor):
            conditions.append(f"{script.constant(_is_plain)}({script.storage(source.storage)})")
        else:
            guards.word(source.storage, interpreter.TYPE_AT)
            guards.slot(source.storage, interpreter.slot_offset(vars(Storage)["outsiders"]))
    return conditions


def _are_apart(storages: list[Storage], others: frozenset[int]) -> bool:
    return len(addresses := set(map(id, storages))) == len(storages) and others.isdisjoint(addresses)


def _is_plain(storage: Storage) -> bool:
    """Whether no other thread has work pending on it, and no other storage can show its memory."""
    return type(storage) is Storage and not (storage.outsiders and storage.is_exposed)
