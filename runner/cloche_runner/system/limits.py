"""Notices when steps run into the memory, process or disk limit, and names the one that they hit."""

from __future__ import annotations

import os
import time

from cloche_runner.shared.file_tree import walk
from cloche_runner.system import event_loop, processes

POLL_SECONDS = 0.1
FREE_SPACE_FLOOR = 256 << 20
MEMORY = "the memory limit was reached; raise limits.memory in the policy"
PIDS = "the limit on processes (pids) was reached; raise limits.pids in the policy"
DISK = "the disk limit was reached; raise limits.disk in the policy"
FLOOR = "the engine's disk is almost full; free some space"
SCRATCH = "the disk space of {} is used up; it is held in memory, so raise limits.memory or write to $TMPDIR"

# cgroup v2, then v1
_COUNTERS = (
    (MEMORY, b"oom_kill", ("memory.events", "memory/memory.oom_control")),
    (PIDS, b"max", ("pids.events", "pids/pids.events")),
)


class Limits:
    def __init__(self, roots: list[str], disk: int, memory_backed: list[str]) -> None:
        self.roots, self.disk = roots, disk
        self.memory_backed = list(filter(os.path.isdir, memory_backed))
        self.began = time.time_ns()
        self.hits: list[str] = []  # the cause of each time that a limit was reached
        self.reported = 0  # how many of those a step has failed for
        self.full = self._full()
        self.counters = {
            cause: (os.open(path, os.O_RDONLY), field)
            for cause, field, names in _COUNTERS
            for path in [f"/sys/fs/cgroup/{name}" for name in names]
            if os.path.exists(path)
        }
        self.counts = self._counts()
        self.free = self._free()
        self.floor = min(FREE_SPACE_FLOOR, self.free // 2)
        self.suspect_below = self.free - disk

    def _counts(self) -> dict[str, int]:
        return {
            cause: int(words[words.index(field) + 1])
            for cause, (fd, field) in self.counters.items()
            if field in (words := os.pread(fd, 4096, 0).split())
        }

    def _free(self) -> int:
        space = os.statvfs(self.roots[0])
        return space.f_bavail * space.f_frsize

    def _written(self) -> int:
        return sum(
            info.st_blocks * 512 for root in self.roots for _, info in walk(root) if info.st_ctime_ns >= self.began
        )

    def _full(self) -> list[str]:
        return [path for path in self.memory_backed if not os.statvfs(path).f_bavail]

    def _reached(self) -> str:
        """The limit that has been reached since the last call, if any."""
        before, self.counts = self.counts, self._counts()
        for cause, count in self.counts.items():
            if count > before[cause]:
                return cause
        were_full, self.full = self.full, self._full()
        if filled := [path for path in self.full if path not in were_full]:
            return SCRATCH.format(filled[0])
        earlier, self.free = self.free, self._free()
        # Others may free space on this disk while steps fill it.
        self.suspect_below += max(self.free - earlier, 0)
        if self.free < min(self.floor, earlier):
            return FLOOR
        if self.free < self.suspect_below:
            # Others write to this disk too, so free space only says when it is worth counting.
            room = self.disk - self._written()
            self.suspect_below = self.free - max(room, self.disk // 20)
            if room < 0:
                return DISK
        return ""

    def hit_since(self, count: int) -> str:
        """Look now, and end every step process if a limit has been reached. Returns the first hit after `count`."""
        if cause := self._reached():
            self.hits.append(cause)
            processes.kill_all()
        return self.hits[count] if count < len(self.hits) else ""

    def is_named_in(self, cause: str) -> bool:
        """Such a failure ended every step process, so no recipe may pass over it."""
        return any(hit in cause for hit in self.hits)

    def explain_failure(self) -> str:
        """A folder that an earlier step filled is the likely cause when a later one fails."""
        return SCRATCH.format(self.full[0]) if self.full else ""

    async def watch(self) -> None:
        while True:
            await event_loop.sleep(POLL_SECONDS)
            self.hit_since(0)
