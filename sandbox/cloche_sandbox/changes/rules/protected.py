"""The paths that editors, shells, CI and agents act on without being asked."""

import os
import re
import shlex
from collections.abc import Callable, Container, Iterable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from cloche_sandbox.changes.model.change_set import Change, ChangeSet
from cloche_sandbox.changes.model.history import LINK
from cloche_sandbox.changes.model.host_tree import HostTree
from cloche_sandbox.changes.model.nodes import Node, same
from cloche_sandbox.changes.model.plain_paths import is_git_path
from cloche_sandbox.changes.repos.store import NO_FILE, FileChange, ObjectStore
from cloche_sandbox.core.git import Git
from cloche_sandbox.core.paths import ancestors, matcher
from cloche_sandbox.core.repository import repository_at

# At any depth, with everything below them.
NAMES = (
    *(".direnv", ".mise.toml", "mise.toml", ".mise", ".nvim.lua", ".exrc", ".vimrc", ".dir-locals.el", ".gdbinit"),
    *(".bashrc", ".bash_profile", ".profile", ".zshrc", ".zprofile", ".zshenv", ".ripgreprc", ".yarnrc", ".yarnrc.yml"),
    *(".vscode", "*.code-workspace", ".idea", ".zed", ".devcontainer", ".devcontainer.json", ".cargo"),
    *(
        ".gitlab-ci.yml",
        ".circleci",
        ".buildkite",
        ".travis.yml",
        "jenkinsfile",
        "azure-pipelines.yml",
        ".forgejo",
        ".gitea",
    ),
    *(".claude", ".codex", ".copilot", ".cursor", ".cursorrules", ".gemini", ".amplifier", ".agents", ".mcp.json"),
    *(".husky", ".githooks", ".pre-commit-config.yaml", "lefthook*.y*ml", ".lefthook*", ".overcommit.yml"),
    *(".gitmodules", ".gitattributes", ".gitconfig", ".lfsconfig"),
    *(".env", ".env.*", ".envrc", ".netrc", ".npmrc", ".pypirc", ".git-credentials", ".pgpass", ".aws", ".ssh"),
    *(".gnupg", "id_rsa", "id_dsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk"),
    *("*.tfstate", "*.tfstate.backup", "*.p12", "*.pfx", "*.ppk"),
)
_IN_GITHUB = ("workflows", "actions", "hooks", "agents")
_TEMPLATES = (".env.example", ".env.sample", ".env.template")
# Packages ship their authors' settings, which no tool reads from there.
_DEPENDENCIES = ("node_modules", "site-packages")
_PYTHON = re.compile(r"/bin/(?:python|pypy)[0-9.]*t?\Z")
_MAX_LINKS = 41  # Linux follows no more than 40 on one path
_is_named = matcher(NAMES)


def is_protected(path: str) -> bool:
    parts = path.casefold().split("/")
    for part, following in zip(parts, [*parts[1:], ""], strict=True):
        if part in _DEPENDENCIES:
            return False
        if (_is_named(part) and part not in _TEMPLATES) or (part == ".github" and following in _IN_GITHUB):
            return True
    return False


def link_leaves(path: str, target: str) -> bool:
    """Or into `.git`. A `..` after a name may follow another link, so it counts as leaving."""
    climbs = re.match(r"(?:\.\.(?:/+|$)|\.(?:/+|$))*", target)
    rest = target[climbs.end() if climbs else 0 :]
    resolved = os.path.normpath(os.path.join(os.path.dirname(path), target))
    return (
        target.startswith("/") or ".." in rest.split("/") or f"{resolved}/".startswith("../") or is_git_path(resolved)
    )


class Written(NamedTuple):
    """A path that a change, a commit or an index writes or removes."""

    path: str  # absolute
    exists: bool  # afterwards
    link: str | None = None  # its target, if it is a link
    is_ignored: bool = False


def _reached_indirectly(top: str, git: Git) -> list[str]:
    """The paths below a folder that the user's own links and git config turn into hooks and settings."""
    if not os.path.isdir(top):
        return []
    paths = [Path(top, name) for name in os.listdir(top) if is_protected(name)]
    paths += [Path(top, ".github", name) for name in _IN_GITHUB]
    if repository := repository_at(Path(top)):
        hooks = Path(repository.common_dir, "hooks")
        paths += [hooks, *hooks.glob("*"), *git.paths_in_config(repository)]
    # Both as it is named and as it resolves, since a change may replace a link on the way.
    named = (
        resolve(path)
        for path in paths
        if path.name not in _TEMPLATES
        for resolve in (os.path.normpath, os.path.realpath)
    )
    return [path[len(top) + 1 :].casefold() for path in named if path.startswith(f"{top}/")]


class Judge:
    """The one rule for what needs the operator's consent, be it in a file, a commit or an index."""

    def __init__(self, frozen: ChangeSet, written: Sequence[Written], git: Git) -> None:
        """`written` is all that will be judged, since several paths together can make a repository."""
        self._roots = [area.path for area in frozen.areas if area.role == "workspace"]
        self._links = {each.path: each.link for each in written if each.link is not None}
        self._written = {each.path for each in written}
        self._made = {path for each in written if each.exists for path in (each.path, *ancestors(each.path))}
        # A new worktree goes by the config of the repository that it belongs to.
        self._originals = {
            checkout.top: history.repository.top
            for history in frozen.git
            for checkout in history.checkouts
            if history.repository and checkout.repository is None
        }
        self._indirect = cache(partial(_reached_indirectly, git=git))
        self._tops = cache(self._tops_above)

    def _tops_above(self, folder: str) -> list[str]:
        """The workspace that holds a folder, and each checkout between the two."""
        above = [folder, *map(str, Path(folder).parents)]
        root = next((path for path in above if path in self._roots), folder)
        inner = above[: above.index(root)]
        return [root, *(path for path in inner if path in self._originals or os.path.lexists(f"{path}/.git"))]

    def _is_reached(self, written: Written) -> bool:
        for top in self._tops(os.path.dirname(written.path)):
            path = written.path[len(top) + 1 :].casefold()
            for reached in self._indirect(self._originals.get(top, top)):
                if f"{path}/".startswith(f"{reached}/") or (
                    written.link is not None and reached.startswith(f"{path}/")
                ):
                    return True
        return False

    def _makes_repository(self, path: str) -> bool:
        folder, name = os.path.split(path)
        if name not in ("HEAD", "config", "commondir"):
            return False
        siblings = (f"{folder}/{sibling}" for sibling in ("HEAD", "commondir", "objects", "refs"))
        head, common, objects, refs = (each in self._made or os.path.lexists(each) for each in siblings)
        return head and (common or (objects and refs))

    def _leaves(self, path: str, target: str) -> bool:
        """Whether a link leads out of the tree, by itself or through other links, be they new or the user's."""
        root = self._tops(os.path.dirname(path))[0]
        rest: list[str] = []  # what follows the link on the way that is being walked
        for _ in range(_MAX_LINKS):
            if link_leaves(path[len(root) + 1 :], target):
                return True
            reached = os.path.normpath(os.path.join(os.path.dirname(path), target, *rest))
            path, rest = root, reached[len(root) :].split("/")[1:]
            target = ""
            while rest and not target:
                path = f"{path}/{rest.pop(0)}"
                target = self._target_of(path)
            if not target or _is_interpreter(path, target, self._made):
                return is_git_path(reached[len(root) :])
        return False  # a loop, which leads nowhere

    def _target_of(self, path: str) -> str:
        """Of the link that will be at a path, if any."""
        if path in self._links:
            return self._links[path]
        if path in self._written:
            return ""
        return os.readlink(path) if os.path.islink(path) else ""

    def reason(self, written: Written) -> str:
        """Why it is protected, or nothing."""
        path = written.path[len(self._tops(os.path.dirname(written.path))[0]) + 1 :]
        if is_protected(path) or self._is_reached(written) or os.path.basename(path).casefold() == ".github":
            return "tools act on it unasked"
        if written.link is not None and not written.is_ignored and self._leaves(written.path, written.link):
            return "it is a link that leaves the tree"
        if written.exists and self._makes_repository(written.path):
            return "git would take its folder for a repository"
        return ""

    def is_own_copy(self, path: str, node: Node | None) -> bool:
        """A new worktree has the repository's settings too, and that is no change to them."""
        for top, original_top in self._originals.items():
            if node and path.startswith(f"{top}/"):
                original = HostTree(original_top).node(path[len(top) + 1 :])
                if original and same(original._replace(mode=node.mode), node):
                    return True
        return False


def _is_interpreter(path: str, target: str, written: Container[str]) -> bool:
    """Whether a link is a virtual environment's Python, which has to lead out of the tree."""
    if not (_PYTHON.search(path) and _PYTHON.search(target) and target.startswith("/") and "/../" not in target):
        return False
    settings = f"{os.path.dirname(os.path.dirname(path))}/pyvenv.cfg"
    is_program = not os.path.exists(target) or (os.path.isfile(target) and os.access(target, os.X_OK))
    return is_program and (settings in written or os.path.isfile(settings))


def _in_files(frozen: ChangeSet, changes: Iterable[Change]) -> dict[Written, Node | None]:
    found = {}
    written = {frozen.absolute(change) for change in frozen.changes if change.path.endswith("pyvenv.cfg")}
    for change in changes:
        path, after = frozen.absolute(change), change.after
        link = after.content if after and after.type == "link" else None
        if link is not None and _is_interpreter(path, link, written):
            link = None
        found[Written(path, bool(after), link, change.ignored)] = after
    return found


def _in_git(store: ObjectStore, top: str, changes: Sequence[FileChange]) -> list[Written]:
    links = {change.new_id for change in changes if change.new_mode == LINK}
    targets = {name: os.fsdecode(each.content) for name, each in store.read(links).items()} if links else {}
    return [
        Written(f"{top}/{each.path}", each.new_mode != NO_FILE, targets[each.new_id] if each.new_mode == LINK else None)
        for each in changes
    ]


def find(
    frozen: ChangeSet,
    changes: Sequence[Change],
    stores: Sequence[ObjectStore],
    git: Git,
    is_wanted: Callable[[str], bool] = lambda _: True,
) -> dict[str, str]:
    """Each path that needs the operator's consent, by its name, and why.

    `is_wanted` is false for an absolute path that was excluded, which leaves out what is staged there but no commit.
    """
    in_files = _in_files(frozen, changes)
    committed, staged = [], []
    for store in stores:
        committed += _in_git(store, store.history.top, [each for commit in store.commits for each in commit.files])
        for checkout in store.history.checkouts:
            staged += [each for each in _in_git(store, checkout.top, store.staged(checkout)) if is_wanted(each.path)]
    judge = Judge(frozen, [*in_files, *committed, *staged], git)
    found = {}
    for written in staged:
        if reason := judge.reason(written):
            found[frozen.short(written.path)] = f"{reason}, and the run staged it"
    for change, (written, node) in zip(changes, in_files.items(), strict=True):
        is_file = any(side and side.type != "dir" for side in (change.before, change.after))
        if is_file and (reason := judge.reason(written)) and not judge.is_own_copy(written.path, node):
            found[frozen.short(written.path)] = reason
    as_files = set(found)
    for written in dict.fromkeys(committed):
        if reason := judge.reason(written):
            name = frozen.short(written.path)
            flags = (
                f"--exclude .git --exclude {shlex.quote(name)} leaves out both"
                if name in as_files
                else "--exclude .git leaves the commits out"
            )
            found[name] = f"{reason}, and a new commit changes it; {flags}"
    return found
