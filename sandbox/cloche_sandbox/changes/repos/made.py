"""Builds again the repositories and worktrees that a run made. They get none of its config or hooks."""

import hashlib
import itertools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cloche_sandbox.changes.model.history import Checkout, Entry, History, is_branch
from cloche_sandbox.changes.model.host_tree import hand_over
from cloche_sandbox.changes.model.nodes import Blobs
from cloche_sandbox.changes.repos import reading, writing
from cloche_sandbox.changes.repos.store import ObjectStore, lfs_path, object_format
from cloche_sandbox.core.git import Git
from cloche_sandbox.core.repository import Repository


class Built(NamedTuple):
    """Names a file or a folder that is ready, and where it goes."""

    path: str
    target: str


class _Worktree(NamedTuple):
    git_dir: Built  # its own, below `worktrees/` in the repository's
    pointer: Built  # its `.git` file


def objects(history: History, store: ObjectStore, blobs: Blobs, scratch: Path, common: str) -> list[Built]:
    """Builds the pack, and the LFS objects that the repository at `common` lacks."""
    pack_files = store.write_pack(history, scratch / "pack")
    built = [Built(str(file), f"{common}/objects/pack/{file.name}") for file in pack_files]
    return built + lfs_objects(history, blobs, scratch, common)


def lfs_objects(history: History, blobs: Blobs, scratch: Path, common: str) -> list[Built]:
    """Builds the LFS objects that the repository at `common` lacks."""
    built = []
    for node in history.lfs:
        target = f"{common}/{lfs_path(node.content)}"
        if not os.path.lexists(target):
            path = str(scratch / node.content)
            blobs.write(node._replace(mode=0o644), path)  # which checks its hash again
            built.append(Built(path, target))
    return built


def install(built: list[Built], like: str) -> None:
    """Moves what was built into place, with the owner of `like`. Objects stay after an undo, until git prunes them."""
    for each in built:
        missing = [folder for folder in Path(each.target).parents if not folder.exists()]
        os.makedirs(os.path.dirname(each.target), exist_ok=True)
        os.rename(each.path, each.target)
        outermost_new = str(missing[-1]) if missing else each.target
        hand_over(outermost_new, like)


def repository(history: History, store: ObjectStore, blobs: Blobs, scratch: Path) -> list[Built]:
    """Builds the git directory of a repository that the run made, and the `.git` file of each further worktree."""
    git = store.git
    top = scratch / "new"
    final_git_dir = f"{history.top}/.git"
    main, *linked = history.checkouts
    git.run(None, "init", "-q", "--template=", f"--object-format={object_format(history)}", str(top))
    new = Repository(str(top), f"{top}/.git", f"{top}/.git")
    if history.shallow:
        (top / ".git/shallow").write_bytes(reading.lines(history.shallow))
    install(objects(history, store, blobs, scratch, new.git_dir), new.git_dir)
    writing.put_refs(new, history.refs, git)
    writing.put_head(new, main.head.new, git)
    writing.put_stashes(new, history.stash, git)
    writing.put_entries(new, f"{new.git_dir}/index", _entries(main), git)
    built = [Built(new.git_dir, final_git_dir)]
    for number, checkout in enumerate(linked):
        name = _free_name(checkout, new, planned=())
        folder = scratch / f"worktree-{number}"
        worktree = _worktree(checkout, checkout.head.new, store, new, f"{final_git_dir}/{name}", folder)
        install([worktree.git_dir._replace(target=f"{new.git_dir}/{name}")], new.git_dir)
        built.append(worktree.pointer)
    return built


def worktrees(history: History, store: ObjectStore, refs: Mapping[str, str], scratch: Path) -> list[Built]:
    """Builds the worktrees that the run added to the user's repository. One whose branch is not back is detached."""
    owner = history.repository
    assert owner
    added = [checkout for checkout in history.checkouts if checkout.repository is None]
    built: list[Built] = []
    for number, checkout in enumerate(added):
        head = checkout.head.new
        if is_branch(head) and refs.get(head, "") != checkout.commit:
            head = checkout.commit
        final_git_dir = f"{owner.common_dir}/{_free_name(checkout, owner, planned=built)}"
        worktree = _worktree(checkout, head, store, owner, final_git_dir, scratch / f"worktree-{number}")
        built += [worktree.git_dir, worktree.pointer]
    return built


def _entries(checkout: Checkout) -> dict[str, Entry]:
    return {path: staged.new for path, staged in checkout.staged.items()}


def _free_name(checkout: Checkout, owner: Repository, planned: Sequence[Built]) -> str:
    """Returns a path for a worktree's git directory in its owner's, which is neither there nor planned."""
    stem = "worktrees/" + re.sub(r"[^A-Za-z0-9_-]", "-", os.path.basename(checkout.top))
    taken = {each.target for each in planned}
    numbers = itertools.count(1)
    name = stem
    while os.path.lexists(f"{owner.common_dir}/{name}") or f"{owner.common_dir}/{name}" in taken:
        name = f"{stem}{next(numbers)}"
    return name


def _worktree(
    checkout: Checkout, head: str, store: ObjectStore, owner: Repository, final_git_dir: str, scratch: Path
) -> _Worktree:
    """Writes the files of `git worktree add`, which cannot itself be given a directory that has files in it."""
    git_dir = scratch / "admin"
    git_dir.mkdir(parents=True)
    if os.path.isdir(f"{owner.common_dir}/reftable"):
        _head_in_reftable(git_dir, head, store, owner)
    else:
        _write_line(git_dir / "HEAD", f"ref: {head}" if is_branch(head) else head)
    _write_line(git_dir / "gitdir", f"{checkout.top}/.git")
    _write_line(git_dir / "commondir", "../..")
    writing.put_entries(owner._replace(top=str(scratch)), f"{git_dir}/index", _entries(checkout), store.git)
    pointer = scratch / "pointer"
    _write_line(pointer, f"gitdir: {final_git_dir}")
    return _Worktree(Built(str(git_dir), final_git_dir), Built(str(pointer), f"{checkout.top}/.git"))


def _write_line(file: Path, line: str) -> None:
    file.write_bytes(reading.lines([line]))


def _head_in_reftable(git_dir: Path, head: str, store: ObjectStore, owner: Repository) -> None:
    """In such a repository a worktree's HEAD is in a table, which only git can write, and the file is a stand-in."""
    (git_dir / "reftable").mkdir()
    _write_line(git_dir / "HEAD", "ref: refs/heads/.invalid")
    _write_line(git_dir / "commondir", owner.common_dir)
    command = ("symbolic-ref",) if is_branch(head) else ("update-ref", "--no-deref")
    worktree = Repository(str(git_dir.parent), str(git_dir), owner.common_dir)
    store.git.run(worktree, *command, "HEAD", head, variables={"GIT_OBJECT_DIRECTORY": f"{store.folder}/objects"})


def fingerprint(path: str, git: Git) -> str:
    """Returns a digest of a repository that was built here, to tell later whether there has been work in it."""
    made = Repository(os.path.dirname(path), path, path)
    refs = git.run(made, "for-each-ref", "--format=%(objectname) %(refname)")
    state = refs + git.run(made, "ls-files", "-s") + Path(path, "config").read_bytes()
    return reading.head(reading.on_host(made, git)) + hashlib.sha256(state).hexdigest()
