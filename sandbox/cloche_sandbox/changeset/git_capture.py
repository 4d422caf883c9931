"""Asks git inside the container, once the files are frozen, what the run did to each repository.

Only names, object ids and a pack come out. All three are checked before the host uses them.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cloche_sandbox import git
from cloche_sandbox.box.hidden import Scan
from cloche_sandbox.box.workspace import holder
from cloche_sandbox.changeset.changes import ChangeSet, Checkout, History, Node
from cloche_sandbox.changeset.freeze import is_git_path

Ask = Callable[[str, list[str], bytes], bytes | None]  # git's output for a directory, arguments and input
AskPack = Callable[[str, list[str], bytes], Node | None]  # the same, stored with the changes

MAX_CHECKOUTS = 200
OBJECT_ID = r"[0-9a-f]{40}(?:[0-9a-f]{24})?"
# Not remotes or replacements: those would change what the user's own commits seem to be.
RETURNED = ("refs/heads", "refs/tags", "refs/stash", "refs/notes")
_REF = r"refs/(?!.*(?:\.\.|//|/\.|@\{|\.lock(?:/|$)|[./]$))[^\x00-\x20\x7f~^:?*\[\\]{1,1000}"
_REF_STORE = r"(?:worktrees/[^/]+/)?(?:HEAD|packed-refs|reftable/.*|refs/(?:heads|tags|stash|notes).*)"
LIST_REFS = ["for-each-ref", "--format=%(objectname) %(refname)"]


def parse_refs(listing: bytes) -> dict[str, str]:
    lines = (re.fullmatch(f"({OBJECT_ID}) ({_REF})", line) for line in os.fsdecode(listing).split("\n"))
    return {match[2]: match[1] for match in lines if match}


def read_head(run: Callable[[list[str]], bytes | None]) -> str:
    """A branch's full name or, when detached, a commit."""
    printed = run(["symbolic-ref", "-q", "HEAD"]) or run(["rev-parse", "-q", "--verify", "HEAD"]) or b""
    head = os.fsdecode(printed).rstrip("\n")
    return head if re.fullmatch(f"{OBJECT_ID}|(?=refs/heads/){_REF}", head) else ""


def host_head(repository: git.Repository) -> str:
    return read_head(lambda arguments: git.run(repository, *arguments, ok=(0, 1), timeout=git.QUICK_SECONDS))


def raw_entries(raw: str) -> dict[str, str]:
    """Each path's new mode and object, from git's raw diff format."""
    fields = raw.split("\0")
    return {path: " ".join(line.split()[1:4:2]) for line, path in zip(fields[::2], fields[1::2], strict=False)}


def staged(repository: git.Repository) -> dict[str, str]:
    raw = git.run(repository, "diff-index", "--cached", "-z", "--no-renames", "HEAD", ok=(0, 128))  # 128: no commit yet
    return raw_entries(os.fsdecode(raw))


def capture(frozen: ChangeSet, scans: list[Scan], ask: Ask, ask_pack: AskPack) -> list[History]:
    written = {
        f"{frozen.areas[c.area].path}/{c.path}": c for c in frozen.private if frozen.areas[c.area].role != "results"
    }
    if not written:
        return []
    known = _known(frozen, scans)
    groups: dict[str, list[str]] = {}  # git directory -> the checkouts that the run made of it
    for common in {repository.common_dir for repository in known}:
        if any(re.fullmatch(_REF_STORE, path[len(common) + 1 :]) for path in written if path.startswith(f"{common}/")):
            groups[common] = []
    made = [
        top
        for path, change in written.items()
        if path.endswith("/.git") and change.after and not is_git_path(top := path[:-5])
        if frozen.areas[change.area].source is None or not os.path.lexists(path)
    ]
    for top in made[:MAX_CHECKOUTS]:
        places = os.fsdecode(ask(top, ["rev-parse", "--git-dir", "--git-common-dir"], b"") or b"").splitlines()
        if len(places) == 2:
            own, common = (os.path.normpath(os.path.join(top, place)) for place in places)
            groups.setdefault(common, []).insert(0 if own == common else MAX_CHECKOUTS, top)
    histories = (
        _history([each for each in known if each.common_dir == common], tops, written, ask, ask_pack)
        for common, tops in sorted(groups.items())
    )
    return [history for history in histories if history]


def _known(frozen: ChangeSet, scans: list[Scan]) -> list[git.Repository]:
    tops = [
        Path(area.path, top)
        for area, scan in zip(frozen.areas, scans, strict=True)
        for top in scan.checkouts
        if area.role == "workspace"
    ]
    writable = [area for area in frozen.areas if area.role != "mount"]
    return [found for found in map(git.repository_at, tops) if found and holder(found.common_dir, writable)]


def _history(
    existing: list[git.Repository], made: list[str], written: dict[str, Any], ask: Ask, ask_pack: AskPack
) -> History | None:
    repository = existing[0] if existing else None
    top = repository.top if repository else made[0]
    try:
        before = parse_refs(git.run(repository, *LIST_REFS, timeout=git.QUICK_SECONDS)) if repository else {}
        heads = {each.top: host_head(each) for each in existing}
    except git.GitError:
        return None  # git cannot read the repository here, so there is nothing to return commits to

    def head_in(path: str) -> str:
        return read_head(lambda arguments: ask(path, arguments, b""))

    def touched(folder: str, name: str) -> bool:
        """A ref that only the user moved during the run differs too, but the run did not write it."""
        return any(f"{folder}/{store}" in written for store in (name, "packed-refs", "reftable/tables.list"))

    refs = {
        name: commit
        for name, commit in parse_refs(ask(top, [*LIST_REFS, *RETURNED], b"") or b"").items()
        if f"{name}/".startswith(tuple(f"{kind}/" for kind in RETURNED))
        if before.get(name) != commit and (repository is None or touched(repository.common_dir, name))
    }
    if "refs/stash" in refs:  # the ref names only the newest entry
        entries = ["rev-list", "--walk-reflogs", "refs/stash"]
        own = git.run(repository, *entries).decode() if "refs/stash" in before else ""
        older = re.findall(OBJECT_ID, os.fsdecode(ask(top, entries, b"") or b""))
        refs |= {f"refs/stash-{n}": commit for n, commit in enumerate(older) if n and commit not in own}
        refs = {name: commit for name, commit in refs.items() if name != "refs/stash" or commit not in own}
    checkouts = [Checkout(path, None, "", head_in(path), {}) for path in made]
    for each in existing:
        head = head_in(each.top) if touched(each.git_dir, "HEAD") else ""
        checkouts.append(Checkout(each.top, each, heads[each.top], head or heads[each.top], staged(each)))
    checkouts = [checkout for checkout in checkouts if checkout.head]
    if not checkouts or not (refs or any(checkout.head != checkout.head_before for checkout in checkouts)):
        return None
    tips = {*refs.values(), *(each.head for each in checkouts if not each.head.startswith("refs/"))}
    had = {*before.values(), *(head for head in heads.values() if head and not head.startswith("refs/"))}
    asked = "".join(f"{commit}\n" for commit in had).encode()
    present = re.findall(
        f"(?m)^({OBJECT_ID}) (?:commit|tag)", os.fsdecode(ask(top, ["cat-file", "--batch-check"], asked) or b"")
    )
    revisions = "".join([*(f"{tip}\n" for tip in tips), *(f"^{commit}\n" for commit in present)])
    pack = ask_pack(top, ["pack-objects", "--revs", "--stdout", "-q"], revisions.encode())
    shallow = []
    if repository is None and ask(top, ["rev-parse", "--is-shallow-repository"], b"") == b"true\n":
        shallow = re.findall(OBJECT_ID, os.fsdecode(ask(top, ["rev-list", "--all", "--max-parents=0"], b"") or b""))
    return History(repository, refs, checkouts, pack, shallow, _left_out(top, tips, revisions, ask) if present else [])


def _left_out(top: str, tips: set[str], revisions: str, ask: Ask) -> list[str]:
    """The parents at the edge of the new commits, and any tip that is not new itself."""
    walked = os.fsdecode(ask(top, ["rev-list", "--boundary", "--stdin"], revisions.encode()) or b"")
    peeled = ask(top, ["rev-list", "--no-walk", "--stdin"], "".join(f"{tip}\n" for tip in tips).encode()) or b""
    named = re.findall(OBJECT_ID, walked + os.fsdecode(peeled))
    return sorted(set(named) - set(re.findall(f"(?m)^{OBJECT_ID}", walked)))
