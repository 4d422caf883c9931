"""Walks a tree's listing, and puts each untracked file that people may have written to the rule."""

from collections import defaultdict
from enum import Enum, auto
from typing import NamedTuple

from cloche_sandbox.core.paths import ancestors, containing, folder_of, join, name_of
from cloche_sandbox.workspace.hiding import bulk, folders, names, rule
from cloche_sandbox.workspace.hiding.bulk import Folders
from cloche_sandbox.workspace.hiding.checkouts import Checkouts
from cloche_sandbox.workspace.hiding.git_folder import is_git_folder
from cloche_sandbox.workspace.hiding.listing import Listing, read_file
from cloche_sandbox.workspace.hiding.rule import Verdict


class FolderKind(Enum):
    """Says how a folder's files are treated. Unless it is ordinary, the folders below it take after it."""

    ORDINARY = auto()  # each untracked file is judged
    SECRET = auto()  # hidden whole, as `.ssh` is
    PACKAGES = auto()  # published by others, so only the files at its top are judged
    OUTPUT = auto()  # made by a build, which may have copied a secret into it
    GIT = auto()  # left to `git_folder`


class Survey(NamedTuple):
    """Holds what the rule found in a tree."""

    secrets: set[str]  # a folder among them may have tracked files in it
    git_folders: list[str]  # the outermost ones


class _SortedFolders(NamedTuple):
    untracked: dict[str, list[str]]  # the untracked files of each ordinary folder
    output: dict[str, list[str]]  # the files of each folder of build output
    generated_tops: dict[str, list[str]]  # the files of each outermost folder of output or packages
    secret: list[str]  # the outermost ones
    git: list[str]  # likewise


def survey(root: str, listing: Listing, checkouts: Checkouts, *, is_git_dir: bool, is_installed: bool) -> Survey:
    """Finds a tree's secrets, outside its git directories. A tool's installation is treated as build output."""
    if is_git_dir:
        return Survey(secrets=set(), git_folders=[""] if listing.names else [])
    found = _sort_folders(root, listing, checkouts, is_installed=is_installed)
    secrets = set(found.secret)
    secrets.update(_among_ordinary(root, bulk.to_judge(found.untracked), checkouts))
    secrets.update(_copies_in_output(root, secrets, found.output))
    secrets.update(_among_generated(root, found.generated_tops, found.output))
    return Survey(secrets, found.git)


def is_secret_link(path: str) -> bool:
    """Tells whether a link has a secret's name, and is not part of a published package."""
    has_secret_name = rule.by_name(path) is Verdict.HIDDEN or is_secret_folder_link(path)
    return has_secret_name and not any(folders.holds_packages(part) for part in path.split("/"))


def is_secret_folder_link(path: str) -> bool:
    """Tells whether a link has the name of a folder of secrets."""
    name = name_of(path).lower()
    return name in names.SECRET_FOLDERS and name != ".env"  # that one may lead to a virtual environment


def _sort_folders(root: str, listing: Listing, checkouts: Checkouts, *, is_installed: bool) -> _SortedFolders:
    found = _SortedFolders(untracked={}, output={}, generated_tops={}, secret=[], git=[])
    kinds: dict[str, FolderKind] = {}
    for folder, files in listing.files.items():  # parents come first
        above = kinds[folder_of(folder)] if folder else FolderKind.ORDINARY
        if is_installed and not folder and ".git" not in listing.names[folder]:
            kind = FolderKind.OUTPUT
        else:
            kind = _kind_of(root, folder, above, listing, checkouts)
        kinds[folder] = kind

        if kind is FolderKind.ORDINARY:
            if untracked := checkouts.of_folder(folder).untracked(folder, files):
                found.untracked[folder] = untracked
        elif kind is FolderKind.OUTPUT:
            found.output[folder] = files

        if kind is above:  # it is not the outermost of its kind
            continue
        if kind is FolderKind.GIT:
            found.git.append(folder)
        elif kind is FolderKind.SECRET:
            found.secret.append(folder)
        elif above is FolderKind.ORDINARY:
            found.generated_tops[folder] = files
    return found


def _kind_of(root: str, folder: str, above: FolderKind, listing: Listing, checkouts: Checkouts) -> FolderKind:
    if above is FolderKind.GIT or is_git_folder(folder, listing.names[folder]):
        return FolderKind.GIT
    if above in (FolderKind.SECRET, FolderKind.PACKAGES):
        return above
    name = name_of(folder or root)
    if above is FolderKind.OUTPUT or _is_generated(folder, name, listing, checkouts):
        return FolderKind.PACKAGES if folders.holds_packages(name) else FolderKind.OUTPUT
    if folder and name.lower() in names.SECRET_FOLDERS:
        return FolderKind.SECRET
    return FolderKind.ORDINARY


def _is_generated(folder: str, name: str, listing: Listing, checkouts: Checkouts) -> bool:
    inside = listing.names[folder]
    if not folders.is_always_generated(name):
        has_usual_name = folder != "" and folders.has_usual_name(name, beside=listing.names[folder_of(folder)])
        looks_generated = has_usual_name or folders.has_mark(inside)
        if not looks_generated or checkouts.of(folder).has_work_in(folder):
            return False
    return ".git" not in inside  # a checkout is someone's work, whatever it is called


def _judge(root: str, path: str, *, is_ignored: bool) -> Verdict:
    if verdict := rule.by_name(path):
        return verdict
    data = read_file(f"{root}/{path}", rule.MAX_READ_BYTES)
    if data is None or name_of(path) == ".git":
        return Verdict.SHOWN
    return rule.by_content(path, data, is_ignored=is_ignored)


def _among_ordinary(root: str, chosen: bulk.Choice, checkouts: Checkouts) -> set[str]:
    ignored = checkouts.ignored(chosen.always | chosen.if_ignored)
    verdicts = {path: _judge(root, path, is_ignored=path in ignored) for path in chosen.always | ignored}
    # Only settings can be part of a collection, so git is seldom asked twice.
    settings = [path for path in ignored if verdicts[path] is Verdict.SETTINGS]
    folders_above = {f"{folder}/" for path in settings for folder in ancestors(path)}
    ignored_folders = {folder.rstrip("/") for folder in checkouts.ignored(folders_above)}
    return rule.hidden_among(verdicts, ignored | ignored_folders, chosen.bulk)


def _among_generated(root: str, tops: Folders, output: Folders) -> list[str]:
    """Finds the secrets in generated folders, where only the few likely places are looked at."""
    # Builds copy `.env` files to any depth.
    env_files = [path for path in containing(output, ["/.env"]) if rule.by_name(path) is Verdict.HIDDEN]
    likely = [*_settings_at_top(tops), *_keys_near_top(tops, output)]
    return env_files + [path for path in likely if _judge(root, path, is_ignored=False) is Verdict.HIDDEN]


def _settings_at_top(tops: Folders) -> list[str]:
    """Lists what may be settings that people have put at the top of a generated folder, such as `.venv/pip.conf`."""
    paths = []
    for top, files in tops.items():
        if len(files) < bulk.BULK_FROM:
            paths += [join(top, name) for name in files if names.kind(name.lower()) is not names.Kind.SOURCE]
    return paths


def _keys_near_top(tops: Folders, output: Folders) -> list[str]:
    """Lists what may be a key that a build has made, and left one folder down."""
    near_top = {folder: files for folder, files in output.items() if folder_of(folder) in tops}
    return [path for path in containing(near_top, ["key", "secret", "credential"]) if _may_be_own_key(path)]


def _may_be_own_key(path: str) -> bool:
    """Rules out a program, and a resource that a build has copied, as to `target/test-classes`."""
    folder_name = name_of(folder_of(path)).lower()
    if any(word in folder_name for word in ("test", "classes", "resources")):
        return False
    return names.kind(name_of(path).lower()) in (names.Kind.SETTINGS, names.Kind.KEYSTORE)


def _copies_in_output(root: str, secrets: set[str], output: Folders) -> list[str]:
    """Finds the files that have a secret file's name and content, as Maven's and .NET's resources do."""
    secrets_by_name = defaultdict(list)
    for path in secrets:
        secrets_by_name[name_of(path)].append(path)
    copies = []
    for folder, files in output.items():
        for name in secrets_by_name.keys() & files:
            data = read_file(f"{root}/{folder}/{name}", rule.MAX_READ_BYTES)
            originals = (read_file(f"{root}/{path}", rule.MAX_READ_BYTES) for path in secrets_by_name[name])
            if data and data in originals:
                copies.append(join(folder, name))
    return copies
