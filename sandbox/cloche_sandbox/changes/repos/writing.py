"""Writes a repository's refs, HEAD, stashes, index, config and small files. The caller holds the locks."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from cloche_runner.shared import file_tree
from cloche_sandbox.changes.model.history import Entry, Move, StashMove, is_branch
from cloche_sandbox.changes.model.host_tree import hand_over
from cloche_sandbox.changes.repos import reading
from cloche_sandbox.core.git import Git
from cloche_sandbox.core.repository import Repository

_REFLOG_MESSAGE = ("-m", "cloche")
_PATHS_FROM_INPUT = ("--pathspec-from-file=-", "--pathspec-file-nul")


def put_refs(repository: Repository, moves: Mapping[str, Move], git: Git) -> None:
    """Moves each ref, but only if it still has its old value."""
    deletions = []
    others = []
    for name, move in moves.items():
        if not move.new:
            deletions.append(f"delete {name} {move.old}")
        elif move.old:
            others.append(f"update {name} {move.new} {move.old}")
        else:
            others.append(f"create {name} {move.new}")
    for commands in (deletions, others):  # git cannot delete `a` and make `a/b` in one transaction
        if commands:
            git.run(repository, "update-ref", *_REFLOG_MESSAGE, "--no-deref", "--stdin", stdin=reading.lines(commands))


def put_head(repository: Repository, head: str, git: Git) -> None:
    """Points HEAD at a branch, or detaches it at a commit."""
    if is_branch(head):
        git.run(repository, "symbolic-ref", *_REFLOG_MESSAGE, "HEAD", head)
    else:
        git.run(repository, "update-ref", *_REFLOG_MESSAGE, "--no-deref", "HEAD", head)


def put_stashes(repository: Repository, move: StashMove, git: Git) -> None:
    """Rewrites the list of stashes, which is the reflog of one ref.

    Entries are dropped from the top until those that are left are the bottom of the new list. The rest are then added.
    """
    left = list(move.old)
    wanted = list(move.new)
    while left and left != wanted[-len(left) :]:
        left.pop(0)
        if left:
            git.run(repository, "reflog", "delete", "--updateref", "--rewrite", "refs/stash@{0}")
        else:
            git.run(repository, "update-ref", "-d", "refs/stash")
    for stash in reversed(wanted[: len(wanted) - len(left)]):
        git.run(repository, "update-ref", "--create-reflog", "-m", stash.message or "stash", "refs/stash", stash.commit)


def put_setting(repository: Repository, key: str, value: str, git: Git) -> None:
    """Sets a key in the repository's own config, or removes it if the value is empty."""
    if value:
        git.run(repository, "config", "--local", key, value)
    else:
        git.run(repository, "config", "--local", "--unset-all", key)


def put_file(repository: Repository, name: str, text: str | None) -> None:
    """Writes one of git's own files, or removes it if there is no text."""
    path = Path(os.path.normpath(f"{repository.git_dir}/{name}"))
    if text is None:
        path.unlink(missing_ok=True)
        _remove_emptied_folders(path, Path(repository.common_dir))
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.cloche")
    partial.unlink(missing_ok=True)  # which a stranger's checkout may have made a link
    partial.write_bytes(os.fsencode(text))
    partial.rename(path)


def _remove_emptied_folders(removed: Path, common_dir: Path) -> None:
    """Git takes even an empty folder for a rebase."""
    for folder in removed.parents:
        if common_dir not in folder.parents or any(each.is_file() for each in folder.rglob("*")):
            return
        file_tree.remove(str(folder))


def put_entries(repository: Repository, index: str, entries: Mapping[str, Entry], git: Git) -> None:
    """Puts entries in an index file. No file of the checkout is read."""
    settings = [
        *git.without_filters(repository),
        reading.RAW_MARKS,
        "core.splitIndex=false",
        "core.sparseCheckout=false",
    ]

    def run(place: Repository, *arguments: str, items: list[str]) -> None:
        if items:
            stdin = os.fsencode("".join(f"{item}\0" for item in items))
            git.run(place, *arguments, stdin=stdin, settings=settings, variables={"GIT_INDEX_FILE": index})

    # From the end, since git shifts every later entry for each one that it removes.
    run(repository, "update-index", "--force-remove", "-z", "--stdin", items=sorted(entries, reverse=True))
    stages = []
    intended = {}
    for path, entry in entries.items():
        if entry.is_intended:
            intended[path] = entry
        else:
            stages += [f"{stage}\t{path}" for stage in entry.stages]
    run(repository, "update-index", "-z", "--index-info", items=stages)
    if intended:
        with _stand_ins(intended) as folder:
            adding = ("--literal-pathspecs", "add", "--intent-to-add", "--force", *_PATHS_FROM_INPUT)
            run(repository._replace(top=folder), *adding, items=list(intended))
        for blob in reading.EMPTY_BLOBS:  # which git has just stored
            hand_over(f"{repository.common_dir}/objects/{blob[:2]}", repository.common_dir)
    skipped = [path for path, entry in entries.items() if entry.is_skipped]
    run(repository, "update-index", "--skip-worktree", "-z", "--stdin", items=skipped)
    assumed = [path for path, entry in entries.items() if entry.is_assumed_unchanged]
    run(repository, "update-index", "--assume-unchanged", "-z", "--stdin", items=assumed)


@contextmanager
def _stand_ins(entries: Mapping[str, Entry]) -> Iterator[str]:
    """Makes a folder of empty files for `git add -N`, which is the only way to mark a path so, and wants to see one."""
    with tempfile.TemporaryDirectory(prefix="cloche-") as folder:
        for path, entry in entries.items():
            os.makedirs(os.path.dirname(f"{folder}/{path}"), exist_ok=True)
            Path(folder, path).touch(0o755 if entry.stages[0].startswith("100755") else 0o644)
        yield folder
