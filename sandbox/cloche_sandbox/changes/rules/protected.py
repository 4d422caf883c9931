"""Finds the protected paths among a run's files, commits and staged changes.

Those are the paths that editors, shells, CI and agents act on without being asked. `protected_rule` judges each.
"""

import os
import shlex
from collections.abc import Callable, Sequence

from cloche_sandbox.changes.model.change_set import Change, ChangeSet
from cloche_sandbox.changes.model.history import LINK
from cloche_sandbox.changes.repos.store import NO_FILE, FileChange, ObjectStore
from cloche_sandbox.changes.rules.links import is_interpreter
from cloche_sandbox.changes.rules.protected_rule import ProtectionRule, Written
from cloche_sandbox.core.git import Git


def find(
    frozen: ChangeSet,
    changes: Sequence[Change],
    stores: Sequence[ObjectStore],
    git: Git,
    is_wanted: Callable[[str], bool] = lambda _: True,
) -> dict[str, str]:
    """Names each path that needs the operator's consent, and says why.

    `is_wanted` is false for an absolute path that was excluded, which leaves out what is staged there but no commit.
    """
    in_files = _in_files(frozen, changes)
    committed: list[Written] = []
    staged: list[Written] = []
    for store in stores:
        committed += _in_git(store, store.history.top, [each for commit in store.commits for each in commit.files])
        for checkout in store.history.checkouts:
            staged += [each for each in _in_git(store, checkout.top, store.staged(checkout)) if is_wanted(each.path)]
    rule = ProtectionRule(frozen, [*in_files, *committed, *staged], git)

    found = {}
    for written in staged:
        if reason := rule.reason(written):
            found[frozen.short(written.path)] = f"{reason}, and the run staged it"
    for change, written in zip(changes, in_files, strict=True):
        if _is_only_folder(change):
            continue
        reason = rule.reason(written)
        if reason and not rule.is_own_copy(written.path, change.after):
            found[frozen.short(written.path)] = reason
    uncommitted = set(found)
    for written in dict.fromkeys(committed):
        if reason := rule.reason(written):
            name = frozen.short(written.path)
            advice = "--exclude .git leaves the commits out"
            if name in uncommitted:
                advice = f"--exclude .git --exclude {shlex.quote(name)} leaves out both"
            found[name] = f"{reason}, and a new commit changes it; {advice}"
    return found


def _is_only_folder(change: Change) -> bool:
    return all(side is None or side.type == "dir" for side in (change.before, change.after))


def _in_files(frozen: ChangeSet, changes: Sequence[Change]) -> list[Written]:
    """Describes each change, in order. A virtual environment's Python does not count as a link."""
    venv_settings = {frozen.absolute(change) for change in frozen.changes if change.path.endswith("pyvenv.cfg")}
    found = []
    for change in changes:
        path = frozen.absolute(change)
        after = change.after
        link = None
        if after and after.type == "link" and not is_interpreter(path, after.content, venv_settings):
            link = after.content
        found.append(Written(path, exists=after is not None, link=link, is_ignored=change.ignored))
    return found


def _in_git(store: ObjectStore, top: str, changes: Sequence[FileChange]) -> list[Written]:
    link_ids = {change.new_id for change in changes if change.new_mode == LINK}
    objects = store.read(link_ids) if link_ids else {}
    found = []
    for change in changes:
        link = os.fsdecode(objects[change.new_id].content) if change.new_mode == LINK else None
        found.append(Written(f"{top}/{change.path}", exists=change.new_mode != NO_FILE, link=link))
    return found
