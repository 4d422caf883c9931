"""Walks a tree's listing, and puts each untracked file that people may have written to the rule."""

from collections import defaultdict
from enum import Enum, auto
from typing import NamedTuple

from cloche_sandbox.core.paths import ancestors, containing, join
from cloche_sandbox.workspace.hiding import bulk, folders, names, rule
from cloche_sandbox.workspace.hiding.checkouts import Checkouts
from cloche_sandbox.workspace.hiding.git_folder import is_git_folder
from cloche_sandbox.workspace.hiding.listing import Listing, read_file
from cloche_sandbox.workspace.hiding.rule import Verdict


class Place(Enum):
    """What a folder is. Those below it are the same."""

    ORDINARY = auto()
    SECRET = auto()
    PACKAGES = auto()
    OUTPUT = auto()
    GIT = auto()


class Survey(NamedTuple):
    secrets: set[str]  # a folder among them may have tracked files in it
    git_folders: list[str]  # the outermost ones


def survey(root: str, listing: Listing, checkouts: Checkouts, *, is_git_dir: bool, is_installed: bool) -> Survey:
    """Find a tree's secrets, outside its git directories. A tool's installation is treated as build output."""
    if is_git_dir:
        return Survey(set(), [""] if listing.names else [])
    found = Survey(set(), [])
    places: dict[str, Place] = {}
    untracked, output, generated_tops = {}, {}, []
    for folder, files in listing.files.items():
        above = places[folder.rpartition("/")[0]] if folder else Place.ORDINARY
        place = _place(root, folder, above, listing, checkouts)
        if is_installed and not folder and ".git" not in listing.names[folder]:
            place = Place.OUTPUT
        places[folder] = place
        if place is Place.ORDINARY:
            if some := checkouts.of_folder(folder).untracked(folder, files):
                untracked[folder] = some
        elif place is Place.OUTPUT:
            output[folder] = files
        if place is above:
            continue
        if place is Place.GIT:
            found.git_folders.append(folder)
        elif place is Place.SECRET:
            found.secrets.add(folder)
        elif above is Place.ORDINARY:
            generated_tops.append(folder)
    found.secrets.update(_among_ordinary(root, bulk.to_judge(untracked), checkouts))
    found.secrets.update(_copies(root, found.secrets, output))
    found.secrets.update(_among_generated(root, {top: listing.files[top] for top in generated_tops}, output))
    return found


def is_secret_link(path: str) -> bool:
    has_secret_name = rule.by_name(path) is Verdict.HIDDEN or is_secret_folder_link(path)
    return has_secret_name and not any(map(folders.holds_packages, path.split("/")))


def is_secret_folder_link(path: str) -> bool:
    name = path.rpartition("/")[2].lower()
    return name in names.SECRET_FOLDERS and name != ".env"  # that one may lead to a virtual environment


def _place(root: str, folder: str, above: Place, listing: Listing, checkouts: Checkouts) -> Place:
    if above is Place.GIT or is_git_folder(folder, listing.names[folder]):
        return Place.GIT
    if above in (Place.SECRET, Place.PACKAGES):
        return above
    name = (folder or root).rpartition("/")[2]
    if above is Place.OUTPUT:
        return Place.PACKAGES if folders.holds_packages(name) else above
    if _is_generated(folder, name, listing, checkouts):
        return Place.PACKAGES if folders.holds_packages(name) else Place.OUTPUT
    return Place.SECRET if folder and name.lower() in names.SECRET_FOLDERS else Place.ORDINARY


def _is_generated(folder: str, name: str, listing: Listing, checkouts: Checkouts) -> bool:
    inside = listing.names[folder]
    if not folders.is_always_generated(name):
        has_usual_name = bool(folder) and folders.has_usual_name(name, listing.names[folder.rpartition("/")[0]])
        if not (has_usual_name or folders.has_mark(inside)) or checkouts.of(folder).has_work_in(folder):
            return False
    return ".git" not in inside  # a checkout is someone's work, whatever it is called


def _judge(root: str, path: str, *, is_ignored: bool) -> Verdict:
    if verdict := rule.by_name(path):
        return verdict
    data = read_file(f"{root}/{path}", rule.SMALL)
    if data is None or path.rpartition("/")[2] == ".git":
        return Verdict.SHOWN
    return rule.by_content(path, data, is_ignored=is_ignored)


def _among_ordinary(root: str, chosen: bulk.Choice, checkouts: Checkouts) -> set[str]:
    ignored = checkouts.ignored(chosen.always | chosen.if_ignored)
    verdicts = {path: _judge(root, path, is_ignored=path in ignored) for path in chosen.always | ignored}
    # Only settings can be part of a collection, so git is seldom asked twice.
    settings = [path for path in ignored if verdicts[path] is Verdict.SETTINGS]
    above = checkouts.ignored({f"{folder}/" for path in settings for folder in ancestors(path)})
    return rule.hidden_among(verdicts, ignored | {folder.rstrip("/") for folder in above}, chosen.bulk)


def _among_generated(root: str, tops: dict[str, list[str]], output: dict[str, list[str]]) -> list[str]:
    """People do put settings at the top of these folders, as with `.venv/pip.conf`, and builds copy `.env` files."""
    at_top = [join(top, name) for top, files in tops.items() if len(files) < bulk.BULK_FROM for name in files]
    settings = [path for path in at_top if names.kind(path.rpartition("/")[2].lower()) is not names.Kind.SOURCE]
    copies = [path for path in containing(output, ["/.env"]) if rule.by_name(path) is Verdict.HIDDEN]
    # Some builds make a key, and leave it one folder down.
    near_top = {folder: files for folder, files in output.items() if folder.rpartition("/")[0] in tops}
    keys = [path for path in containing(near_top, ["key", "secret", "credential"]) if _may_be_own_key(path)]
    return copies + [path for path in (*settings, *keys) if _judge(root, path, is_ignored=False) is Verdict.HIDDEN]


def _may_be_own_key(path: str) -> bool:
    """Not a program, nor a resource that a build has copied, as to `target/test-classes`."""
    folder, _, name = path.rpartition("/")
    is_copied = any(word in folder.rpartition("/")[2].lower() for word in ("test", "classes", "resources"))
    return not is_copied and names.kind(name.lower()) in (names.Kind.SETTINGS, names.Kind.KEYSTORE)


def _copies(root: str, secrets: set[str], output: dict[str, list[str]]) -> list[str]:
    """The files in build output that have a secret file's name and content, as Maven's and .NET's resources do."""
    by_name = defaultdict(list)
    for path in secrets:
        by_name[path.rpartition("/")[2]].append(path)
    copies = []
    for folder, files in output.items():
        for name in by_name.keys() & files:
            data = read_file(f"{root}/{folder}/{name}", rule.SMALL)
            if data and any(data == read_file(f"{root}/{path}", rule.SMALL) for path in by_name[name]):
                copies.append(join(folder, name))
    return copies
