"""Compares what the runner reported of one area with the user's files, as they were and as they are."""

import hashlib
import stat
from typing import NamedTuple

from cloche_runner.shared import file_tree
from cloche_runner.shared.frames import FrameError
from cloche_sandbox.changes.freezing.baseline import Baseline
from cloche_sandbox.changes.model import databases
from cloche_sandbox.changes.model.blob_writer import BlobWriter
from cloche_sandbox.changes.model.change_set import (
    EDITED,
    HIDDEN,
    TOO_LARGE,
    UNREADABLE,
    YOURS_STAYS,
    Change,
    ChangeSet,
)
from cloche_sandbox.changes.model.host_tree import HostTree
from cloche_sandbox.changes.model.nodes import UNKNOWN, Blobs, Node, is_folder, same
from cloche_sandbox.changes.model.plain_paths import is_git_path
from cloche_sandbox.changes.rules import ignoring
from cloche_sandbox.core.git import Git
from cloche_sandbox.core.paths import ancestors, folder_of, is_at_or_below, name_of
from cloche_sandbox.workspace.areas import Area
from cloche_sandbox.workspace.hiding.checkouts import Checkouts
from cloche_sandbox.workspace.hiding.git_folder import is_git_folder
from cloche_sandbox.workspace.hiding.scanning import Scan


class Reported(NamedTuple):
    """Holds what the runner said of one area. A path whose node is None was removed."""

    nodes: dict[str, Node | None]
    whole: set[str]  # directories all of whose content was reported
    omitted: set[str]  # files that did not fit
    unreplaced: set[str]  # files with several names that were edited in place, if at all


class Comparison:
    """Turns the report of one area into its changes."""

    def __init__(
        self,
        areas: list[Area],
        index: int,
        scan: Scan,
        baseline: Baseline,
        earlier: ChangeSet,
        writer: BlobWriter,
        budget: int,
        git: Git,
    ) -> None:
        """`earlier` is what a resumed run had frozen. The old content of files goes to `writer`, up to `budget`."""
        self.areas = areas
        self.index = index
        self.area = areas[index]
        self.scan = scan
        self.baseline = baseline
        self.writer = writer
        self.budget = budget
        self.git = git
        self.host = HostTree(self.area.source)
        self.hidden = set(scan.hidden)
        self.rewritten_alike: dict[str, Node] = {}  # files that were reported, and that the user has just the same
        self.seen_earlier = {
            change.path: change.seen if change.problem else change.before
            for change in (*earlier.companions, *earlier.changes)
            if change.area == index and change.problem in ("", EDITED)
        }
        self.emptied_earlier = {
            each.path for each in earlier.changes if each.area == index and not is_folder(each.after)
        }

    def changes(self, reported: Reported, blobs: Blobs) -> ChangeSet:
        """Gives this area's part of the change set."""
        area = self.area
        changes = []
        private = []
        self._add_other_names(reported)
        nodes = self._complete(reported)
        for path in sorted(nodes, key=lambda path: path.split("/")):  # parents first
            after = nodes[path]
            problem = TOO_LARGE if path in reported.omitted else ""
            if area.role == "workspace" and not is_git_path(path):
                if change := self._change(path, after, problem):
                    changes.append(change)
            elif not _is_as_given(self.scan, path, after):
                private.append(Change(self.index, path, None, after, problem))
        self.writer.flush()
        changes = _without_idle_folders(changes)
        changes = ignoring.mark(self.areas, area, self.scan, changes, blobs, self.git)
        changes = _mark_staying(area, self.scan, changes, self.git)
        companions = self._companions(changes, blobs)
        return ChangeSet(self.areas, changes, private, [], companions, touched=self._touched_sources(changes))

    def _touched_sources(self, changes: list[Change]) -> list[Change]:
        """Lists the files that were written and are as they were, and that the run's output may not match."""
        written = [each.after.mtime for each in changes if each.after and each.after.type == "file"]
        if not written:
            return []
        first = min(written)
        later = {path: node for path, node in self.rewritten_alike.items() if node.mtime > first}
        ignored = ignoring.surely_ignored(self.area, self.scan.checkouts, later, self.git) if later else set()
        return [Change(self.index, path, node, node) for path, node in later.items() if path not in ignored]

    def _is_hidden(self, path: str) -> bool:
        return bool(self.hidden) and is_at_or_below(path, self.hidden)

    def _add_other_names(self, reported: Reported) -> None:
        """Reports an edit in place under a file's other names too, since in the sandbox each name is a copy."""
        for paths in self.baseline.hard_links:
            # What a resumed run had written was laid in as a new file, whether or not it was an edit in place.
            untouched = (path for path in paths if path not in self.seen_earlier)
            in_place = [path for path in untouched if path in reported.unreplaced and not self._is_hidden(path)]
            nodes = (reported.nodes.get(path) for path in in_place)
            edits = [node for node in nodes if node and node.type == "file"]
            if len(edits) == 1:
                for path in in_place:
                    reported.nodes.setdefault(path, edits[0])

    def _complete(self, reported: Reported) -> dict[str, Node | None]:
        """Adds everything that went when a directory was removed or replaced, as far as the run saw it."""
        found = reported.nodes
        pending = list(found)
        for path, node in found.items():
            if node and not is_folder(found.get(folder_of(path), Node("dir"))):
                raise FrameError("a path below something that is not a directory")
        while pending:
            path = pending.pop()
            if path not in self.hidden and (not is_folder(found[path]) or path in reported.whole):
                for inner in self._seen_in(path):
                    if inner not in found:
                        found[inner] = None
                        pending.append(inner)
        return {path: node for path, node in found.items() if node or path not in self.hidden}

    def _seen_in(self, folder: str) -> list[str]:
        paths = _names(self.host, folder)
        if self.area.role == "workspace" and not is_git_path(folder):
            return [path for path in paths if self.baseline.had(path)]
        if not self.scan.listing:  # as for a run that died
            return paths
        listed = set(self.scan.listing.get(folder, ()))
        return [path for path in paths if name_of(path) in listed]

    def _seen(self, path: str, now: Node | None) -> Node | None:
        """Gives what the run found at a path. Call this after reading `now`, so that an edit in between is noticed."""
        if path in self.seen_earlier:
            return self.seen_earlier[path]
        if self.emptied_earlier and not self.emptied_earlier.isdisjoint(ancestors(path)):
            return None  # the user has since put it in a directory that the run had removed
        return self.baseline.node(path, self.host.info(path), now)

    def _change(self, path: str, after: Node | None, problem: str) -> Change | None:
        if self._is_hidden(path):
            # The secret itself is never stored. Git may have written the same again, from its history.
            return None if _is_same_file(self.host, path, after) else Change(self.index, path, None, after, HIDDEN)
        if path in self.scan.rewritten:  # a bare repository's config, say, which the run saw less its credentials
            is_change = after and not _is_as_given(self.scan, path, after)
            return Change(self.index, path, None, after, YOURS_STAYS) if is_change else None
        if problem:
            return Change(self.index, path, None, after, problem)
        if after and after.type == "special":
            after = None  # sockets and FIFOs die with the run
        try:
            if not self._fits(path):
                return Change(self.index, path, Node("special"), after, TOO_LARGE)
            return self._against_users(path, after)
        except PermissionError:
            return Change(self.index, path, Node("special"), after, UNREADABLE)

    def _fits(self, path: str) -> bool:
        """Tells whether there is room to keep the user's file at a path."""
        info = self.host.info(path)
        if not (info and stat.S_ISREG(info.st_mode)):
            return True
        size = file_tree.data_size(f"{self.host.root}/{path}", info)
        return self.writer.used + size <= self.budget and info.st_size - size <= file_tree.MAX_HOLES

    def _against_users(self, path: str, after: Node | None) -> Change | None:
        """Compares what the run left with the user's file, whose content is kept only if there is a change."""
        start = self.writer.position()
        before = self.host.node(path, self.writer.write)
        seen = self._seen(path, before)
        if before and after and before.type == after.type == "dir":
            after = after._replace(mode=after.mode | (before.mode & stat.S_ISGID))
        # A directory that the user has removed is still needed for what the run wrote in it.
        is_untouched = same(seen, after) and (is_folder(before) or not is_folder(after))
        if is_untouched or same(before, after) or (before and before.type == "special" and not after):
            self.writer.go_back(start)
            if after and after.type == "file" and same(before, after):
                self.rewritten_alike[path] = after
            return None
        if before:
            before = before._replace(offset=start.offset)
        change = Change(self.index, path, before, after)
        return change if same(seen, before) else change._replace(problem=EDITED, seen=seen)

    def _companions(self, changes: list[Change], blobs: Blobs) -> list[Change]:
        """Lists the files that the run left alone, of each database that it changed."""
        found = {change.path for change in changes if databases.is_database((change.before, change.after), blobs)}
        changed = {change.path for change in changes}
        logged = {databases.main_file(path) for path in changed} - changed
        found |= {path for path in logged if not self._is_hidden(path) and databases.is_database_at(self.host, path)}
        others = [path for main in sorted(found) for path in databases.family(main) if path not in changed]
        return [self._companion(path) for path in others if not self._is_hidden(path)]

    def _companion(self, path: str) -> Change:
        try:
            now = self.host.node(path)
        except PermissionError:
            now = UNKNOWN
        seen = now if now == UNKNOWN else self._seen(path, now)
        return Change(self.index, path, now, now, "" if same(seen, now) else EDITED, seen=seen)


def _without_idle_folders(changes: list[Change]) -> list[Change]:
    """Drops each directory that the user has removed, and in which the run changed nothing."""
    kept = []
    needed = set()
    for change in reversed(changes):
        is_idle = change.problem == EDITED and is_folder(change.after) and same(change.seen, change.after)
        if not is_idle or change.path in needed:
            kept.append(change)
            needed.add(folder_of(change.path))
    return list(reversed(kept))


def _names(host: HostTree, path: str) -> list[str]:
    try:
        return host.names(path)
    except PermissionError:
        return []


def _is_as_given(scan: Scan, path: str, node: Node | None) -> bool:
    """Tells whether a file is just as the run was given it.

    A file that went in changed lies in an overlay's upper layer from the start, as if the run had written it.
    """
    return bool(node and path in scan.rewritten and node.content == hashlib.sha256(scan.rewritten[path]).hexdigest())


def _is_same_file(host: HostTree, path: str, node: Node | None) -> bool:
    try:
        return bool(node and node.type == "file" and same(host.node(path), node))
    except PermissionError:
        return False


def _mark_staying(area: Area, scan: Scan, changes: list[Change], git: Git) -> list[Change]:
    """Marks the writes to hidden paths that `apply` passes over.

    A write to a hidden path stops nothing if git ignores the path, or if it is a spare file of a bare repository.
    """
    if area.source is None or not any(change.problem == HIDDEN for change in changes):
        return changes
    host = HostTree(area.source)
    names = [f"{path}/" if host.is_folder(path) else path for path in scan.hidden]
    staying = {name.rstrip("/") for name in Checkouts(area.source, area.repository, scan.checkouts, git).ignored(names)}
    staying |= {
        path
        for path in scan.hidden
        if any(is_git_folder(folder, scan.listing.get(folder, ())) for folder in ("", *ancestors(path)))
    }
    return [
        change._replace(problem=YOURS_STAYS) if is_at_or_below(change.path, staying) else change for change in changes
    ]
