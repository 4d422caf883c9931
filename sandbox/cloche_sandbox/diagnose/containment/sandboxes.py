"""Tries what `Engine`, `Sandbox` and `Spec` promise, in small sandboxes whose only program is `probe`."""

import json
import os
import select
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from cloche_policy.folders import cache_folder
from cloche_policy.model import Policy
from cloche_sandbox.core.cache import cached_folder
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.core.codec import Misfit, from_data
from cloche_sandbox.diagnose.containment.verdict import verdict
from cloche_sandbox.engines.base import (
    HOSTNAME,
    Check,
    Engine,
    EngineError,
    MemoryFolder,
    Sandbox,
    SandboxLimits,
    Spec,
    User,
    image_named,
)
from cloche_sandbox.engines.choice import OpenEngine
from cloche_sandbox.guest import portable_python

MIB = 1 << 20
LIMITS = SandboxLimits(memory=96 * MIB, pids=32)  # small, so that going past them costs the machine nothing
USER = User(65534, 65533)  # no engine would choose it by itself
GIVEN = "/.cloche/given"
MASKED = f"{GIVEN}/masked"
ON_DISK = "/.cloche/on-disk"
IN_MEMORY = MemoryFolder("/.cloche/in-memory", size=4 * MIB, mode=0o750)
ANSWER_SECONDS = 30


class _Folder(NamedTuple):
    owner: int
    mode: int
    size: int  # of its file system
    runs_programs: bool
    names: Sequence[str]
    write: Literal["allowed", "read-only", "refused"]


_MISSING = _Folder(owner=-1, mode=0, size=0, runs_programs=False, names=(), write="refused")


class _Seen(NamedTuple):
    """What the probe found inside."""

    uid: int
    gid: int
    hostname: str
    folders: Mapping[str, _Folder]
    processes: int  # the most that it could have at once

    def folder(self, path: str) -> _Folder:
        return self.folders.get(path, _MISSING)


class _Said(NamedTuple):
    output: bytes
    complaint: str
    has_ended: bool  # otherwise the time ran out


class _Interrupted(Exception):
    """Stands for any error of the host's while a sandbox runs."""


def checks(policy: Policy, caller: Caller, open_engine: OpenEngine) -> Iterator[Check]:
    """Tries the engine with the policy's image and runtime."""
    with closing(open_engine(caller.environ)) as engine:
        spec = _spec_for(engine, policy, caller)
        try:
            yield from _inside(engine, spec)
            yield from _memory(engine, spec)
            yield from _streams(engine, spec)
            yield from _removal(engine, spec)
        finally:
            engine.discard(spec.store_id, spec.run_id)


def _inside(engine: Engine, spec: Spec) -> Iterator[Check]:
    spec = spec._replace(on_disk=[ON_DISK], in_memory=[IN_MEMORY], covered=[MASKED])
    folders = ["/", GIVEN, MASKED, ON_DISK, IN_MEMORY.target]
    said = _ask(engine, _with_task(spec, "describe", 2 * LIMITS.pids, *folders))
    try:
        seen = from_data(_Seen, json.loads(said.output))
    except (ValueError, Misfit):
        raise EngineError(f"A sandbox did not describe itself: {said.complaint or 'it gave no reason'}") from None

    yield verdict("a sandbox has the user that was asked for", User(seen.uid, seen.gid) == spec.user)
    yield verdict("a sandbox has its own hostname", seen.hostname == HOSTNAME)
    yield verdict("the process limit is in force", 1 < seen.processes <= LIMITS.pids)

    given = seen.folder(GIVEN)
    is_read_only = given.write == "read-only" and seen.folder("/").write == "read-only"
    yield verdict("the root and the given files are read-only", is_read_only and "file" in given.names)
    masked = seen.folder(MASKED)
    yield verdict("a masked folder is empty and read-only", not masked.names and masked.write == "read-only")
    yield verdict("a folder on disk is empty, and the user's to write in", _is_users(seen.folder(ON_DISK), spec.user))
    in_memory = seen.folder(IN_MEMORY.target)
    is_as_asked = in_memory.size == IN_MEMORY.size and in_memory.mode == IN_MEMORY.mode and in_memory.runs_programs
    yield verdict("a folder in memory is too, with its size and mode", _is_users(in_memory, spec.user) and is_as_asked)


def _is_users(folder: _Folder, user: User) -> bool:
    return folder.owner == user.uid and folder.write == "allowed" and not folder.names


def _memory(engine: Engine, spec: Spec) -> Iterator[Check]:
    """Swap would let a sandbox go some way past its limit. On a machine that has none, there is nothing to find."""
    yield verdict("the memory limit is in force", _is_denied(engine, spec, 3 * LIMITS.memory))
    yield verdict("there is no swap beyond it", _is_denied(engine, spec, LIMITS.memory + 16 * MIB))


def _is_denied(engine: Engine, spec: Spec, memory: int) -> bool:
    """Whether a sandbox gets a little memory, and then ends before it has this much."""
    little = LIMITS.memory // 4
    said = _ask(engine, _with_task(spec, "take-memory", little, memory - little))
    return said.has_ended and said.output == b"got\n"


def _streams(engine: Engine, spec: Spec) -> Iterator[Check]:
    data = bytes(range(256)) + os.urandom(4 * MIB)
    said = _ask(engine, _with_task(spec, "echo", len(data), "a complaint"), data)
    yield verdict("every byte value and 4 MiB pass unchanged, in and out", said.output == data)
    yield verdict("standard error comes apart from the output", said.complaint.endswith("a complaint"))
    yield verdict("the output ends when the program does", said.has_ended)


def _removal(engine: Engine, spec: Spec) -> Iterator[Check]:
    waiting = _with_task(spec, "wait")
    another = str(uuid.uuid4())

    def leftovers() -> list[str]:
        return list(engine.leftovers(spec.store_id))

    after_ending = leftovers()  # of the sandboxes above
    with engine.start(waiting):
        pass
    after_use = leftovers()
    with suppress(_Interrupted), engine.start(waiting):
        raise _Interrupted
    yield verdict("a sandbox is gone after use, and after an error", not (after_ending or after_use or leftovers()))

    with engine.start(waiting) as sandbox:
        is_named = leftovers() == [spec.run_id] and not list(engine.leftovers(another))
        engine.discard(spec.store_id, another)
        engine.discard(another, spec.run_id)
        is_spared = leftovers() == [spec.run_id]
        engine.discard(spec.store_id, spec.run_id)
        is_removed = not leftovers() and _exchange(sandbox, b"").has_ended and bool(sandbox.why_ended())
    yield verdict("a running sandbox is listed, and only for its own store", is_named)
    yield verdict("discarding removes that sandbox, and no other", is_spared and is_removed)


def _spec_for(engine: Engine, policy: Policy, caller: Caller) -> Spec:
    """A sandbox with no command yet. Its store is made up, so that no run of the operator's can be touched."""
    traits = engine.traits
    image = engine.image(image_named(policy.image, sees_host_files=traits.sees_host_files), "", caller.warn)
    cache = cache_folder(caller.environ)
    files = {
        portable_python.INSIDE: str(portable_python.ensure(cache)),
        GIVEN: str(cached_folder(cache, "given", MASKED, _fill_given)),  # at one path, since an engine may cache it
    }
    return Spec(
        run_id=str(uuid.uuid4()),
        store_id=str(uuid.uuid4()),
        image_name=image.name,
        image_id=image.id,
        command=[],
        user=traits.user or USER,
        limits=LIMITS,
        runtime=policy.runtime,
        bound=files if traits.sees_host_files else {},
        uploaded={} if traits.sees_host_files else files,
        shared={},
        overlays=[],
        on_disk=[],
        in_memory=[],
        covered=[],
    )


def _fill_given(folder: Path) -> None:
    (folder / "masked").mkdir()
    (folder / "masked/file").touch()
    (folder / "file").touch()


def _with_task(spec: Spec, task: str, *arguments: str | int) -> Spec:
    *python, _runners_program = portable_python.command("main")
    program = Path(__file__).with_name("probe.py").read_text()
    return spec._replace(command=[*python, program, task, *map(str, arguments)])


def _ask(engine: Engine, spec: Spec, data: bytes = b"") -> _Said:
    with engine.start(spec) as sandbox:
        return _exchange(sandbox, data)


def _exchange(sandbox: Sandbox, data: bytes) -> _Said:
    """Sends the data, and reads until the output ends or the time is up."""
    unsent = memoryview(data)
    output = bytearray()
    deadline = time.monotonic() + ANSWER_SECONDS
    poll = select.poll()
    while time.monotonic() < deadline:
        poll.register(sandbox, select.POLLIN | (select.POLLOUT if unsent else 0))
        poll.poll(1000)
        if unsent:
            sent = sandbox.send(unsent)
            unsent = memoryview(b"") if sent is None else unsent[sent:]
        piece = sandbox.receive()
        if piece is None:
            return _Said(bytes(output), sandbox.complaint(), has_ended=True)
        output += piece
    return _Said(bytes(output), sandbox.complaint(), has_ended=False)
