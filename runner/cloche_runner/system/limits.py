"""Notices when steps run into the memory, process or disk limit, and names the one that they hit."""

from __future__ import annotations

import os
import time

from cloche_runner.shared.file_tree import BLOCK_BYTES, walk
from cloche_runner.system import init, scheduler

POLL_SECONDS = 0.1
FREE_SPACE_FLOOR = 256 << 20
MEMORY = "the memory limit was reached; raise limits.memory in the policy"
PIDS = "the limit on processes (pids) was reached; raise limits.pids in the policy"
DISK = "the disk limit was reached; raise limits.disk in the policy"
FLOOR = "the engine's disk is almost full; free some space"
SCRATCH = "the disk space of {} is used up; it is held in memory, so raise limits.memory or write to $TMPDIR"


class LimitWatcher:
    """Keeps the list of limits that were hit, and kills every step process at each hit."""

    def __init__(self, roots: list[str], disk: int, memory_backed: list[str]) -> None:
        self._hits: list[str] = []  # the cause of each time that a limit was reached
        self.reported = 0  # how many of those a step has failed for
        self._memory_backed = [path for path in memory_backed if os.path.isdir(path)]
        self._full_folders = self._find_full_folders()
        self._counters = _open_counters()
        self._disk = _DiskUse(roots, disk)

    async def watch(self) -> None:
        """Looks at the limits again and again, for as long as the runner lives."""
        while True:
            await scheduler.sleep(POLL_SECONDS)
            self._look()

    def hit_since(self, count: int) -> str:
        """Looks at the limits now, and returns the cause of the first hit after `count`, if there is one."""
        self._look()
        return self._hits[count] if count < len(self._hits) else ""

    def mark_reported(self) -> None:
        """Notes that a step has failed for every hit so far."""
        self.reported = len(self._hits)

    def is_named_in(self, cause: str) -> bool:
        """Tells whether a failure came of a hit. That ended every step process, so no recipe may pass over it."""
        return any(hit in cause for hit in self._hits)

    def explain_failure(self) -> str:
        """Names a folder that is full, if one is. That is the likely cause when a later step fails."""
        return SCRATCH.format(self._full_folders[0]) if self._full_folders else ""

    def _look(self) -> None:
        if cause := self._newly_reached():
            self._hits.append(cause)
            init.kill_all()

    def _newly_reached(self) -> str:
        """Returns the limit that has been reached since the last call, if any."""
        risen = [counter for counter in self._counters if counter.has_risen()]
        if risen:
            return risen[0].cause
        were_full = self._full_folders
        self._full_folders = self._find_full_folders()
        for path in self._full_folders:
            if path not in were_full:
                return SCRATCH.format(path)
        return self._disk.newly_reached()

    def _find_full_folders(self) -> list[str]:
        return [path for path in self._memory_backed if not os.statvfs(path).f_bavail]


class _Counter:
    """In one of the cgroup's files, the kernel counts the times that it enforced a limit."""

    def __init__(self, cause: str, path: str, field: bytes) -> None:
        self.cause = cause
        self._fd = os.open(path, os.O_RDONLY)
        self._field = field
        self._count = self._read()

    def has_risen(self) -> bool:
        """Tells whether it has risen since the last call."""
        before = self._count
        self._count = self._read()
        return self._count > before

    def _read(self) -> int:
        words = os.pread(self._fd, 4096, 0).split()
        if self._field not in words:
            return 0
        return int(words[words.index(self._field) + 1])


def _open_counters() -> list[_Counter]:
    counters = []
    if path := _cgroup_file(v1="memory/memory.oom_control", v2="memory.events"):
        counters.append(_Counter(MEMORY, path, b"oom_kill"))
    if path := _cgroup_file(v1="pids/pids.events", v2="pids.events"):
        counters.append(_Counter(PIDS, path, b"max"))
    return counters


def _cgroup_file(*, v1: str, v2: str) -> str | None:
    for name in (v1, v2):
        path = f"/sys/fs/cgroup/{name}"
        if os.path.exists(path):
            return path
    return None


class _DiskUse:
    """Holds what steps write in the areas to the disk limit.

    Others write to this disk too, so its free space only says when it is worth counting what steps have written.
    """

    def __init__(self, roots: list[str], limit: int) -> None:
        self._roots = roots
        self._workspace = roots[0]  # its disk is the one that is watched
        self._limit = limit
        self._began = time.time_ns()
        self._free = self._free_space()
        self._floor = min(FREE_SPACE_FLOOR, self._free // 2)
        self._count_below = self._free - limit  # with more free space than this, the limit cannot have been reached

    def newly_reached(self) -> str:
        """Returns the cause, if steps have written too much or the disk is running out."""
        free_before = self._free
        self._free = self._free_space()
        # Others may free space on this disk while steps fill it.
        self._count_below += max(self._free - free_before, 0)
        if self._free < min(self._floor, free_before):
            return FLOOR
        if self._free < self._count_below:
            room = self._limit - self._count_written()
            self._count_below = self._free - max(room, self._limit // 20)
            if room < 0:
                return DISK
        return ""

    def _free_space(self) -> int:
        space = os.statvfs(self._workspace)
        return space.f_bavail * space.f_frsize

    def _count_written(self) -> int:
        written = 0
        for root in self._roots:
            for _, info in walk(root):
                if info.st_ctime_ns >= self._began:
                    written += info.st_blocks * BLOCK_BYTES
        return written
