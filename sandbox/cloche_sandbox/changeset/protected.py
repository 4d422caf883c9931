"""The paths that editors, shells, CI and agents act on without being asked."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from cloche_sandbox import git
from cloche_sandbox.box.hiding.paths import matcher
from cloche_sandbox.changeset.changes import Change, ChangeSet, same
from cloche_sandbox.changeset.freeze import is_git_path
from cloche_sandbox.changeset.host_tree import HostTree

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


def _reached_indirectly(root: str, repository: git.Repository | None) -> tuple[str, ...]:
    """What the user's own links and git config turn into hooks and settings."""
    paths = [Path(root, name) for name in os.listdir(root) if is_protected(name)]
    paths += [Path(root, ".github", name) for name in _IN_GITHUB]
    if repository:
        hooks = Path(repository.common_dir, "hooks")
        paths += [hooks, *hooks.glob("*"), *git.paths_in_config(repository)]
    real = (os.path.realpath(path) for path in paths if path.name not in _TEMPLATES)
    return tuple(f"{path[len(root) + 1 :]}/" for path in real if path.startswith(f"{root}/"))


def find(frozen: ChangeSet, changes: list[Change]) -> Iterator[tuple[Change, str]]:
    """Each change that needs the operator's consent, and why."""
    present = {(change.area, change.path) for change in changes if change.after}
    for index in sorted({change.area for change in changes}):
        area = frozen.areas[index]
        indirect = (
            _reached_indirectly(area.source, area.repository) if area.source and os.path.isdir(area.source) else ()
        )
        host = HostTree(area.source)
        for change in changes:
            if change.area != index or all(not node or node.type == "dir" for node in (change.before, change.after)):
                continue
            path, after = change.path, change.after
            folder, _, name = path.rpartition("/")
            reason = ""
            if is_protected(path) or f"{path}/".startswith(indirect) or name.casefold() == ".github":
                reason = "tools act on it unasked"
            elif after and after.type == "link" and not change.ignored and link_leaves(path, after.content):
                reason = "it is a link that leaves the tree"
            elif after and name in ("HEAD", "config", "commondir"):
                siblings = (os.path.join(folder, sibling) for sibling in ("HEAD", "commondir", "objects", "refs"))
                head, common, objects, refs = ((index, each) in present or host.info(each) for each in siblings)
                reason = "git would take its folder for a repository" if head and (common or (objects and refs)) else ""
            if reason and not _is_own_copy(frozen, change):
                yield change, reason


def _is_own_copy(frozen: ChangeSet, change: Change) -> bool:
    """A new worktree has the repository's settings too, and that is no change to them."""
    path = f"{frozen.areas[change.area].path}/{change.path}"
    for history in frozen.git:
        for checkout in history.checkouts:
            if history.repository and checkout.repository is None and path.startswith(f"{checkout.top}/"):
                original = HostTree(history.repository.top).node(path[len(checkout.top) + 1 :])
                if original and change.after and same(original._replace(mode=change.after.mode), change.after):
                    return True
    return False
