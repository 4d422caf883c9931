"""Brings a run's commits, branches, worktrees and repositories to the host, with the host's own git.

Nothing that the run wrote under `.git` is used: objects are checked in quarantine, and the rest is made afresh.
"""

import hashlib
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from cloche_runner.errors import ClocheError
from cloche_sandbox import git
from cloche_sandbox.changeset.changes import Blobs, Checkout, History
from cloche_sandbox.changeset.git_capture import LIST_REFS, host_head, parse_refs, raw_entries, staged
from cloche_sandbox.changeset.host_tree import hand_over

# Slips that old, honest histories have.
_TOLERATED = ",".join(f"{name}=ignore" for name in ("zeroPaddedFilemode", "badTimezone", "missingSpaceBeforeDate"))


class Setting(NamedTuple):
    """One value in an existing repository, before and after. Setting it twice does no harm."""

    kind: str  # ref, head or index
    repository: git.Repository
    name: str
    old: str
    new: str

    def reversed(self) -> "Setting":
        return self._replace(old=self.new, new=self.old)


class Return(NamedTuple):
    settings: list[Setting]
    packs: list[tuple[str, str]]  # checked files, and where they go; they stay after an undo
    made: list[tuple[str, str]]  # git directories and `.git` files that were built, and where they go
    committed: list[str]  # the paths that new commits change
    notes: list[str]


def settings_from(data: list[Any]) -> list[Setting]:
    return [Setting(kind, git.Repository(*repository), *rest) for kind, repository, *rest in data]


def current(setting: Setting) -> str:
    if setting.kind == "head":
        return host_head(setting.repository)
    return git.run(setting.repository, "rev-parse", "-q", "--verify", setting.name, ok=(0, 1)).decode().strip()


def put(setting: Setting) -> None:
    repository, reason = setting.repository, ("-m", "cloche")
    if setting.kind == "index":
        info = os.fsencode(setting.new)
        git.run(repository, "update-index", "-z", "--index-info", stdin=info, settings=git.without_filters(repository))
    elif setting.kind == "head" and setting.new.startswith("refs/"):
        git.run(repository, "symbolic-ref", *reason, "HEAD", setting.new)
    elif setting.kind == "head":
        git.run(repository, "update-ref", *reason, "--no-deref", "HEAD", setting.new)
    else:
        values = [setting.name, setting.new] if setting.new else ["-d", setting.name]
        git.run(repository, "update-ref", *reason, "--no-deref", *values, setting.old)


def put_all(settings: list[Setting]) -> None:
    for setting in settings:
        put(setting)
    for repository in {setting.repository for setting in settings}:
        for folder in ("refs", "logs"):
            hand_over(f"{repository.common_dir}/{folder}", repository.common_dir)
        for path in ("HEAD", "index", "logs", f"{repository.common_dir}/packed-refs"):
            hand_over(os.path.join(repository.git_dir, path), repository.common_dir)


def take_back(settings: list[Setting]) -> None:
    put_all([each.reversed() for each in reversed(settings) if each.kind == "index" or current(each) == each.new])


def fingerprint(path: str) -> str:
    """Of a repository that `prepare` made, to tell whether there has been work in it since."""
    repository = git.Repository(os.path.dirname(path), path, path)
    state = git.run(repository, *LIST_REFS) + git.run(repository, "ls-files", "-s") + Path(path, "config").read_bytes()
    return host_head(repository) + hashlib.sha256(state).hexdigest()


def prepare(history: History, blobs: Blobs, run_id: str, scratch: Path) -> Return:
    """Everything is built in `scratch`; no repository changes yet."""
    if history.pack is None:
        raise ClocheError(
            f"The commits in {history.checkouts[0].top} could not be read; --exclude .git leaves them out."
        )
    result = Return([], [], [], [], [])
    repository, made = history.repository, [each for each in history.checkouts if each.repository is None]
    quarantine: dict[str, str] = {}
    if repository:
        (scratch / "objects/pack").mkdir(parents=True)
        (scratch / "objects/info").mkdir()
        (scratch / "objects/info/alternates").write_bytes(os.fsencode(f"{repository.common_dir}/objects\n"))
        quarantine = {"GIT_OBJECT_DIRECTORY": str(scratch / "objects")}
        common = repository.common_dir
    else:
        repository, common = _new_repository(history, scratch), f"{made[0].top}/.git"
        result.made.append((repository.git_dir, common))

    def run(*arguments: str, stdin: bytes = b"", ok: tuple[int, ...] = (0,), **variables: str) -> str:
        return os.fsdecode(git.run(repository, *arguments, stdin=stdin, ok=ok, variables=quarantine | variables))

    before = parse_refs(git.run(repository, *LIST_REFS))
    tips = [*history.refs.values(), *(each.head for each in history.checkouts if not each.head.startswith("refs/"))]
    unseen = "".join([*(f"{tip}\n" for tip in tips), *(f"^{commit}\n" for commit in before.values())]).encode()
    try:
        run("index-pack", f"--strict={_TOLERATED}", "--stdin", stdin=blobs.read(history.pack))
        run("rev-list", "--objects", "--quiet", "--stdin", stdin=unseen)
    except git.GitError as error:
        raise ClocheError(
            f"The run's commits do not pass git's checks ({error}); --exclude .git leaves them out."
        ) from None

    if history.repository is None:
        run("update-ref", "--stdin", stdin=os.fsencode("".join(f"create {n} {c}\n" for n, c in history.refs.items())))
        after = history.refs
        put(Setting("head", repository, "HEAD", "", head := made.pop(0).head))
        if commit := _commit(head, after):
            run("read-tree", commit)
    else:
        files = sorted((scratch / "objects/pack").iterdir(), key=lambda path: path.suffix == ".idx")
        result.packs.extend(
            (str(path), f"{common}/objects/pack/{path.name}") for path in files if history.pack.size > 44
        )
        commits = run("rev-list", "--stdin", stdin=unseen).encode()
        names = run("diff-tree", "--stdin", "-r", "-c", "--root", "--no-commit-id", "--name-only", "-z", stdin=commits)
        result.committed.extend(sorted(set(names.split("\0")) - {""}))
        after = before | _move_refs(history, before, run_id, run, result)
        for checkout in history.checkouts:
            if checkout.repository:
                _follow_head(checkout, history.refs, before, after, run_id, run, result)
    for number, checkout in enumerate(made):
        head = checkout.head
        if head in history.refs and after.get(head) != history.refs[head]:
            head = history.refs[head]
        admin = _new_worktree(checkout.top, head, common, repository.common_dir, scratch / f"worktree-{number}", result)
        if commit := _commit(head, after):
            run("-c", "core.splitIndex=false", "read-tree", commit, GIT_INDEX_FILE=f"{admin}/index")
    return result


def _commit(head: str, refs: dict[str, str]) -> str:
    return refs.get(head, "") if head.startswith("refs/") else head


def _new_repository(history: History, scratch: Path) -> git.Repository:
    algorithm = "sha256" if any(len(commit) == 64 for commit in history.refs.values()) else "sha1"
    git.run(None, "init", "-q", "--template=", f"--object-format={algorithm}", str(scratch / "new"))
    if history.shallow:
        (scratch / "new/.git/shallow").write_text("".join(f"{commit}\n" for commit in history.shallow))
    return git.Repository(str(scratch / "new"), *[str(scratch / "new/.git")] * 2)


def _descends(run: Any, old: str, new: str) -> bool:
    return not old or run("merge-base", old, new, ok=(0, 1)).strip() == old


def _aside(repository: git.Repository, name: str, commit: str, run_id: str, result: Return) -> None:
    aside = Setting(
        "ref", repository, f"refs/cloche/{run_id[:8]}/{name.removeprefix('refs/').removeprefix('heads/')}", "", commit
    )
    result.settings.append(aside._replace(old=current(aside)))
    result.notes.append(f"The run's {name} is kept as {aside.name}, and none of yours has moved.")


def _move_refs(history: History, before: dict[str, str], run_id: str, run: Any, result: Return) -> dict[str, str]:
    assert history.repository
    ours = {each.top for each in history.checkouts}
    trees = re.findall(r"(?m)^worktree (.*)\nHEAD .*\nbranch (.*)", run("worktree", "list", "--porcelain"))
    # A branch that is checked out beyond the run's reach must not move under those files.
    in_use = {name for top, name in trees if top not in ours and top != history.repository.common_dir}
    moved = {}
    for name, commit in history.refs.items():
        if (old := before.get(name, "")) == commit:
            continue
        clashes = any(other.startswith(f"{name}/") or name.startswith(f"{other}/") for other in before)
        branch = name.startswith("refs/heads/") and name not in in_use and _descends(run, old, commit)
        if not clashes and (branch or (name.startswith("refs/tags/") and not old)):
            result.settings.append(Setting("ref", history.repository, name, old, commit))
            moved[name] = commit
        else:
            _aside(history.repository, name, commit, run_id, result)
    return moved


def _follow_head(
    checkout: Checkout,
    refs: dict[str, str],
    before: dict[str, str],
    after: dict[str, str],
    run_id: str,
    run: Any,
    result: Return,
) -> None:
    """A checkout switches as the run's did, if it is where the run found it and no commit is left behind."""
    assert checkout.repository
    head = now = host_head(checkout.repository)
    old = _commit(now, before)
    if checkout.head not in (now, checkout.head_before):
        target = _commit(checkout.head, before | refs)
        anchored = now.startswith("refs/") or _descends(run, old, target or old)
        if now == checkout.head_before and target == _commit(checkout.head, after) and anchored:
            result.settings.append(Setting("head", checkout.repository, "HEAD", now, head := checkout.head))
        elif not checkout.head.startswith("refs/"):
            _aside(checkout.repository, f"HEAD-{target[:8]}", target, run_id, result)
    if (reached := _commit(checkout.head, before | refs)) != _commit(head, after):
        result.notes.append(
            f"{checkout.top} stays on {head.removeprefix('refs/heads/')}, so the run's files show as uncommitted. "
            f"To move that branch to where the run ended: git reset {reached[:12]}"
        )
    if (new := _commit(head, after)) and new != old:
        empty = run("hash-object", "-t", "tree", "--stdin").strip()
        changed = raw_entries(run("diff-tree", "-r", "-z", "--no-renames", old or empty, new))
        for path, entry in staged(checkout.repository).items():
            if path in changed and entry not in (changed[path], checkout.staged.get(path)):
                raise ClocheError(f"Nothing was applied: you staged {path} after the run; commit or unstage it first.")
        listed = os.fsdecode(git.run(checkout.repository, "ls-files", "-s", "-z")).split("\0")[:-1]
        former = [f"{line}\0" for line in listed if line.partition("\t")[2] in changed]
        cleared = "".join(f"0 {'0' * len(new)}\t{path}\0" for path in changed)
        entries = "".join(f"{entry}\t{path}\0" for path, entry in changed.items() if int(entry[:6]))
        result.settings.append(
            Setting("index", checkout.repository, "index", cleared + "".join(former), cleared + entries)
        )


def _new_worktree(top: str, head: str, common: str, built_in: str, scratch: Path, result: Return) -> Path:
    """The files that `git worktree add` writes, which cannot itself be given a directory that has files in it."""
    stem = re.sub(r"[^A-Za-z0-9_-]", "-", os.path.basename(top))
    taken = {target for _, target in result.made}
    names = (f"worktrees/{stem}{number or ''}" for number in range(1 << 20))
    name = next(n for n in names if not os.path.lexists(f"{built_in}/{n}") and f"{common}/{n}" not in taken)
    scratch.mkdir()
    admin = scratch / "admin" if common == built_in else Path(built_in, name)
    admin.mkdir(parents=True)
    files = {
        "gitdir": f"{top}/.git",
        "commondir": "../..",
        "HEAD": f"ref: {head}" if head.startswith("refs/") else head,
    }
    for file, text in files.items():
        (admin / file).write_bytes(os.fsencode(f"{text}\n"))
    (scratch / "pointer").write_bytes(os.fsencode(f"gitdir: {common}/{name}\n"))
    result.made.extend([(str(admin), f"{common}/{name}")] if common == built_in else [])
    result.made.append((str(scratch / "pointer"), f"{top}/.git"))
    return admin
