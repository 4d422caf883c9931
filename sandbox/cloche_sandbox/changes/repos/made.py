"""Builds again the repositories and worktrees that a run made. They get none of its config or hooks."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from cloche_sandbox.changes.model.history import Checkout, Entry, History, is_branch
from cloche_sandbox.changes.model.host_tree import hand_over
from cloche_sandbox.changes.model.nodes import Blobs
from cloche_sandbox.changes.repos import reading, update
from cloche_sandbox.changes.repos.store import ObjectStore, is_sha256
from cloche_sandbox.core.git import Git
from cloche_sandbox.core.repository import Repository


class Built(NamedTuple):
    """A file or a folder that is ready, and where it goes."""

    path: str
    target: str


def objects(history: History, store: ObjectStore, blobs: Blobs, scratch: Path, common: str) -> list[Built]:
    """The pack, and the LFS objects that the repository at `common` lacks."""
    built = [
        Built(str(file), f"{common}/objects/pack/{file.name}") for file in store.write_pack(history, scratch / "pack")
    ]
    return built + lfs_objects(history, blobs, scratch, common)


def lfs_objects(history: History, blobs: Blobs, scratch: Path, common: str) -> list[Built]:
    built = []
    for node in history.lfs:
        target = f"{common}/lfs/objects/{node.content[:2]}/{node.content[2:4]}/{node.content}"
        if not os.path.lexists(target):
            blobs.write(node._replace(mode=0o644), str(scratch / node.content))  # which checks its hash again
            built.append(Built(str(scratch / node.content), target))
    return built


def install(built: list[Built], like: str) -> None:
    """Objects are only added, and stay after an undo until git prunes them."""
    for path, target in built:
        missing = [folder for folder in Path(target).parents if not folder.exists()]
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.rename(path, target)
        hand_over(str(missing[-1]) if missing else target, like)


def repository(history: History, store: ObjectStore, blobs: Blobs, scratch: Path) -> list[Built]:
    """The git directory of a repository that the run made, and the `.git` file of each of its further worktrees."""
    top, common = scratch / "new", f"{history.top}/.git"
    git = store.git
    git.run(
        None, "init", "-q", "--template=", f"--object-format={'sha256' if is_sha256(history) else 'sha1'}", str(top)
    )
    new = Repository(str(top), f"{top}/.git", f"{top}/.git")
    if history.shallow:
        (top / ".git/shallow").write_bytes(reading.lines(list(history.shallow)))
    install(objects(history, store, blobs, scratch, new.git_dir), new.git_dir)
    update.put_refs(new, history.refs, git)
    update.put_head(new, history.checkouts[0].head.new, git)
    update.put_stashes(new, history.stash, git)
    update.write_entries(new, f"{new.git_dir}/index", _entries(history.checkouts[0]), git)
    built = [Built(new.git_dir, common)]
    for number, checkout in enumerate(history.checkouts[1:]):
        admin, pointer = _worktree(checkout, checkout.head.new, store, new, common, scratch / f"worktree-{number}", [])
        install([Built(admin.path, new.git_dir + admin.target.removeprefix(common))], new.git_dir)
        built.append(pointer)
    return built


def worktrees(history: History, store: ObjectStore, refs: Mapping[str, str], scratch: Path) -> list[Built]:
    """Those that the run added to the user's repository. One whose branch could not come back is detached."""
    assert history.repository
    built: list[Built] = []
    for number, checkout in enumerate(each for each in history.checkouts if each.repository is None):
        head = checkout.head.new
        if is_branch(head) and refs.get(head, "") != checkout.commit:
            head = checkout.commit
        folder = scratch / f"worktree-{number}"
        built += _worktree(checkout, head, store, history.repository, history.repository.common_dir, folder, built)
    return built


def _entries(checkout: Checkout) -> dict[str, Entry]:
    return {path: staged.new for path, staged in checkout.staged.items()}


def _worktree(
    checkout: Checkout,
    head: str,
    store: ObjectStore,
    owner: Repository,
    common: str,
    scratch: Path,
    others: list[Built],
) -> list[Built]:
    """The files that `git worktree add` writes, which cannot itself be given a directory that has files in it."""
    stem = re.sub(r"[^A-Za-z0-9_-]", "-", os.path.basename(checkout.top))
    taken = {each.target for each in others}
    names = (f"worktrees/{stem}{number or ''}" for number in range(1 << 20))
    name = next(n for n in names if not os.path.lexists(f"{owner.common_dir}/{n}") and f"{common}/{n}" not in taken)
    (admin := scratch / "admin").mkdir(parents=True)
    files = {
        "gitdir": f"{checkout.top}/.git",
        "commondir": "../..",
        "HEAD": f"ref: {head}" if is_branch(head) else head,
    }
    if os.path.isdir(f"{owner.common_dir}/reftable"):
        _head_in_reftable(admin, head, store, owner)
        del files["HEAD"]
    for file, text in files.items():
        (admin / file).write_bytes(os.fsencode(f"{text}\n"))
    update.write_entries(owner._replace(top=str(scratch)), f"{admin}/index", _entries(checkout), store.git)
    (scratch / "pointer").write_bytes(os.fsencode(f"gitdir: {common}/{name}\n"))
    return [Built(str(admin), f"{common}/{name}"), Built(str(scratch / "pointer"), f"{checkout.top}/.git")]


def _head_in_reftable(admin: Path, head: str, store: ObjectStore, owner: Repository) -> None:
    """In such a repository a worktree's HEAD is in a table, which only git can write, and the file is a stand-in."""
    (admin / "reftable").mkdir()
    (admin / "HEAD").write_text("ref: refs/heads/.invalid\n")
    (admin / "commondir").write_bytes(os.fsencode(f"{owner.common_dir}\n"))
    command = ("symbolic-ref",) if is_branch(head) else ("update-ref", "--no-deref")
    worktree = Repository(str(admin.parent), str(admin), owner.common_dir)
    store.git.run(worktree, *command, "HEAD", head, variables={"GIT_OBJECT_DIRECTORY": f"{store.folder}/objects"})


def fingerprint(path: str, git: Git) -> str:
    """Of a repository that was built here, to tell whether there has been work in it since."""
    made = Repository(os.path.dirname(path), path, path)
    refs = git.run(made, "for-each-ref", "--format=%(objectname) %(refname)")
    state = refs + git.run(made, "ls-files", "-s") + Path(path, "config").read_bytes()
    return reading.head(reading.on_host(made, git)) + hashlib.sha256(state).hexdigest()
